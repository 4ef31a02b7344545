"""miniImageNet (Vinyals et al. 2016), in the split of Ravi and Larochelle (2017)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from fslib.data.decoding import Framing
from fslib.data.downloads import Download
from fslib.data.folders import find_classes, load_files
from fslib.data.images import ImageSet, Splits
from fslib.data.lists import SPLITS, class_list
from fslib.data.pickles import expecting, unpickle
from fslib.data.store import cached_store, stamps

PER_CLASS = 600
_ZENODO = "https://zenodo.org/record/7978538/files/mini-imagenet-cache-"
DOWNLOADS = {
    "train": Download(_ZENODO + "train.pkl", "md5:ee4e80dc7b716f3ceec891d199b5277a"),
    "val": Download(_ZENODO + "validation.pkl", "md5:c1145a80890b88d54a67d6e0022d53a5"),
    "test": Download(_ZENODO + "test.pkl", "md5:389b6c59d348b2e1ae9610f00a5e6724"),
}


def mini_imagenet(root: Path) -> Splits:
    """64/16/20 classes at 84 px, from ``mini-imagenet/<split>/<wnid>/`` or Ren et al.'s pickles."""
    listed, parts = class_list("mini_imagenet"), []
    for split in SPLITS:
        wnids = listed.wnid[listed.split == split].tolist()
        if (root / "mini-imagenet").is_dir():
            files = find_classes(root / "mini-imagenet" / split, wnids)
            parts.append(load_files(files, Framing(84)))
        else:
            parts.append(_mini_pickle(DOWNLOADS[split].fetch(root), wnids))
    return Splits("miniImageNet", *parts)


def mini_imagenet_224(root: Path) -> Splits:
    """miniImageNet's classes at 224 px, from the full-size images in ``ilsvrc/train/<wnid>/``.

    Each class keeps the first 600 of its images in name order. The list of the very images in
    the 84 px release is not shipped, so the classes are the same but the images may not be.
    """
    folder, listed, parts = root / "ilsvrc" / "train", class_list("mini_imagenet"), []
    found = [find_classes(folder, listed.wnid[listed.split == s].tolist()) for s in SPLITS]
    for files in found:
        parts.append(load_files({c: paths[:PER_CLASS] for c, paths in files.items()}, Framing(224)))
    return Splits("miniImageNet", *parts)


def modified(whole: Splits) -> Splits:
    """miniImageNet without the six classes that Lifchitz et al. found in Places365: 61/15/18."""
    listed = class_list("mini_imagenet")
    kept = set(listed.wnid[listed.in_modified == 1])
    parts = (whole.base, whole.val, whole.test)
    return Splits(
        f"modified {whole.name}",
        *(p.of_classes([c for c in p.classes if c in kept]) for p in parts),
    )


def _mini_pickle(path: Path, wnids: list[str]) -> ImageSet:
    def unpack() -> Iterator[np.ndarray]:
        with expecting(path, "miniImageNet"):
            content = unpickle(path)
            for wnid in wnids:
                images = content["image_data"][content["class_dict"][wnid]]
                yield np.ascontiguousarray(images, np.uint8).reshape(PER_CLASS, 84, 84, 3)

    labels = torch.arange(len(wnids)).repeat_interleave(PER_CLASS)
    store, source = cached_store(stamps([path]), len(labels), 84, unpack)
    return ImageSet(store, torch.arange(len(labels)), labels, tuple(wnids), source)
