"""python -m benchmarks [NAME ...] [--data DIR]: time fslib beside its peers."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import classify, evaluation, training
from benchmarks.harness import Bench, Row, publish
from fslib.devices import find_device

CASES = {
    "pretrain": training.pretrain,
    "meta-train": training.meta_train,
    "episodes": evaluation.episodes,
    "evaluate": evaluation.from_files,
    "adapt": training.adapt,
    "classify": classify.classify,
}


def _columns(row: Row) -> Row:
    return {
        "Name": f"`{row['name']}`",
        "Work": row["work"],
        "Ours (s)": f"{row['ours_s']:,.2f}",
        "Peer (s)": f"{row['peer_s']:,.2f}",
        "Ratio": f"**{row['ratio']:.1f}**",
        "Spread": "{:.1f}–{:.1f}".format(*row["spread"]),
        "Our precision": row["precision"],
    }


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    data: Path | None = None,
    device: str = "auto",
) -> None:
    if unknown := set(names or ()) - set(CASES):
        raise SystemExit(f"There is no benchmark {min(unknown)!r}: choose from {', '.join(CASES)}.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FSLIB_CACHE=scratch, FSLIB_QUIET="1")
        bench = Bench.open(data, Path(scratch), find_device(device))
        for name in names or CASES:
            rows = CASES[name](bench)
            publish("results", rows, _columns)
            for row in rows:
                print(*_columns(row).values(), sep="  ", flush=True)


if __name__ == "__main__":
    typer.run(main)
