"""A folder of class folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from fslib import UserError
from fslib.data.decoding import Box, Files, Framing
from fslib.data.images import ImageSet
from fslib.data.store import decode_once, stamps
from fslib.storage import digest

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".heic", ".heif", ".avif"),
)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_broken_link(path: str | os.PathLike) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def is_image(entry: os.DirEntry) -> bool:
    """Whether it is a file with an image's name."""
    named = entry.name.lower().endswith(SUFFIXES) and not _is_clutter(entry.name)
    return named and os.path.isfile(entry)


def find_images(folder: str | os.PathLike, _inside: tuple[str, ...] = ()) -> list[str]:
    """The image files at any depth under ``folder``, in name order, following links.

    A broken link or a closed folder may stand for images, so it is listed too. Reading it then
    reports it, where passing over it would lose them in silence.
    """
    real = os.path.realpath(folder)
    if real in _inside:  # a link back to a folder above
        return []
    try:
        entries = sorted(os.scandir(str(folder)), key=lambda entry: entry.name)
    except PermissionError:
        return [str(folder)]
    found = []
    for entry in (entry for entry in entries if not _is_clutter(entry.name)):
        if is_image(entry) or _is_broken_link(entry):
            found.append(entry.path)
        elif entry.is_dir():
            found += find_images(entry.path, (*_inside, real))
    return found


def find_classes(
    folder: str | os.PathLike, classes: Sequence[str] | None = None
) -> dict[str, list[str]]:
    """Each class's image files: of every sub-folder, or of those that ``classes`` names."""
    root = Path(folder).expanduser().absolute()
    if folder == "" or not root.is_dir():
        raise UserError(f"There is no folder at {os.fspath(folder)!r}.")
    if classes is None:
        folders = (p for p in root.iterdir() if p.is_dir() or _is_broken_link(p))
        classes = sorted(p.name for p in folders if not _is_clutter(p.name))
    if not classes:
        raise UserError(f"{folder} has no class folders: put each class's images in a sub-folder.")
    files = {}
    for name in classes:
        if not (root / name).is_dir():
            raise UserError(f"The class folder {root / name} is missing.")
        files[name] = find_images(root / name, (os.path.realpath(root),))
        if not files[name]:
            raise UserError(f"The class folder {root / name} holds no images.")
    return files


def load_files(
    by_class: Mapping[str, Sequence[str]],
    framing: Framing,
    boxes: Mapping[str, Box] | None = None,
    cache: bool = True,
) -> ImageSet:
    """Images from each class's files, cut to ``boxes`` (by path) if given."""
    paths = [path for group in by_class.values() for path in group]
    files = Files(paths, framing, [boxes[path] for path in paths] if boxes else None)
    counts = torch.tensor([len(group) for group in by_class.values()])
    labels = torch.arange(len(counts)).repeat_interleave(counts)
    try:
        store, source = (
            decode_once(files) if cache else (files, digest(stamps(paths), framing, files.boxes))
        )
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing, or is a link to nothing.") from error
    return ImageSet(store, torch.arange(len(paths)), labels, tuple(by_class), source)


def load_benchmark(by_class: Mapping[str, Sequence[str]], framing: Framing) -> ImageSet:
    """Images of a published data set too large to store, decoded whenever they are used.

    They are known by their names and sizes, so a long run resumes after they are moved or copied.
    """
    listing = {
        name: digest([(os.path.basename(path), os.path.getsize(path)) for path in paths])
        for name, paths in by_class.items()
    }
    return replace(load_files(by_class, framing, cache=False), source=digest(listing, framing))


def load_folder(folder: str | os.PathLike, framing: Framing | int, cache: bool = True) -> ImageSet:
    """Read a folder that has one sub-folder of images for each class.

    Args:
        framing: a network's ``framing``, or the side of the square to squash each image to.
        cache: decode once into a memory-mapped store. Turn it off for a data set too large to
            store, and images are decoded whenever they are used.
    """
    framing = Framing(framing) if isinstance(framing, int) else framing
    return load_files(find_classes(folder), framing, cache=cache)
