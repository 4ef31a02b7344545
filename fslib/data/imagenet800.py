"""ImageNet-800 (Chen et al. 2020): ILSVRC-2012, split at random into 800 and 200 classes."""

from dataclasses import replace
from pathlib import Path

from fslib import UserError
from fslib.data.decoding import Files, Framing
from fslib.data.folders import find_classes, load_benchmark
from fslib.data.images import Splits
from fslib.data.lists import class_list

CENTRE = Framing(224, crop=224 / 256)
WHOLE = Framing(320)  # what random crops are cut from


def imagenet800(root: Path) -> Splits:
    """Base classes from ``ilsvrc/train``; novel ones, and unseen base images, from ``ilsvrc/val``.

    It has no validation classes. Images are decoded as they are used, for a store of them
    would take 150 GB.
    """
    listed, folder = class_list("imagenet800"), root / "ilsvrc"
    known, novel = (listed.wnid[listed.split == split].tolist() for split in ("base", "novel"))
    if not (folder / "val" / novel[0]).is_dir():
        raise UserError(
            f"{folder / 'val'} lacks the folder {novel[0]}. The official archive is flat: sort its "
            "images into a folder for each wnid, as torchvision.datasets.ImageNet does."
        )
    test, held_out, base = (
        load_benchmark(find_classes(folder / part, wnids), CENTRE)
        for part, wnids in (("val", novel), ("val", known), ("train", known))
    )
    assert isinstance(base.store, Files)
    base = replace(base, uncropped=replace(base.store, framing=WHOLE))
    return Splits("ImageNet-800", base, test.of_classes([]), test, held_out)
