"""Checksummed, resumable downloads."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from fslib import UserError


@dataclass(frozen=True)
class Download:
    """A public file. ``checksum`` is written ``algorithm:hex``, and is empty if none is known."""

    url: str
    checksum: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def fetch(self, folder: Path) -> Path:
        """The file in ``folder``, downloaded if need be. One put there by hand is trusted."""
        path = folder / self.name
        if path.exists():
            return path
        import gdown  # only here, so that a machine that never downloads does not need it

        folder.mkdir(parents=True, exist_ok=True)
        unchecked = path.with_name(self.name + ".unchecked")
        advice = f"run again, or fetch the file yourself and save it as {path}"
        try:
            gdown.download(self.url, str(unchecked), resume=True, use_cookies=False)
        except (OSError, gdown.DownloadError) as error:
            raise UserError(
                f"The download of {self.url} failed ({type(error).__name__}): {advice}."
            ) from error
        if not self.checksum:
            return unchecked.replace(path)
        algorithm, _, expected = self.checksum.partition(":")
        with unchecked.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            unchecked.unlink()
            raise UserError(
                f"{self.url} gave a web page, part of the file or another file "
                f"(its {algorithm} is {found}, not {expected}): {advice}."
            )
        return unchecked.replace(path)
