"""Where files live, what they are keyed by, and how they are written without risk."""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from fslib import UserError

# The folder that holds notebooks/, book/ and results/: inside a wheel, or else the checkout.
_BUNDLE = Path(__file__).parent / "_bundle"
PROJECT = _BUNDLE if _BUNDLE.is_dir() else Path(__file__).parent.parent
RESULTS = PROJECT / "results"


def cache_folder(*parts: str) -> Path:
    """A path under ``FSLIB_CACHE``, by default the user's cache folder."""
    if not (root := os.environ.get("FSLIB_CACHE")):
        import platformdirs  # only here, so that a bare PyTorch machine can do without it

        root = platformdirs.user_cache_dir("fslib")
    return Path(root).expanduser().joinpath(*parts)


def digest(*parts: Any) -> str:
    """A short fingerprint of JSON values, dataclasses, arrays and tensors."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[
        :16
    ]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        # Fields at their default are left out, so a new option does not orphan finished runs.
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: item for field, item in pairs if item != field.default}
    array = value.detach().cpu().numpy() if hasattr(value, "detach") else value
    return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` only once it has been written whole."""
    path = path.resolve()  # write through a link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def locked(folder: Path) -> FileLock:
    """A lock that one process at a time can hold, and that a killed one lets go of."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / "lock")


def check_writable(path: Path) -> None:
    """Refuse now an output file that could only fail after the work."""
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not an ordinary file, so it cannot be written over.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"{path} cannot be written: its folder is missing or read-only.")


def check_version(path: Path, found: int, known: int) -> None:
    """Refuse a file from a later release rather than misread it."""
    if found > known:
        raise UserError(
            f"{path} has format version {found} and this fslib reads up to {known}: upgrade fslib."
        )
