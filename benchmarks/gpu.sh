#!/usr/bin/env bash
# The GPU tests, the benchmark and the paper's Table 1, with the Python in use and no Jupyter.
# Usage: bash benchmarks/gpu.sh DATA. Run it again after an interruption, and training resumes.
set -euo pipefail
data=$(realpath "${1:?name the data folder}")
python=${PYTHON:-python}
cd "$(dirname "$0")/.."
"$python" -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no CUDA device'"
"$python" -m pytest -q -m gpu
if [ -d "$data/mini-imagenet" ]; then
    "$python" -m benchmarks --data "$data"
else
    "$python" -m benchmarks
fi
"$python" -m fslib reproduce meta-table-1 --profile paper --data "$data" --out results
