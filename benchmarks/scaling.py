"""python -m benchmarks.scaling: start-up times, and how time and memory grow with the input."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import HERE, Row, publish
from fslib.devices import describe

# Runs in a new process: ``setup``, then ``work``, whose time and added peak memory it prints.
MEASURE = """
import json, time
{setup}
def kilobytes(name):
    return int(open("/proc/self/status").read().partition(name + ":")[2].split()[0])
open("/proc/self/clear_refs", "w").write("5")
before, began = kilobytes("VmRSS"), time.perf_counter()
{work}
print(json.dumps([time.perf_counter() - began, (kilobytes("VmHWM") - before) / 1024]))
"""
FEATURES = """
import torch
from fslib.data import ImageSet
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import score
labels = torch.arange(12_000) % 100
images = ImageSet.from_tensors(torch.zeros(12_000, 1, 1, 3).byte(), labels, map(str, range(100)))
features = torch.randn(12_000, 512)
"""
CLASSIFIER = """
import os, torch
from fslib.models import Architecture
from fslib.own import FewShotClassifier, write_csv
network = Architecture("convnet4", 224, width=4).build()
fitted = FewShotClassifier(network, ("a", "b"), network(torch.randn(2, 3, 224, 224)).detach())
nowhere = open(os.devnull, "w")
"""


def _row(name: str, seconds: float, megabytes: float | None = None) -> Row:
    row = {"name": name, "seconds": round(seconds, 3), "megabytes": megabytes and round(megabytes)}
    print(row, flush=True)
    return row | {"hardware": describe(torch.device("cpu"))}


def _inside(name: str, setup: str, work: str) -> Row:
    code = MEASURE.format(setup=setup, work=work)
    return _row(
        name, *json.loads(subprocess.check_output([sys.executable, "-c", code]).splitlines()[-1])
    )


def _whole(name: str, *words: str) -> Row:
    """The best of three runs of a program, the interpreter's own start included."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return _row(name, min(times))


def _tree(root: Path, count: int) -> Path:
    """``count`` files in classes of 600: hard links to the same 600 JPEGs of 32 px."""
    first, random = root / "originals", np.random.default_rng(0)
    if not first.exists():
        first.mkdir()
        for i in range(600):
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
                first / f"{i}.jpg"
            )
    for i in range(count):
        path = root / str(count) / str(i // 600) / f"{i % 600}.jpg"
        if i % 600 == 0:
            path.parent.mkdir(parents=True)
        os.link(first / path.name, path)
    return root / str(count)


def main() -> None:
    cells = json.loads((HERE.parent / "notebooks" / "02-classifier-baseline.ipynb").read_text())
    opening = ["".join(c["source"]) for c in cells["cells"] if c["cell_type"] == "code"][:2]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FSLIB_CACHE=scratch, FSLIB_QUIET="1")
        rows = [
            _whole("`fslib --help`", "-m", "fslib", "--help"),
            _whole("`import fslib`", "-c", "import fslib"),
            _whole("`import torch`, for comparison", "-c", "import torch"),
            _whole(
                "Chapter 2's start: imports, parameters and cached data", "-c", "\n".join(opening)
            ),
        ]
        for count in (600, 60_000, 600_000):
            load = f"load_folder({str(_tree(Path(scratch), count))!r}, 32)"
            for cache in ("first time", "cached"):
                name = f"Loading {count:,} images, {cache}"
                rows.append(_inside(name, "from fslib.data import load_folder", load))
        for count, ways, shots in (
            (10_000, 5, 1),
            (100_000, 5, 1),
            (10_000, 50, 5),
            (100_000, 50, 1),
        ):
            work = (
                f"score(features, sample_episodes(images, EpisodeSpec({ways}, {shots}), {count}))"
            )
            rows.append(_inside(f"{count:,} {ways}-way {shots}-shot episodes", FEATURES, work))
        for count in (1000, 10_000):
            work = f"write_csv(fitted.predict({str(_tree(Path(scratch), count))!r}), nowhere)"
            name = f"Labelling {count:,} queries at 224 px with a tiny encoder"
            rows.append(_inside(name, CLASSIFIER, work))
    publish("scaling", rows, _columns)


def _columns(row: Row) -> Row:
    memory = "" if row["megabytes"] is None else f"{row['megabytes']:,}"
    return {"Work": row["name"], "Seconds": f"{row['seconds']:.2f}", "Added memory (MB)": memory}


if __name__ == "__main__":
    main()
