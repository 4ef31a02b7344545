"""A user's labelled folder and the encoder to read it with."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch

from fslib import UserError
from fslib.data import ImageSet
from fslib.data.decoding import Framing
from fslib.data.folders import find_classes, is_image, load_files
from fslib.devices import find_device
from fslib.models import Network, load_network

log = logging.getLogger(__name__)

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
Model = Network | str | os.PathLike


def open_model(
    model: Model = DEFAULT_MODEL, size: int | None = None, device: str = "auto"
) -> Network:
    """A timm name or a checkpoint's path as a network on ``device``. A network is not moved."""
    if isinstance(model, Network):
        return model.at_size(size) if size else model
    found = find_device(device)
    if size is None and "_dinov2" in str(model) and not Path(model).is_file():
        size = 224  # its own 518 px has five times the patches
    return load_network(model, size).to(found)


def list_examples(folder: str | os.PathLike) -> dict[str, list[str]]:
    """Each class's files, without opening any."""
    files = find_classes(folder)
    if len(files) < 2:
        raise UserError(
            f"{folder} has only one class folder ({next(iter(files))}), and telling classes "
            "apart takes two or more."
        )
    if loose := sum(map(is_image, os.scandir(Path(folder).expanduser()))):
        log.warning("Left out %d images that lie in %s but in no class folder.", loose, folder)
    return files


def read_examples(files: Mapping[str, list[str]], framing: Framing) -> ImageSet:
    """Decode the files, and report repeats, so that no image can be scored against itself.

    Of copies within one class the first is kept. Copies in different classes contradict one
    another, so all of them are left out.
    """
    images, paths = load_files(files, framing), [path for group in files.values() for path in group]
    copies: dict[bytes, list[int]] = defaultdict(list)
    for i in range(len(images)):
        copies[hashlib.sha256(images.pixels([i]).numpy().data).digest()].append(i)
    kept = torch.ones(len(images), dtype=torch.bool)
    for group in (group for group in copies.values() if len(group) > 1):
        one_class = len(images.labels[group].unique()) == 1
        kept[group[1:] if one_class else group] = False
        outcome = "it counts once" if one_class else "its class is in doubt, so it is left out"
        log.warning("%s are the same image: %s.", " and ".join(paths[i] for i in group), outcome)
    images = images.subset(kept)
    for name, count in zip(images.classes, images.counts, strict=True):
        if count == 0:
            raise UserError(
                f"Every image of class {name!r}, such as {files[name][0]}, is in another class too."
            )
    return images
