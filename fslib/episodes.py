"""Few-shot tasks, all drawn at once as one tensor of image positions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fslib import UserError
from fslib.data import ImageSet
from fslib.storage import digest


@dataclass(frozen=True)
class EpisodeSpec:
    """``ways`` classes, each with ``shots`` labelled images and ``queries`` to be labelled."""

    ways: int = 5
    shots: int = 1
    queries: int = 15

    def __post_init__(self) -> None:
        for name, least in (("ways", 2), ("shots", 1), ("queries", 1)):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < least:
                raise UserError(f"{name} must be a whole number of {least} or more, not {value!r}.")

    def __str__(self) -> str:
        return f"a {self.ways}-way {self.shots}-shot episode with {self.queries} queries a class"

    @property
    def support(self) -> int:
        """How many of an episode's images are labelled. They come first."""
        return self.ways * self.shots

    @property
    def labels(self) -> Tensor:
        """The label of each of an episode's images: 0, 1, ..., ways - 1, 0, 1, ..."""
        return torch.arange(self.ways).repeat(self.shots + self.queries)

    def check(self, images: ImageSet) -> None:
        """Refuse images that cannot fill such an episode."""
        images.require(self.ways, self.shots + self.queries, str(self))


@dataclass(frozen=True, eq=False)
class Episodes:
    """A list of tasks on one set of images.

    Attributes:
        index: int32 (episodes, ways * (shots + queries)), positions in the image set, whose
            labels within the episode are ``spec.labels``.
        classes: (episodes, ways), the class behind each of those labels.
        source: the image set's fingerprint.
    """

    spec: EpisodeSpec
    index: Tensor
    classes: Tensor
    source: str

    def __len__(self) -> int:
        return len(self.index)

    def first(self, count: int) -> "Episodes":
        return replace(self, index=self.index[:count], classes=self.classes[:count])

    def with_shots(self, shots: int) -> "Episodes":
        """The same classes and queries, with only the first ``shots`` support images of each."""
        if shots > self.spec.shots:
            raise UserError(f"These episodes have {self.spec.shots} shots, not {shots}.")
        spec = replace(self.spec, shots=shots)
        index = torch.cat([self.support[:, : spec.support], self.queries], 1)
        return replace(self, spec=spec, index=index)

    @property
    def support(self) -> Tensor:
        return self.index[:, : self.spec.support]

    @property
    def queries(self) -> Tensor:
        return self.index[:, self.spec.support :]

    @cached_property
    def fingerprint(self) -> str:
        """Equal only for the same tasks on the same images."""
        return digest(self.source, self.spec, self.index)

    @property
    def series(self) -> str:
        """Shared with any list that asks the same queries, however many episodes or shots."""
        return digest(self.source, self.spec.ways, self.queries[0])


def sample_episodes(
    images: ImageSet, spec: EpisodeSpec, count: int, seed: int | Sequence[int] = 0
) -> Episodes:
    """Draw classes, then images, without replacement within each episode.

    Sampling is consistent: a seed gives the same episodes on any device, and asking for more
    only adds to the end of the list.
    """
    spec.check(images)
    if count < 1:
        raise UserError(f"The number of episodes must be 1 or more, not {count}.")
    ways, each = spec.ways, spec.shots + spec.queries
    sizes = images.counts.numpy()
    starts = sizes.cumsum() - sizes
    by_class = images.labels.numpy().argsort(kind="stable").astype(np.int32)
    index = np.empty((count, each, ways), np.int32)
    classes = np.empty((count, ways), np.int64)
    random = np.random.default_rng(seed)
    block = max(1, 2**17 // (each * ways))  # episodes at a time: this much stays in the CPU's cache
    for part in (slice(first, first + block) for first in range(0, count, block)):
        uniform = random.random((len(index[part]), 1 + each, ways))
        chosen = classes[part] = _without_replacement(uniform[:, 0].T, len(sizes)).T
        members = _without_replacement(uniform[:, 1:].swapaxes(0, 1), sizes[chosen])
        index[part] = by_class[starts[chosen] + members].swapaxes(0, 1)
    flat = torch.from_numpy(index).flatten(1)
    return Episodes(spec, flat, torch.from_numpy(classes), images.fingerprint)


def _without_replacement(uniform: np.ndarray, size: np.ndarray | int) -> np.ndarray:
    """Turn uniform numbers (draws, ...) into integers below ``size``, distinct along axis 0.

    Draw i picks a rank among the ``size - i`` items still left. Going backwards, each later draw
    then steps over the item that draw i took. Unlike a shuffle, this costs the same for any size.
    """
    taken = np.arange(len(uniform)).reshape(-1, *[1] * (uniform.ndim - 1))
    draws = (uniform * (size - taken)).astype(np.int32, order="C")
    for i in reversed(range(len(draws) - 1)):
        draws[i + 1 :] += draws[i + 1 :] >= draws[i]
    return draws
