"""The ten sources of Meta-Dataset (Triantafillou et al. 2020), each in its official split."""

from pathlib import Path

from fslib import UserError
from fslib.data.decoding import Framing
from fslib.data.folders import find_classes, load_benchmark, load_files
from fslib.data.images import ImageSet, Related, Splits
from fslib.data.lists import SPLITS, class_list

SIDE = 126
# Meta-Dataset's own name for each source, and the Meta-Baseline paper's.
SOURCES = {
    "ilsvrc_2012": "ILSVRC",
    "omniglot": "Omniglot",
    "aircraft": "Aircraft",
    "cu_birds": "Birds",
    "dtd": "Textures",
    "quickdraw": "Quick Draw",
    "fungi": "Fungi",
    "vgg_flower": "VGG Flower",
    "traffic_sign": "Traffic Signs",
    "mscoco": "MSCOCO",
}
OMNIGLOT = ("omniglot", "omniglot-py")


def classes(source: str) -> list[list[str]]:
    """The names of a source's base, validation and test classes."""
    listed = class_list("meta_dataset").query("dataset == @source")
    return [listed["class"][listed.split == split].tolist() for split in SPLITS]


def folder_of(source: str) -> str:
    return "ilsvrc/train" if source == "ilsvrc_2012" else f"meta-dataset/{source}"


def meta_dataset(root: Path, source: str) -> Splits:
    """One source, from a folder for each class. Images are decoded as they are used."""
    name = f"Meta-Dataset/{SOURCES[source]}"
    if source == "omniglot":
        return omniglot(root, SIDE, name)
    splits = [[each.replace("/", "_") for each in part] for part in classes(source)]
    files = find_classes(root / folder_of(source), sum(splits, []))
    whole, related = load_benchmark(files, Framing(SIDE)), None
    if source == "ilsvrc_2012":
        families = class_list("imagenet_groups").classes.str.split()
        related = Related(tuple(map(tuple, families)), whole=True)
    return _divide(name, whole, splits, related)


def omniglot(root: Path, size: int, name: str = "Omniglot") -> Splits:
    """Omniglot (Lake et al. 2015), from ``omniglot/<alphabet>/<character>/`` or torchvision."""
    if (root / OMNIGLOT[0]).is_dir():
        train = test = root / OMNIGLOT[0]
    else:
        train, test = (_fetch_omniglot(root, background) for background in (True, False))
    splits = [[each.replace("-character", "/character") for each in p] for p in classes("omniglot")]
    files = find_classes(train, splits[0] + splits[1]) | find_classes(test, splits[2])
    alphabets: dict[str, list[str]] = {}
    for character in files:
        alphabets.setdefault(character.partition("/")[0], []).append(character)
    related = Related(tuple(map(tuple, alphabets.values())))
    return _divide(name, load_files(files, Framing(size)), splits, related)


def _divide(name: str, whole: ImageSet, splits: list[list[str]], related: Related | None) -> Splits:
    return Splits(name, *map(whole.of_classes, splits), related=related)


def _fetch_omniglot(root: Path, background: bool) -> Path:
    from torchvision.datasets import Omniglot

    folder = root / OMNIGLOT[1] / f"images_{'background' if background else 'evaluation'}"
    try:
        if not folder.is_dir():
            Omniglot(root, background, download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Omniglot could not be downloaded whole ({error}): run again, or fetch "
            f"{Omniglot.download_url_prefix}/{folder.name}.zip and unpack it in {folder.parent}."
        ) from error
    return folder
