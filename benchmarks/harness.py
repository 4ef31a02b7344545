"""Timing two sides fairly, the images they work on, and publishing what was found."""

import json
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

from fslib.data.letters import letters
from fslib.devices import compute_dtype, describe
from fslib.storage import replacing

HERE = Path(__file__).parent
PAGE = HERE.parent / "book" / "reference" / "speed.md"
Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    """``folder`` has 20 class folders of 600 JPEGs at 84 px, and ``data`` says what they show."""

    folder: Path
    data: str
    scratch: Path
    device: torch.device

    @classmethod
    def open(cls, data: Path | None, scratch: Path, device: torch.device) -> "Bench":
        if data and (data / "mini-imagenet" / "test").is_dir():
            return cls(data / "mini-imagenet" / "test", "miniImageNet", scratch, device)
        if data:
            raise SystemExit(
                f"The benchmark reads image files, and {data} has no mini-imagenet/test."
            )
        images = letters("letters", (2, 2, 20), (2, 2, 600)).test
        for i, (pixels, label) in enumerate(zip(images.pixels(), images.labels, strict=True)):
            path = scratch / "images" / f"{label:02}" / f"{i:05}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.numpy()).resize((84, 84)).save(path)
        return cls(scratch / "images", "letters", scratch, device)

    def now(self) -> float:
        """The clock, once the device has finished what it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    def time(self, work: Callable[[], Any]) -> float:
        began = self.now()
        work()
        return self.now() - began

    def race(
        self, sides: Mapping[str, Callable[[], Any]], rounds: int, warm_up: bool = True
    ) -> dict[str, list[float]]:
        """Seconds for each side in each round. Sides take turns, so that drift hits all alike."""
        times = [
            {name: self.time(work) for name, work in sides.items()} for _ in range(rounds + warm_up)
        ]
        return {name: [turn[name] for turn in times[warm_up:]] for name in sides}

    def row(self, name: str, ours: list[float], peer: list[float], work: str, **more: Any) -> Row:
        """Median times, their ratio, and the lowest and highest ratio of any one round."""
        ours_s, peer_s = statistics.median(ours), statistics.median(peer)
        ratios = [theirs / mine for mine, theirs in zip(ours, peer, strict=True)]
        return {
            "name": name,
            "ours_s": round(ours_s, 4),
            "peer_s": round(peer_s, 4),
            "ratio": round(peer_s / ours_s, 2),
            "spread": [round(min(ratios), 2), round(max(ratios), 2)],
            "rounds": len(ours),
            "work": work,
            "data": self.data,
            "precision": str(compute_dtype(self.device)).removeprefix("torch."),
            "hardware": describe(self.device),
            "torch": torch.__version__,
            **more,
        }


def agree(what: str, error: float, limit: float) -> None:
    """A faster wrong answer is no result, so stop."""
    if not error <= limit:
        raise SystemExit(
            f"The two sides disagree on {what}: by {error:.3g}, where {limit} is allowed."
        )


def publish(name: str, rows: list[Row], columns: Callable[[Row], Row]) -> None:
    """Put rows into ``<name>.json`` over any of the same name and hardware, and onto the page."""
    path = HERE / f"{name}.json"
    old = json.loads(path.read_text()) if path.exists() else []
    merged = list({(row["name"], row["hardware"]): row for row in [*old, *rows]}.values())
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(merged, indent=1) + "\n")
    text = ""
    for hardware in dict.fromkeys(row["hardware"] for row in merged):
        table = pd.DataFrame(columns(row) for row in merged if row["hardware"] == hardware)
        lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
        text += f"Measured on {hardware}:\n\n"
        text += "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines) + "\n"
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
    page = before + start + text + rest[rest.index("<!-- end -->") :]
    with replacing(PAGE) as scratch:
        scratch.write_text(page, encoding="utf-8")
