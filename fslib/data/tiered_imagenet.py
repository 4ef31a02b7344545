"""tieredImageNet (Ren et al. 2018), from either of the two forms that it circulates in."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fslib import UserError
from fslib.data.downloads import Download
from fslib.data.images import ImageSet, Splits
from fslib.data.lists import SPLITS
from fslib.data.pickles import expecting, unpickle
from fslib.data.store import cached_store, stamps
from fslib.progress import progress

NAME, FOLDER = "tieredImageNet", "tiered-imagenet"
CLASSES = {"train": 351, "val": 97, "test": 160}
_ZENODO = f"https://zenodo.org/record/7978538/files/{FOLDER}-"
IMAGES = {
    "train": Download(_ZENODO + "train_images_png.pkl", "md5:e1a48fcfa1c8b3a0b402a19ba892adfb"),
    "val": Download(_ZENODO + "val_images_png.pkl", "md5:6162949244106b348e24264057f5b66e"),
    "test": Download(_ZENODO + "test_images_png.pkl", "md5:4d9b27d03460a3b2c525c249655ae501"),
}
# We know of no checksum for these, so their numbers of classes and images are checked instead.
LABELS = {split: Download(f"{_ZENODO}{split}_labels.pkl") for split in SPLITS}


def tiered_imagenet(root: Path) -> Splits:
    """351/97/160 classes at 84 px, all in one store, so that they can be split anew."""
    files = {split: _files(root, split) for split in SPLITS}
    labels: list[torch.Tensor] = []
    names: dict[str, list[str]] = {}
    for split, (_, path) in files.items():
        with expecting(path, NAME):
            content = unpickle(path)
            key = "label_specific" if "label_specific" in content else "labels"
            found, numbered = np.unique(content[key], return_inverse=True)
            if len(found) != CLASSES[split]:
                raise ValueError(f"it has {len(found)} classes, not {CLASSES[split]}")
        labels.append(torch.from_numpy(numbered) + sum(map(len, names.values())))
        names[split] = [f"{split}-{i:03}" for i in range(len(found))]  # one form has no names

    def decode() -> Iterator[np.ndarray]:
        for (path, _), part in zip(files.values(), labels, strict=True):
            with expecting(path, NAME):
                yield from _pixels(path, len(part))

    joined = torch.cat(labels)
    key = stamps([path for pair in files.values() for path in pair])
    store, source = cached_store(key, len(joined), 84, decode)
    classes = tuple(name for split in SPLITS for name in names[split])
    whole = ImageSet(store, torch.arange(len(joined)), joined, classes, source)
    return Splits(NAME, *(whole.of_classes(names[split]) for split in SPLITS))


def _files(root: Path, split: str) -> tuple[Path, Path]:
    """A split's images and labels: from an unpacked archive's folder, or else from Zenodo."""
    if not (folder := root / FOLDER).is_dir():
        return IMAGES[split].fetch(root), LABELS[split].fetch(root)
    arrays = folder / f"{split}_images.npz"
    images = arrays if arrays.exists() else folder / f"{split}_images_png.pkl"
    labels = folder / f"{split}_labels.pkl"
    if missing := [path.name for path in (images, labels) if not path.exists()]:
        raise UserError(
            f"{folder} lacks {missing[0]}: complete the folder, "
            f"or move it away to have {NAME} downloaded."
        )
    return images, labels


def _pixels(path: Path, count: int) -> Iterator[np.ndarray]:
    raw = path.suffix == ".npz"
    if raw:
        with path.open("rb") as file:
            images = np.load(file, allow_pickle=False)["images"]
    else:
        images = unpickle(path)
    if len(images) != count:
        raise ValueError(f"it has {len(images)} images for {count} labels")
    for image in progress(images, "Decoding images", unit="image"):
        rgb = image[..., ::-1] if raw else _png(image)  # the arrays are in OpenCV's order, BGR
        yield np.ascontiguousarray(rgb, np.uint8).reshape(84, 84, 3)


def _png(encoded: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(Image.open(io.BytesIO(bytes(encoded)), formats=["PNG"]).convert("RGB"))
    except OSError as error:
        raise ValueError("one of its images is not a whole PNG file") from error
