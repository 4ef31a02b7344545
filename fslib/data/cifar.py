"""CIFAR-100 (Krizhevsky 2009)."""

from pathlib import Path

import torch

from fslib import UserError
from fslib.data.decoding import Framing
from fslib.data.folders import find_classes, load_files
from fslib.data.images import ImageSet, Splits
from fslib.data.lists import SPLITS, class_list


def cifar100(root: Path) -> ImageSet:
    """The 50,000 training images, from ``cifar100/<class>/`` or else through torchvision."""
    if (root / "cifar100").is_dir():
        names = class_list("cifar100")["class"].tolist()
        return load_files(find_classes(root / "cifar100", names), Framing(32))
    from torchvision.datasets import CIFAR100

    try:
        data = CIFAR100(root, download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"CIFAR-100 could not be downloaded whole ({error}): run again, "
            f"or fetch {CIFAR100.url} yourself and save it in {root}."
        ) from error
    return ImageSet.from_tensors(torch.tensor(data.data), torch.tensor(data.targets), data.classes)


def fc100(root: Path) -> Splits:
    """60/20/20 classes, of which no two splits share a superclass (Oreshkin et al. 2018)."""
    images, listed = cifar100(root), class_list("cifar100")
    names = (listed["class"][listed.fc100_split == split].tolist() for split in SPLITS)
    return Splits("FC100", *map(images.of_classes, names))


def cifar100_prior(root: Path) -> Splits:
    """For a prior to use on miniImageNet: no base class resembles one of its novel classes."""
    images, listed = cifar100(root), class_list("cifar100")
    unlike, alike = (listed["class"][(listed.resembles != "") == b].tolist() for b in (False, True))
    parts = (images.of_classes(names) for names in (unlike, alike[::2], alike[1::2]))
    return Splits(f"{len(unlike)} classes of CIFAR-100", *parts)
