"""Everything that decides how a network is optimised."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from fslib import UserError

CHOICES = {
    "optimizer": ("sgd", "nesterov", "adam", "muon"),
    "schedule": ("steps", "one-cycle"),
    "select": ("best", "last"),
}
RANGES = {
    "epochs": (0, math.inf),
    "batch": (1, math.inf),
    "lr": (0, math.inf),
    "steps": (0, math.inf),
    "weight_decay": (0, math.inf),
    "min_area": (0.001, 1),
    "chunk": (0, math.inf),
    "jitter": (0, 1),
}


@dataclass(frozen=True)
class Recipe:
    """Vary one with ``dataclasses.replace``, or ``--set pretrain.lr=0.05`` on the command line.

    Attributes:
        batch: images (or tasks, in meta-training) in a step, over all processes.
        steps: steps in an epoch; 0 makes one pass over the images.
        optimizer: "sgd" or "nesterov", both with momentum 0.9, "adam", or "muon", which makes
            each layer's update orthogonal and decays weights as AdamW does.
        schedule: "steps" divides the rate by 10 after each epoch in ``milestones``;
            "one-cycle" raises it over the first 15% of the run and then lowers it to zero.
        min_area: the smallest random crop, as a share of the image; 1 turns cropping off.
        flip: mirror half of the images.
        freeze_bn: batch norm keeps its stored statistics; its scale and shift still learn.
        select: keep the "best" epoch on validation classes (epoch 0 included) or the "last".
        chunk: the most images (or tasks) in one forward pass; 0 is no limit. Gradients add up
            to the whole batch's, but batch norm sees one chunk at a time.
        jitter: scale brightness, contrast and saturation by random factors within 1 ± this.
        sizes: train at each of these sides in turn, for an equal share of the epochs. With none,
            and whenever it is scored, the network runs at its own size.
    """

    epochs: int
    batch: int
    lr: float
    steps: int = 0
    optimizer: str = "sgd"
    weight_decay: float = 5e-4
    schedule: str = "steps"
    milestones: tuple[int, ...] = ()
    min_area: float = 1.0
    flip: bool = False
    freeze_bn: bool = False
    select: str = "best"
    chunk: int = 0
    jitter: float = 0.0
    sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        for name, (low, high) in RANGES.items():
            if isinstance(value := getattr(self, name), str) or not low <= value <= high:
                limits = f"{low} or more" if high == math.inf else f"from {low} to {high}"
                raise UserError(f"{name} must be {limits}, not {value}.")
        if min(self.sizes, default=1) < 1:
            raise UserError(f"sizes must be 1 or more, not {self.sizes}.")

    def size(self, epoch: int) -> int | None:
        """The side of the images in an epoch, counted from 1, unless it is the network's own."""
        return self.sizes[(epoch - 1) * len(self.sizes) // self.epochs] if self.sizes else None

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """The learning rate of a step, counted from 0 over the whole run."""
        if self.schedule == "steps":
            return self.lr * 0.1 ** sum(step >= m * steps_per_epoch for m in self.milestones)
        done = (step + 0.5) / (self.epochs * steps_per_epoch)
        return self.lr * min(done / 0.15, (1 - done) / 0.85)

    def build_optimizer(
        self, parameters: Iterable[nn.Parameter], dtype: torch.dtype = torch.float32
    ) -> torch.optim.Optimizer:
        """Weight decay covers every parameter, as in the official Meta-Baseline code."""
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, self.lr, weight_decay=self.weight_decay, fused=True)
        if self.optimizer == "muon":
            from timm.optim import Muon  # slow to import

            from fslib.training.muon import Float32Muon

            kind = Muon if dtype == torch.bfloat16 else Float32Muon
            return kind(parameters, self.lr, self.weight_decay, momentum=0.9, nesterov=True)
        nesterov = self.optimizer == "nesterov"
        optimizer = torch.optim.SGD(
            parameters, self.lr, 0.9, weight_decay=self.weight_decay, nesterov=nesterov, fused=True
        )
        # Fused SGD leaves its momentum uninitialised if float16 overflows in the very first step.
        for parameter in optimizer.param_groups[0]["params"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
