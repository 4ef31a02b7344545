"""Every data set by name, and what it takes to load it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fslib import UserError
from fslib.data import benchmarks
from fslib.data.images import Splits
from fslib.data.letters import letters


@dataclass(frozen=True)
class Source:
    """How to load a data set from the data folder.

    Attributes:
        base_images: about how many there are to train on, for estimates of running time.
        found_at: what the data folder holds if it has the data set; nothing for embedded ones.
    """

    load: Callable[[Path], Splits]
    base_images: int
    found_at: tuple[str, ...] = ()

    def is_in(self, root: Path | None) -> bool:
        return not self.found_at or any(root and (root / name).exists() for name in self.found_at)


def _embedded(kind: str, classes: tuple[int, int, int], images: tuple[int, int, int]) -> Source:
    return Source(lambda _: letters(kind, classes, images), classes[0] * images[0])


_CUB = ("CUB_200_2011", "CUB_200_2011.tgz")
DATASETS = {
    "letters": _embedded("letters", (100, 30, 50), (120, 60, 60)),
    "smooth-letters": _embedded("smooth letters", (100, 10, 10), (80, 40, 40)),
    "tiny-letters": _embedded("letters", (8, 6, 7), (24, 12, 12)),
    "tiny-smooth-letters": _embedded("smooth letters", (8, 5, 5), (12, 12, 12)),
    "mini-imagenet": Source(
        benchmarks.mini_imagenet, 38_400, ("mini-imagenet", "mini-imagenet-cache-train.pkl")
    ),
    "cub-subset": Source(lambda root: benchmarks.cub(root, 96, subset=True), 2_700, ("cub", *_CUB)),
    "cub": Source(lambda root: benchmarks.cub(root, 224, subset=False), 5_900, _CUB),
}


def source(name: str) -> Source:
    if name not in DATASETS:
        raise UserError(f"There is no data set {name!r}: choose from {', '.join(DATASETS)}.")
    return DATASETS[name]


def load_dataset(name: str, root: Path | None = None) -> Splits:
    """A data set's splits, from the data folder ``root``; one missing there is downloaded."""
    if root is None and source(name).found_at:
        raise UserError(
            f"The data set {name} needs a data folder: name one that has it, or an empty one to "
            "download it into, with --data, the data parameter or FSLIB_DATA."
        )
    return source(name).load(root or Path())
