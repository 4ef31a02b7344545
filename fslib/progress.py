"""The one progress bar."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> tqdm:
    """A bar that appears after a second and leaves nothing behind; ``FSLIB_QUIET=1`` hides it."""
    quiet = os.environ.get("FSLIB_QUIET") == "1" or os.environ.get("RANK", "0") != "0"
    return tqdm(items, desc=label, delay=1, leave=False, mininterval=0.5, disable=quiet, **options)
