"""A set of labelled images, and how its pixels reach a device."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from fslib import UserError
from fslib.data.decoding import Files
from fslib.storage import digest


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Labelled images. Subsets share one store of pixels, so they cost nothing.

    Attributes:
        store: uint8 (stored, side, side, 3), in memory or memory-mapped; or ``Files``,
            which decodes on demand.
        rows: (images,), where each image is in the store.
        labels: (images,), each image's position in ``classes``.
        classes: the class names.
        source: a fingerprint of the store's content.
        masks: bool (stored, side, side), true on the object, where that is known.
        uncropped: where the store keeps only each picture's centre, the whole pictures in the
            same order, for random crops to be cut from.
        workers: the most processes that read ahead for a GPU.
    """

    store: Tensor | Files
    rows: Tensor
    labels: Tensor
    classes: tuple[str, ...]
    source: str
    masks: Tensor | None = None
    uncropped: Files | None = None
    workers: int = 12

    @classmethod
    def from_tensors(
        cls, pixels: Tensor, labels: Tensor, classes: Sequence[str], masks: Tensor | None = None
    ) -> "ImageSet":
        """Wrap uint8 (images, side, side, 3) pixels and their labels."""
        return cls(pixels, torch.arange(len(pixels)), labels, tuple(classes), digest(pixels), masks)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"ImageSet({len(self):,} images, {len(self.classes)} classes)"

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any pixel, label or class name does."""
        return digest(self.source, self.rows, self.labels, self.classes)

    @property
    def counts(self) -> Tensor:
        """(classes,), the number of images in each."""
        return self.labels.bincount(minlength=len(self.classes))

    @property
    def counts_by_name(self) -> dict[str, int]:
        return dict(zip(self.classes, self.counts.tolist(), strict=True))

    @property
    def side(self) -> int:
        """The stored images' side in pixels."""
        return self.store.framing.size if isinstance(self.store, Files) else self.store.shape[1]

    def pixels(self, index: Tensor | list[int] | slice = slice(None)) -> Tensor:
        """uint8 (..., side, side, 3) for the images at ``index``."""
        return self.store[self.rows[index]]

    def subset(self, index: Tensor) -> "ImageSet":
        """The images at ``index`` (positions, or a boolean mask), with the same classes."""
        return replace(self, rows=self.rows[index], labels=self.labels[index])

    def of_classes(self, names: Sequence[str]) -> "ImageSet":
        """The named classes only, numbered in the order given."""
        position = {name: i for i, name in enumerate(names)}
        labels = torch.tensor([position.get(name, -1) for name in self.classes])[self.labels]
        return replace(self, labels=labels, classes=tuple(names)).subset(labels >= 0)

    def per_class(self, count: int) -> tuple["ImageSet", "ImageSet"]:
        """Split into ``count`` images of each class, drawn at random, and the rest.

        The draw is fixed and nested: the images for a smaller count are among those for a larger.
        """
        shuffled = torch.from_numpy(np.random.default_rng(0).random(len(self)).argsort())
        order = shuffled[self.labels[shuffled].argsort(stable=True)]
        rank = torch.empty_like(order)
        starts = self.counts.cumsum(0) - self.counts
        rank[order] = torch.arange(len(self)) - starts[self.labels[order]]
        return self.subset(rank < count), self.subset(rank >= count)

    def require(self, classes: int, images: int, purpose: str) -> None:
        require(self.counts_by_name, classes, images, purpose)

    def on(self, device: torch.device) -> "ImageSet":
        """Move the pixels to a GPU if they take under a quarter of its free memory."""
        if device.type != "cuda" or isinstance(self.store, Files) or self.store.is_cuda:
            return self
        if len(self) * self.store[0].numel() > torch.cuda.mem_get_info(device)[0] / 4:
            return self
        pixels, rows = self.pixels().to(device), torch.arange(len(self))
        moved = ImageSet(pixels, rows, self.labels, self.classes, self.fingerprint)
        vars(moved)["fingerprint"] = self.fingerprint  # the same images, wherever they are kept
        return moved

    def stream(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
        """Yield the pixels of each batch of positions on ``device``.

        Pixels that are there already are gathered in place. Otherwise a DataLoader reads or
        decodes them ahead of their use, and they cross from pinned memory without blocking.
        """
        rows = self.rows[torch.cat(list(batches))]
        sizes = [len(batch) for batch in batches]
        if isinstance(self.store, Tensor) and self.store.device.type == device.type:
            yield from (self.store.index_select(0, part) for part in rows.to(device).split(sizes))
            return
        on_gpu = device.type == "cuda"
        # Workers are forked, since spawning would copy a mapped store into each of them.
        workers = min(os.cpu_count() or 1, self.workers) if on_gpu and hasattr(os, "fork") else 0
        loader = DataLoader(
            _Reader(self.store),
            sampler=rows.split(sizes),
            batch_size=None,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=on_gpu,
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        for pixels in loader:
            if isinstance(pixels, UserError):
                raise pixels
            yield pixels.to(device, non_blocking=on_gpu)


def require(counts: Mapping[str, int], classes: int, images: int, purpose: str) -> None:
    """Refuse, by name, unless there are ``classes`` classes and each has ``images`` images."""
    if len(counts) < classes:
        some = ", ".join(list(counts)[:5]) + ", ..." * (len(counts) > 5)
        raise UserError(
            f"There are only {len(counts)} classes ({some}), but {purpose} needs {classes}."
        )
    smallest = min(counts, key=counts.__getitem__)
    if counts[smallest] < images:
        raise UserError(
            f"Class {smallest!r} has {counts[smallest]} image{'s' * (counts[smallest] != 1)}, "
            f"but {purpose} needs {images} of each class."
        )


@dataclass
class _Reader(torch.utils.data.Dataset):
    store: Tensor | Files

    def __getitem__(self, rows: Tensor) -> Tensor | UserError:
        try:
            return self.store[rows]
        except UserError as error:  # raised in a worker, it would gain a traceback as its text
            return error


@dataclass(frozen=True)
class Related:
    """Families of class names. A task of variable size keeps within one family.

    Attributes:
        whole: a task takes as many of the family as it can, and not a random number of them.
    """

    families: tuple[tuple[str, ...], ...]
    whole: bool = False


@dataclass(frozen=True)
class Splits:
    """A data set divided by class: learn on ``base``, choose on ``val``, report on ``test``.

    ``held_out`` has further images of the base classes, which training never sees. ``val`` may
    be empty, and then nothing can be chosen: training keeps its last epoch.
    """

    name: str
    base: ImageSet
    val: ImageSet
    test: ImageSet
    held_out: ImageSet | None = None
    related: Related | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for one, other in (("base", "val"), ("base", "test"), ("val", "test")):
            shared = set(getattr(self, one).classes) & set(getattr(self, other).classes)
            if shared:
                raise UserError(
                    f"Class {min(shared)!r} is in both the {one} and the {other} split of "
                    f"{self.name}, but splits must share no class."
                )

    @property
    def fingerprint(self) -> str:
        parts = (self.base, self.val, self.test, self.held_out)
        images = [part.fingerprint for part in parts if part is not None]
        return digest(images, *filter(None, [self.related]))

    def hold_out(self, count: int) -> "Splits":
        """Set ``count`` images of each base class aside, unless some are spare already."""
        if count == 0 or self.held_out is not None:
            return self
        self.base.require(1, count + 1, f"holding out {count} images")
        held_out, base = self.base.per_class(count)
        return replace(self, base=base, held_out=held_out)
