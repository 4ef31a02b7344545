"""The cache of decoded images: one memory-mapped uint8 array for each set of files."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from fslib import NUMERICS
from fslib.data.decoding import Files
from fslib.progress import progress
from fslib.storage import cache_folder, digest, replacing

log = logging.getLogger(__name__)


def stamps(paths: Sequence[str | os.PathLike]) -> str:
    """Changes when a file is edited, replaced, added or renamed, even with its date put back."""
    state = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)
        state.update(os.fsencode(f"{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}\n"))
    return state.hexdigest()


def cached_store(
    key: str, count: int, size: int, make: Callable[[], Iterable[np.ndarray]]
) -> tuple[Tensor, str]:
    """Map the store named ``key``, first writing it from ``make``'s batches if need be.

    Returns:
        uint8 (count, size, size, 3), and a fingerprint of those pixels.
    """
    path = cache_folder("images", digest(NUMERICS, key) + ".u8")
    shape = (count, size, size, 3)
    length = count * size * size * 3  # the pixels; their SHA-256 follows
    if path.exists() and path.stat().st_size != length + 32:
        log.warning("The cached images in %s were cut off, so they are being decoded again.", path)
        path.unlink(missing_ok=True)
    if not path.exists():
        state = hashlib.sha256()
        with replacing(path) as scratch, scratch.open("wb") as file:
            for batch in make():
                state.update(batch.data)
                file.write(batch.data)
            file.write(state.digest())
    fingerprint = np.fromfile(path, np.uint8, offset=length).tobytes().hex()[:16]
    return torch.from_numpy(np.memmap(path, np.uint8, mode="c", shape=shape)), fingerprint


def decode_once(files: Files) -> tuple[Tensor, str]:
    """The pixels of ``files`` and their fingerprint, from the cache unless a file has changed."""

    def decode() -> Iterable[np.ndarray]:
        with progress(None, "Decoding images", total=len(files), unit="image") as bar:
            for rows in torch.arange(len(files)).split(512):
                yield files[rows].numpy()
                bar.update(len(rows))

    key = digest(stamps(files.paths), files.framing, files.boxes)
    return cached_store(key, len(files), files.framing.size, decode)
