"""Dividing an encoder into the layers that stay fixed and the last stage, which is tuned."""

import copy

from torch import nn

from fslib import UserError
from fslib.models.encoders import TimmEncoder


def tune_only_last_stage(encoder: nn.Module) -> None:
    """Turn gradients off everywhere but in the last stage."""
    if isinstance(encoder, nn.Sequential):
        last = encoder[-1]
    elif isinstance(encoder, TimmEncoder) and hasattr(encoder.model, "feature_info"):
        last = encoder.model.get_submodule(encoder.model.feature_info[-1]["module"])
    else:
        raise UserError(
            "To have its last stage tuned, an encoder must be an nn.Sequential of stages, "
            "or a timm model that lists them."
        )
    encoder.requires_grad_(False)
    last.requires_grad_(True)


def divide(encoder: nn.Module) -> tuple[nn.Module, nn.Module]:
    """A copy of ``encoder`` as a fixed trunk, whose output can be cached, and the rest.

    Only the last stage asks for gradients. Where the stages do not simply follow one another,
    as in most timm models besides ResNets, the trunk is empty: correct, but slower.
    """
    encoder = copy.deepcopy(encoder).eval()
    tune_only_last_stage(encoder)
    if isinstance(encoder, nn.Sequential):
        stages = list(encoder)
    elif isinstance(encoder, TimmEncoder) and type(encoder.model).__name__ == "ResNet":
        stages = list(encoder.model.children())[:-2]  # less the pooling and the classifier
    else:
        stages = [encoder]
    return nn.Sequential(*stages[:-1]), stages[-1]
