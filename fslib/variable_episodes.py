"""Meta-Dataset's tasks (Triantafillou et al. 2020), whose ways and shots vary."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fslib import UserError
from fslib.data import ImageSet
from fslib.data.images import Related
from fslib.evaluation import Head, encode_used, require_finite
from fslib.models import Network
from fslib.scores import Scores
from fslib.storage import digest

MIN_WAYS, MAX_WAYS, MAX_QUERIES, MAX_SHOTS, MAX_SUPPORT = 5, 50, 10, 100, 500
PADDING, SUPPORT, QUERY = 0, 1, 2


@dataclass(frozen=True, eq=False)
class VariableEpisodes:
    """Tasks padded to one length: each one's support, then its queries, then padding.

    Attributes:
        index: (episodes, length), positions in the image set. Padding repeats the task's images.
        marks: (episodes, length, 2), each image's label in its task, and its role.
        classes: (episodes, MAX_WAYS), the class behind each label, or else -1.
        source: the image set's fingerprint.
    """

    index: Tensor
    marks: Tensor
    classes: Tensor
    source: str

    @property
    def lengths(self) -> Tensor:
        return (self.marks[..., 1] != PADDING).sum(1)

    @property
    def series(self) -> str:
        """Shared with any longer or shorter list of the same tasks."""
        return digest(self.source, self.index[0])


def check_variable(images: ImageSet) -> None:
    images.require(MIN_WAYS, 2, "a task of variable size")


def sample_variable_episodes(
    images: ImageSet, count: int, seed: int = 0, related: Related | None = None
) -> VariableEpisodes:
    """Draw tasks as Meta-Dataset does. Asking for more only adds to the end of the list."""
    check_variable(images)
    position = {name: i for i, name in enumerate(images.classes)}
    named = related.families if related else [images.classes]
    families = [[position[name] for name in family if name in position] for family in named]
    if not (families := [family for family in families if len(family) >= MIN_WAYS]):
        raise UserError(f"No family of related classes has the {MIN_WAYS} that a task needs.")
    sizes, random = images.counts.numpy(), np.random.default_rng(seed)
    members = np.split(images.labels.numpy().argsort(kind="stable"), sizes.cumsum()[:-1])
    length = MAX_SUPPORT + MAX_WAYS * MAX_QUERIES
    index, marks = np.empty((count, length), np.int64), np.zeros((count, length, 2), np.int64)
    classes = np.full((count, MAX_WAYS), -1)
    for i in range(count):
        family = families[random.integers(len(families))]
        most = min(len(family), MAX_WAYS)
        ways = most if related and related.whole else random.integers(MIN_WAYS, most + 1)
        chosen = classes[i, :ways] = random.choice(family, ways, replace=False)
        shots, queries = task_sizes(sizes[chosen], 1 - random.random(), random.uniform(-1, 1, ways))
        drawn = [
            random.choice(members[c], k + queries, replace=False)
            for c, k in zip(chosen, shots, strict=True)
        ]
        task = np.concatenate([d[queries:] for d in drawn] + [d[:queries] for d in drawn])
        index[i] = np.resize(task, length)
        labels = np.arange(ways)
        marks[i, : len(task), 0] = np.concatenate([labels.repeat(shots), labels.repeat(queries)])
        marks[i, : len(task), 1] = np.where(np.arange(len(task)) < shots.sum(), SUPPORT, QUERY)
    tensors = map(torch.from_numpy, (index, marks, classes))
    return VariableEpisodes(*tensors, source=images.fingerprint)  # type: ignore[misc, arg-type]


def task_sizes(sizes: np.ndarray, beta: float, tilt: np.ndarray) -> tuple[np.ndarray, int]:
    """Each class's shots, and the queries of every class.

    Args:
        sizes: how many images each of the task's classes has.
        beta: in (0, 1], how much of the largest possible support set to use.
        tilt: in [-1, 1] for each class, the power of 2 that its share is multiplied by.
    """
    queries = min(MAX_QUERIES, sizes.min() // 2)
    budget = min(MAX_SUPPORT, np.ceil(beta * np.minimum(MAX_SHOTS, sizes - queries)).sum())
    shares = sizes * 2.0**tilt
    shots = 1 + np.floor(shares / shares.sum() * (budget - len(sizes))).astype(int)
    return np.minimum(sizes - queries, shots), int(queries)


def solve(head: Head, embeddings: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
    """One task's logits for its queries, and their labels. ``marks`` stays on the CPU."""
    labels, roles = marks.unbind(1)
    support, end = int((roles == SUPPORT).sum()), int((roles != PADDING).sum())
    ways, labels = int(labels.max()) + 1, labels.to(embeddings.device)
    logits = head(embeddings[None, :support], labels[:support], embeddings[None, support:end], ways)
    return logits[0], labels[support:end]


@torch.no_grad()
def evaluate_variable(
    network: Network, images: ImageSet, episodes: VariableEpisodes, precision: str = "auto"
) -> Scores:
    """Each task's accuracy under the network's own head."""
    features, index = encode_used(network, images, episodes.index, episodes.source, precision)
    require_finite(features)
    percent = []
    for rows, marks, length in zip(index, episodes.marks, episodes.lengths, strict=True):
        logits, truth = solve(network.head, features[rows[:length]], marks)
        percent.append(100 * (logits.argmax(1) == truth).float().mean())
    return Scores(torch.stack(percent).cpu().numpy(), episodes.series, episodes.classes.numpy())
