"""Entropy attention (Lifchitz et al. 2020, Eqs. 7-9).

A classifier from another domain, the prior, is asked about every location of an image. Where
it cannot decide among its classes there is probably background, so that location counts less.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib import UserError
from fslib.models import Network


def dense_logits(prior: Network, maps: Tensor) -> Tensor:
    """The prior's classifier at each location: (images, dim, h, w) to (images, h, w, classes)."""
    if prior.classifier is None or prior.classifier.weight.shape[1] != maps.shape[1]:  # type: ignore[index]
        raise UserError("Attention needs a prior with a classifier on its averaged feature map.")
    return prior.classifier(maps.movedim(1, -1).float())


def certainty(logits: Tensor, temperature: float) -> Tensor:
    """One minus the normalised entropy of ``softmax(logits / temperature)`` (Eqs. 7 and 8).

    At a high temperature the entropy is within rounding of its maximum, and subtracting the two
    leaves noise. The same quantity is the divergence from the uniform distribution, which is a
    mean of terms that are never negative, so nothing cancels.

    Args:
        logits: (..., classes).

    Returns:
        (...), from 0 to 1, in float64 (MPS has only float32).
    """
    if not 0 < temperature < math.inf:
        raise UserError(f"The temperature must be a positive number, not {temperature}.")
    log_classes = math.log(logits.shape[-1])
    logits = logits.float() if logits.is_mps else logits.double()
    a = (logits / temperature).log_softmax(-1) + log_classes  # log(p / uniform)
    return ((a * a.exp() - a.expm1()).mean(-1) / log_classes).clamp(0, 1)


def normalise(weights: Tensor) -> Tensor:
    """Scale each (..., h, w) map to sum to 1; one that is all zeros becomes uniform."""
    # No epsilon in the divisor: at a high temperature the sum is itself tiny.
    weights = torch.where(weights.sum((-2, -1), keepdim=True) > 0, weights, 1)
    return (weights / weights.sum((-2, -1), keepdim=True)).float()


@torch.no_grad()
def attention(prior: Network, maps: Tensor, temperature: float) -> Tensor:
    """Attention (images, h, w) from the prior's own feature maps (images, dim, h, w)."""
    parts = [certainty(dense_logits(prior, part), temperature) for part in maps.split(64)]
    return normalise(torch.cat(parts))


def centre_weights(maps: Tensor, spread: float) -> Tensor:
    """A rival to attention: a Gaussian bump whose deviation is ``spread`` of the image's side."""
    y, x = ((torch.arange(n, device=maps.device) + 0.5) / n - 0.5 for n in maps.shape[-2:])
    bump = torch.exp(-(y[:, None] ** 2 + x**2) / (2 * spread**2))
    return normalise(bump).expand(len(maps), -1, -1)


def norm_weights(maps: Tensor, power: float) -> Tensor:
    """Another rival: the length of each location's feature vector, raised to ``power``."""
    return normalise(torch.linalg.vector_norm(maps, dim=1) ** power)


def share_on_object(weights: Tensor, masks: Tensor) -> Tensor:
    """(images,): how much of ``weights`` (images, h, w) falls inside ``masks`` of any size."""
    covered = F.adaptive_avg_pool2d(masks.float(), (weights.shape[1], weights.shape[2]))
    return (weights * covered.to(weights.device)).sum((1, 2))


def pool(maps: Tensor, weights: Tensor | None = None) -> Tensor:
    """Average (..., dim, h, w) over locations, weighted by (..., h, w) if given (Eq. 9)."""
    if weights is None:
        return maps.mean((-2, -1))
    return (weights.flatten(-2).unsqueeze(-2) @ maps.flatten(-2).mT).squeeze(-2)
