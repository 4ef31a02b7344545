"""The embedded data set: warped letters on cluttered backgrounds, drawn from matplotlib's fonts.

A letter is a class. The data is built so that both papers' main effects show within a minute
of training, which makes it good for learning and no evidence about photographs.
"""

import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from fslib import NUMERICS, checkpoints
from fslib.data.images import ImageSet, Splits
from fslib.storage import cache_folder, digest

SIDE = 32
# Each kind: its scripts, and how strong the background's texture is. The prior for attention
# learns on the smooth kind, so the textured kind's letters and clutter are both new to it.
KINDS = {
    "letters": (("LATIN", "GREEK", "CYRILLIC", "ARMENIAN", "GEORGIAN"), 1.0),
    "smooth letters": (("HEBREW", "ARABIC", "LAO", "CANADIAN"), 0.0),
}


def letters(
    kind: str, classes: tuple[int, int, int], images: tuple[int, int, int], tiered: bool = False
) -> Splits:
    """Base, validation and test splits with these numbers of classes, and of images a class.

    Args:
        tiered: validation and test classes each have a script to themselves, the last two.
    """
    name = f"tiered {kind}" if tiered else kind
    path = cache_folder("images", f"letters-{digest(NUMERICS, name, classes, images)}.pt")
    if not path.exists():
        splits = _generate(kind, classes, images, tiered)
        checkpoints.write(path, "set of letters", {"splits": splits})
    saved = checkpoints.read(path, "set of letters")["splits"]
    return Splits(name, *(ImageSet.from_tensors(*split) for split in saved))


def _generate(
    kind: str, classes: tuple[int, ...], images: tuple[int, ...], tiered: bool
) -> list[tuple]:
    scripts, texture = KINDS[kind]
    generator = torch.Generator().manual_seed(0)
    pool = [letter for letter in alphabet() if _script(letter) in scripts]
    pool = [pool[i] for i in torch.randperm(len(pool), generator=generator)]
    allowed = (scripts[:-2], scripts[-2:-1], scripts[-1:]) if tiered else [scripts] * 3
    splits = []
    for count, each, own in zip(classes, images, allowed, strict=True):
        chosen = [letter for letter in pool if _script(letter) in own][:count]
        pool = [letter for letter in pool if letter not in chosen]
        drawn = [_draw(_glyphs(letter), each, texture, generator) for letter in chosen]
        pixels, masks = (torch.cat(part) for part in zip(*drawn, strict=True))
        labels = torch.arange(len(chosen)).repeat_interleave(each)
        splits.append((pixels, labels, [unicodedata.name(c).lower() for c in chosen], masks))
    return splits


def _script(letter: str) -> str:
    return unicodedata.name(letter).split()[0]


@cache
def _typefaces() -> list[tuple[ImageFont.FreeTypeFont, set[int]]]:
    """Each typeface and the code points it has; the first is plain DejaVu Sans."""
    import matplotlib
    from matplotlib.ft2font import FT2Font

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    paths = [p for p in folder.glob("*.ttf") if p.name.startswith(("DejaVu", "STIXGeneral"))]
    paths.sort(key=lambda path: (path.stem != "DejaVuSans", path.name))
    return [
        (ImageFont.truetype(p, 36, layout_engine=ImageFont.Layout.BASIC), set(charmap))
        for p in paths
        if (charmap := FT2Font(str(p)).get_charmap())
    ]


def _glyphs(letter: str, typefaces: int | None = None) -> Tensor:
    """(typefaces, 1, SIDE, SIDE): the letter's ink from 0 to 1, scaled to fill the square."""
    bitmaps = []
    for font, known in _typefaces()[:typefaces]:
        if ord(letter) in known:
            canvas = Image.new("L", (128, 128))
            ImageDraw.Draw(canvas).text((40, 40), letter, 255, font)
            left, top, right, bottom = canvas.getbbox() or (0, 0, 1, 1)
            x, y, half = (left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top) / 2
            box = (x - half, y - half, x + half, y + half)
            bitmaps.append(np.asarray(canvas.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)))
    return torch.from_numpy(np.stack(bitmaps))[:, None] / 255


@cache
def alphabet() -> list[str]:
    """Unaccented letters with four or more typefaces, less those that look like an earlier one."""
    scripts = {script for names, _ in KINDS.values() for script in names}
    candidates = [
        letter
        for letter in map(chr, sorted(_typefaces()[0][1]))
        if unicodedata.category(letter) in ("Lu", "Ll", "Lo")
        and (words := unicodedata.name(letter).split())[0] in scripts
        and "WITH" not in words
        and not unicodedata.decomposition(letter)
        and sum(ord(letter) in known for _, known in _typefaces()) >= 4
    ]
    shapes = F.avg_pool2d(torch.cat([_glyphs(letter, 1) for letter in candidates]), 4).flatten(1)
    alike = torch.corrcoef(shapes) > 0.85
    kept: list[int] = []
    for i in range(len(candidates)):
        if not alike[i, kept].any():
            kept.append(i)
    return [candidates[i] for i in kept]


def _draw(
    glyphs: Tensor, count: int, texture: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """uint8 images (count, SIDE, SIDE, 3) of one letter, and where it is in each."""

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    def noise(channels: int, cells: int) -> Tensor:
        return F.interpolate(uniform(-1, 1, channels, cells, cells), SIDE, mode="bicubic")

    # The map from each output pixel to a point of the glyph: turn, stretch, move and wobble.
    angle, size = uniform(-0.4, 0.4), uniform(0.42, 0.6, 1, 1) * uniform(0.87, 1.15, 2, 1)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    affine = torch.cat([turn / size, turn / size @ uniform(-0.36, 0.36, 2, 1)], 2)
    grid = F.affine_grid(affine, [count, 1, SIDE, SIDE], align_corners=False)
    grid += 0.18 * noise(2, 5).movedim(1, -1)
    typeface = torch.randint(len(glyphs), (count,), generator=generator)
    ink = F.grid_sample(glyphs[typeface], grid, align_corners=False)

    axis = torch.arange(SIDE)
    direction, phase = uniform(0, torch.pi, 1, 1, 1), uniform(0, 2 * torch.pi, 1, 1, 1)
    along = direction.cos() * axis + direction.sin() * axis[:, None]
    stripes = torch.sin(uniform(0.6, 1.8, 1, 1, 1) * along + phase + 1.5 * noise(1, 4))
    clutter = uniform(0.02, 0.12, 3, 1, 1) * stripes + uniform(0.02, 0.1, 1, 1, 1) * noise(3, 12)
    ground = uniform(0.4, 0.6, 3, 1, 1) + 0.1 * noise(3, 2) + texture * clutter
    colour = 0.5 + uniform(-1, 1, 1, 1, 1).sign() * uniform(0.3, 0.5, 3, 1, 1)  # light or dark
    picture = torch.lerp(ground, colour, ink)
    return (255 * picture.clamp(0, 1)).byte().movedim(1, -1).contiguous(), ink[:, 0] > 0.3
