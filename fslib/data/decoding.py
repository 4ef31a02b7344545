"""From an image file to a square of RGB bytes, by Pillow."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fslib import UserError

Box = tuple[float, float, float, float]  # left, top, width, height, in pixels


@dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes a square.

    Attributes:
        size: the square's side in pixels.
        crop: None squashes the whole picture. A number keeps a central square whose side is
            that share of the shorter side, as timm's ``crop_pct`` does.
        interpolation: the name of a Pillow resampling filter.
    """

    size: int
    crop: float | None = None
    interpolation: str = "bilinear"

    def apply(self, image: Image.Image) -> Image.Image:
        box = None
        if self.crop is not None:
            side = min(image.size) * min(self.crop, 1)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side)
        method = Image.Resampling[self.interpolation.upper()]
        return image.resize((self.size, self.size), method, box)


def read_image(path: str | os.PathLike, framing: Framing, box: Box | None = None) -> np.ndarray:
    """uint8 (size, size, 3), upright, and cut to ``box`` if one is given."""
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            if box is not None:
                left, top, width, height = box
                right, bottom = min(left + width, rgb.width), min(top + height, rgb.height)
                rgb = rgb.crop((max(left, 0), max(top, 0), right, bottom))
            return np.asarray(framing.apply(rgb))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}).") from error


@dataclass(frozen=True, eq=False)
class Files:
    """Image files that can be indexed like a uint8 tensor, and are decoded each time."""

    paths: Sequence[str]
    framing: Framing
    boxes: Sequence[Box] | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor) -> Tensor:
        wanted, size = rows.flatten().tolist(), self.framing.size
        pixels = np.empty((len(wanted), size, size, 3), np.uint8)

        def decode(slots: np.ndarray) -> None:
            for slot in slots:
                row = wanted[slot]
                box = self.boxes[row] if self.boxes else None
                pixels[slot] = read_image(self.paths[row], self.framing, box)

        threads = torch.get_num_threads()  # one inside a DataLoader's worker
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(decode, np.array_split(np.arange(len(wanted)), threads)))
        return torch.from_numpy(pixels).view(*rows.shape, size, size, 3)
