"""What the engine trains on: batches of images, or batches of episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fslib.data import ImageSet
from fslib.data.augment import random_crops
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.models import Network
from fslib.training.recipe import Recipe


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

        crops: Sequence[Tensor | None] = [None] * (self.steps * len(parts))
        if self.recipe.min_area < 1 or self.recipe.flip:
            side, recipe = self.images.side, self.recipe
            drawn = random_crops(index.numel(), side, recipe.min_area, recipe.flip, generator)
            crops = [part.flatten(0, 1) for part in divide(drawn.view(count, -1, 5).to(device))]
        stream = self.images.stream([part.flatten() for part in divide(index)], device)
        for pixels, crop, truth in zip(stream, crops, divide(labels.to(device)), strict=True):
            yield network.prepare(pixels, crop), truth
