"""Crops, flips, resizing and colour jitter for a whole batch at once, on any device.

Cutting out a box and resizing it is linear along each axis, so it is two matrix products with
a pair of matrices for each image. The result equals torchvision's antialiased ``resized_crop``.
"""

import math

import torch
from torch import Tensor


def random_crops(
    count: int, side: int, min_area: float, flip: bool, generator: torch.Generator
) -> Tensor:
    """Draw boxes in a square image as torchvision's ``RandomResizedCrop`` does.

    Args:
        min_area: the smallest share of the image that a box covers; 1 keeps it all.

    Returns:
        (count, 5): top, left, height, width, and 1 where the crop is mirrored.
    """
    # Ten tries each, of which the first that fits counts; if none does, the whole image.
    area, aspect = torch.rand(2, count, 10, generator=generator)
    area = side**2 * (min_area + (1 - min_area) * area)
    aspect = torch.exp((2 * aspect - 1) * math.log(4 / 3))
    tries = torch.stack([area / aspect, area * aspect], -1).sqrt().round()
    tries = torch.cat([tries, torch.full((count, 1, 2), side)], 1)
    fits = ((tries > 0) & (tries <= side)).all(-1)
    extent = tries[torch.arange(count), fits.byte().argmax(1) if min_area < 1 else -1]
    corner = (torch.rand(count, 2, generator=generator) * (side - extent + 1)).floor()
    mirrored = torch.rand(count, 1, generator=generator) < 0.5 * flip
    return torch.cat([corner, extent, mirrored], 1)


def resized_crops(pixels: Tensor, size: int, crops: Tensor | None = None) -> Tensor:
    """Cut a box from each image (by default all of it) and resize it.

    Args:
        pixels: (images, height, width, 3).
        crops: (images, 5), as from :func:`random_crops`.

    Returns:
        float32 (images, 3, size, size), on the scale of ``pixels``.
    """
    count, height, width, _ = pixels.shape
    if crops is None:
        if height == width == size:
            return pixels.permute(0, 3, 1, 2).to(torch.float32, copy=True)
        zero = torch.zeros(1, device=pixels.device)
        top, left, tall, wide, mirrored = zero, zero, zero + height, zero + width, zero
    else:
        top, left, tall, wide, mirrored = crops.unbind(1)
    down = _resampling(top, tall, height, size)
    across = _resampling(left, wide, width, size)
    across = torch.where(mirrored[:, None, None] > 0, across.flip(1), across)
    rows = down.expand(count, -1, -1) @ pixels.flatten(2).float()  # (images, size, width * 3)
    rows = rows.view(count, size, width, 3).permute(0, 3, 1, 2).reshape(count, 3 * size, width)
    return (rows @ across.expand(count, -1, -1).mT).view(count, 3, size, size)


def jittered(images: Tensor, factors: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation, in that order, as torchvision does.

    Args:
        images: (images, 3, height, width), from 0 to 255.
        factors: (images, 3), where 1 changes nothing.
    """

    def grey(colours: Tensor) -> Tensor:
        return 0.2989 * colours[:, :1] + 0.587 * colours[:, 1:2] + 0.114 * colours[:, 2:]

    brightness, contrast, saturation = factors.T[..., None, None, None]
    images = (images * brightness).clamp_(0, 255)
    images = grey(images).mean((2, 3), keepdim=True).lerp(images, contrast).clamp_(0, 255)
    return grey(images).lerp(images, saturation).clamp_(0, 255)


def _resampling(start: Tensor, length: Tensor, source: int, size: int) -> Tensor:
    """(images, size, source): how much of each source pixel goes into each output pixel."""
    start, length = start[:, None, None], length[:, None, None]
    step = length / size
    centres = start + step * (torch.arange(size, device=start.device)[:, None] + 0.5)
    at = torch.arange(source, device=start.device) + 0.5
    weights = (1 - (at - centres).abs() / step.clamp(min=1)).clamp(min=0)  # a triangle filter
    weights *= (at > start) & (at < start + length)
    return weights / weights.sum(-1, keepdim=True)
