"""What the engine trains on: batches of images, or batches of episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from fslib.data import ImageSet
from fslib.data.augment import random_crops
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.models import Network
from fslib.training.recipe import Recipe


class BatchSource(Protocol):
    """What the engine asks of its batches; :class:`Batches` explains each part."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def size(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def fingerprint(self) -> str: ...
    def on(self, device: torch.device) -> Self: ...
    def epoch(
        self, seed: int, parts: Sequence[slice], network: Network
    ) -> Iterator[tuple[Tensor, Tensor]]: ...


@dataclass(frozen=True)
class Batches:
    """Shuffled images or, given a ``spec``, episodes; cropped and flipped as the recipe says."""

    images: ImageSet
    recipe: Recipe
    spec: EpisodeSpec | None = None

    @property
    def size(self) -> int:
        """Images or episodes in a step."""
        return self.recipe.batch if self.spec else min(self.recipe.batch, len(self.images))

    @property
    def steps(self) -> int:
        """Steps in an epoch. Images that do not fill a last batch wait for a later shuffle."""
        each = len(self.spec.labels) if self.spec else 1
        return self.recipe.steps or max(1, len(self.images) // (self.size * each))

    @property
    def fingerprint(self) -> str:
        return self.images.fingerprint

    def on(self, device: torch.device) -> Self:
        return replace(self, images=self.images.on(device))

    def epoch(
        self, seed: int, parts: Sequence[slice], network: Network
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield prepared images and labels for each of ``parts`` of each step's batch.

        The whole epoch is drawn first and sent to the device in one piece. So no step waits on
        the host, and the draws do not depend on how a batch is divided among processes.
        """
        generator, device = torch.Generator().manual_seed(seed), network.device
        count = self.steps * self.size
        if self.spec:
            index = sample_episodes(self.images, self.spec, count, seed).index.long()
            labels = self.spec.labels.expand(count, -1)
        else:
            passes = range(-(-count // len(self.images)))
            index = torch.cat(
                [torch.randperm(len(self.images), generator=generator) for _ in passes]
            )
            index = index[:count]
            labels = self.images.labels[index]

        def divide(drawn: Tensor) -> list[Tensor]:
            return [step[part] for step in drawn.split(self.size) for part in parts]

        def for_each_image(drawn: Tensor) -> list[Tensor]:
            by_item = drawn.view(count, -1, drawn.shape[1]).to(device)
            return [part.flatten(0, 1) for part in divide(by_item)]

        images, recipe = self.images, self.recipe
        if recipe.min_area < 1 and images.uncropped:
            images = replace(images, store=images.uncropped)
        crops: Sequence[Tensor | None] = [None] * (self.steps * len(parts))
        jitters = crops
        if recipe.min_area < 1 or recipe.flip:
            boxes = (index.numel(), images.side, recipe.min_area, recipe.flip)
            crops = for_each_image(random_crops(*boxes, generator))
        if recipe.jitter:
            uniform = torch.rand(index.numel(), 3, generator=generator)
            jitters = for_each_image(1 + recipe.jitter * (2 * uniform - 1))
        stream = images.stream([part.flatten() for part in divide(index)], device)
        truths = divide(labels.to(device))
        for pixels, crop, jitter, truth in zip(stream, crops, jitters, truths, strict=True):
            yield network.prepare(pixels, crop, jitter), truth
