"""Data sets made from others, to vary one property at a time (Chen et al., Tables 8 and 10)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from fslib.data.augment import resized_crops
from fslib.data.images import ImageSet, Splits
from fslib.data.store import cached_store
from fslib.storage import digest


def _drawn(names: Sequence[str]) -> list[str]:
    return [names[i] for i in np.random.default_rng(0).random(len(names)).argsort()]


def shuffled(data: Splits) -> Splits:
    """The same classes dealt out anew, so that novel classes have relatives among base ones."""
    parts = (data.base, data.val, data.test)
    if all(part.store is data.base.store for part in parts):
        store, source, rows = data.base.store, data.base.source, [part.rows for part in parts]
    else:
        store = torch.cat([part.pixels() for part in parts])
        source, rows = data.fingerprint, [torch.arange(len(store))]
    ends = np.cumsum([0, *(len(part.classes) for part in parts)])
    labels = torch.cat([part.labels + int(ends[i]) for i, part in enumerate(parts)])
    names = sum((part.classes for part in parts), ())
    whole, order = ImageSet(store, torch.cat(rows), labels, names, source), _drawn(names)
    base, val, test = (whole.of_classes(sorted(order[ends[i] : ends[i + 1]])) for i in range(3))
    return Splits(f"{data.name}, shuffled", base, val, test)


def small(data: Splits, classes: int, images: int) -> Splits:
    """Only some base classes, drawn at random, with at most ``images`` images of each."""
    data.base.require(classes, 1, "the small variant")
    base = data.base.of_classes(sorted(_drawn(data.base.classes)[:classes])).per_class(images)[0]
    return Splits(f"{data.name}, {classes} base classes", base, data.val, data.test)


def shrunk(data: Splits, size: int) -> Splits:
    """The same images in the same order, with only the detail that ``size`` pixels can hold."""
    parts = {name: getattr(data, name) for name in ("base", "val", "test")}
    return replace(data, **{name: _shrink(part, size) for name, part in parts.items()})  # type: ignore[arg-type]


def _shrink(images: ImageSet, size: int) -> ImageSet:
    def resize() -> Iterator[np.ndarray]:
        for index in torch.arange(len(images)).split(256):
            pixels = resized_crops(images.pixels(index), size).round().byte()
            yield pixels.movedim(1, -1).contiguous().numpy()

    store, source = cached_store(digest(images.fingerprint, size), len(images), size, resize)
    return ImageSet(store, torch.arange(len(images)), images.labels, images.classes, source)
