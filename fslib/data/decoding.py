"""From an image file to a square of RGB bytes, by Pillow."""

import math
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from fslib import UserError

Box = tuple[float, float, float, float]  # left, top, width, height, in pixels

# Pillow's own limit would refuse a 200-megapixel phone's photographs.
MAX_PIXELS = Image.MAX_IMAGE_PIXELS = 256_000_000
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # an error, below

if find_spec("pillow_heif"):  # a dependency, but the experiments run on a bare PyTorch machine too
    import pillow_heif

    pillow_heif.register_heif_opener()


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
        return image.resize((self.size, self.size), method, box, reducing_gap=3)


def read_image(
    path: str | os.PathLike, framing: Framing, box: Box | None = None, name: str | None = None
) -> np.ndarray:
    """uint8 (size, size, 3), upright, and cut to ``box`` if one is given.

    Args:
        name: what to call the file in an error, if not its path.
    """
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if box is None:  # a large JPEG is decoded at a half, a quarter or an eighth of its size
                side = math.ceil(1.5 * framing.size / (framing.crop or 1))
                image.draft(None, (side, side))
            ImageOps.exif_transpose(image, in_place=True)
            rgb = _as_rgb(image)
            if box is not None:
                left, top, width, height = box
                right, bottom = min(left + width, rgb.width), min(top + height, rgb.height)
                rgb = rgb.crop((max(left, 0), max(top, 0), right, bottom))
            return np.asarray(framing.apply(rgb))
    except Image.DecompressionBombError as error:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UserError(f"{name or path} is larger than the limit of {limit}.") from error
    except Exception as error:  # Pillow's plug-ins raise many kinds on a damaged file
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "no known format" if unknown else getattr(error, "strerror", None) or error
        raise UserError(f"{name or path} cannot be read as an image ({reason}).") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    """Left to itself, ``convert`` would clip 16-bit grey and show what lies under transparency."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit values have no agreed white: save it with 8 or 16 bits")
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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
