#!/usr/bin/env bash
# The GPU tests, the benchmark and the paper's Table 1, with the Python in use and no Jupyter.
# Usage: bash benchmarks/gpu.sh DATA [tests] [bench] [paper]; by default, all three.
# After an interruption, run it again with "paper" alone, and training resumes.
set -euo pipefail
data=$(realpath "${1:?name the data folder}")
shift
python=${PYTHON:-python}
cd "$(dirname "$0")/.."
"$python" -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no CUDA device'"
images=()
if [ -d "$data/mini-imagenet" ]; then images=(--data "$data"); fi
for stage in ${*:-tests bench paper}; do
    case $stage in
        tests) "$python" -m pytest -q -m gpu tests/test_gpu.py ;;
        # Not "classify", which downloads its encoder.
        bench) "$python" -m benchmarks pretrain meta-train episodes evaluate adapt "${images[@]}" ;;
        paper) "$python" -m fslib reproduce meta-table-1 --profile paper --data "$data" --out results ;;
        *) echo "There is no stage $stage: choose tests, bench or paper." >&2; exit 2 ;;
    esac
done
