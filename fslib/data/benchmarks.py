"""The real data sets, read from the user's data folder or fetched into it."""

import pickle
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fslib import UserError
from fslib.data.decoding import Framing
from fslib.data.downloads import Download
from fslib.data.folders import find_classes, load_files
from fslib.data.images import ImageSet, Splits
from fslib.data.store import cached_store, stamps

SPLITS = ("train", "val", "test")
_ZENODO = "https://zenodo.org/record/7978538/files/mini-imagenet-cache-"
DOWNLOADS = {
    "mini-train": Download(_ZENODO + "train.pkl", "md5:ee4e80dc7b716f3ceec891d199b5277a"),
    "mini-val": Download(_ZENODO + "validation.pkl", "md5:c1145a80890b88d54a67d6e0022d53a5"),
    "mini-test": Download(_ZENODO + "test.pkl", "md5:389b6c59d348b2e1ae9610f00a5e6724"),
    "cub": Download(
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "md5:97eceeb196236b17998738112f37df78",
    ),
}


def class_list(name: str) -> pd.DataFrame:
    """One of the lists of classes and splits that ship with the package."""
    return pd.read_csv(Path(__file__).parent / "lists" / f"{name}.csv")


def mini_imagenet(root: Path) -> Splits:
    """64/16/20 classes at 84 px, from ``mini-imagenet/<split>/<wnid>/`` or Ren et al.'s pickles."""
    listed, parts = class_list("mini_imagenet"), []
    for split in SPLITS:
        wnids = listed.wnid[listed.split == split].tolist()
        if (root / "mini-imagenet").is_dir():
            files = find_classes(root / "mini-imagenet" / split, wnids)
            parts.append(load_files(files, Framing(84)))
        else:
            parts.append(_mini_pickle(DOWNLOADS[f"mini-{split}"].fetch(root), wnids))
    return Splits("miniImageNet", *parts)


class _ArraysOnly(pickle.Unpickler):
    """Builds arrays and plain values, and so cannot be made to run anything."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy": ("ndarray", "dtype"),
            "numpy._core.multiarray": ("_reconstruct", "scalar"),
            "_codecs": ("encode",),
        }
        module = module.replace("numpy.core.", "numpy._core.")
        if name not in allowed.get(module, ()):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def _mini_pickle(path: Path, wnids: list[str], per_class: int = 600) -> ImageSet:
    def unpack() -> Iterator[np.ndarray]:
        try:
            with path.open("rb") as file:
                content = _ArraysOnly(file, encoding="latin1").load()
            for wnid in wnids:
                images = content["image_data"][content["class_dict"][wnid]]
                yield np.ascontiguousarray(images, np.uint8).reshape(per_class, 84, 84, 3)
        except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is cut off or is not miniImageNet ({error}): "
                "move it away to have it downloaded again."
            ) from error

    labels = torch.arange(len(wnids)).repeat_interleave(per_class)
    store, source = cached_store(stamps([path]), len(labels), 84, unpack)
    return ImageSet(store, torch.arange(len(labels)), labels, tuple(wnids), source)


def cub(root: Path, size: int, subset: bool) -> Splits:
    """CUB-200-2011 cut to its bounding boxes, in the 100/50/50 split of Ye et al. (2018).

    Args:
        subset: keep the 46/32/22 species that the ``laptop`` profile uses. Those are read from
            ready-cut images in ``cub/<split>/<class>/`` if that folder is there.
    """
    listed = class_list("cub")
    listed = listed[listed.subset_images > 0] if subset else listed
    ready_cut = subset and (root / "cub").is_dir()
    boxes = None if ready_cut else _cub_boxes(root)
    parts = []
    for split in SPLITS:
        folder = root / "cub" / split if ready_cut else root / "CUB_200_2011" / "images"
        files = find_classes(folder, listed["class"][listed.split == split].tolist())
        parts.append(load_files(files, Framing(size), boxes))
    return Splits("CUB subset" if subset else "CUB", *parts)


def _cub_boxes(root: Path) -> dict[str, Any]:
    """Each image's box by its path, after unpacking the makers' archive if need be."""
    folder = root / "CUB_200_2011"
    if not folder.is_dir():
        archive = DOWNLOADS["cub"].fetch(root)
        try:
            with tempfile.TemporaryDirectory(dir=root) as scratch, tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
                Path(scratch, folder.name).rename(folder)
        except (tarfile.TarError, EOFError) as error:
            raise UserError(
                f"{archive} is cut off or damaged: move it away to have it downloaded again."
            ) from error
    names, boxes = (
        pd.read_csv(folder / name, sep=r"\s+", header=None, index_col=0)
        for name in ("images.txt", "bounding_boxes.txt")
    )
    paths = [str(folder.absolute() / "images" / name) for name in names[1]]
    return dict(zip(paths, boxes.loc[names.index].to_numpy(float).tolist(), strict=True))
