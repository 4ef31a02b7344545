"""Reading the pickles that data sets are published as, without running anything in them."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fslib import UserError


class _ArraysOnly(pickle.Unpickler):
    """Builds arrays and plain values, and so cannot be made to run anything."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy": ("ndarray", "dtype"),
            "numpy._core.multiarray": ("_reconstruct", "scalar"),
            "numpy._core.numeric": ("_frombuffer",),
            "_codecs": ("encode",),
        }
        module = module.replace("numpy.core.", "numpy._core.")
        if name not in allowed.get(module, ()):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


@contextmanager
def expecting(path: Path, dataset: str) -> Iterator[None]:
    """Blame ``path`` if what is read from it turns out not to be that data set."""
    try:
        yield
    except (pickle.PickleError, EOFError, LookupError, TypeError, ValueError, BadZipFile) as error:
        raise UserError(
            f"{path} is cut off or is not {dataset} ({error}): "
            "replace it, or move it away to have it downloaded again."
        ) from error
