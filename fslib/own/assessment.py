"""How well few-shot classification works on a labelled folder, and how many examples it needs."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd
import torch

from fslib import UserError
from fslib.data.images import require
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import accuracy, encode, predict, score
from fslib.own.examples import DEFAULT_MODEL, Model, list_examples, open_model, read_examples
from fslib.scores import Scores

CURVE = (1, 2, 3, 5, 10, 20)


def row_shares(counts: pd.DataFrame) -> pd.DataFrame:
    """Where each class's queries went, in percent; a class that was never drawn has no row."""
    return (100 * counts).div(counts.sum(axis=1), axis=0).dropna()


@dataclass(frozen=True)
class Assessment:
    """Accuracy at ``spec``, and at other numbers of shots on the same queries.

    Attributes:
        images: how many distinct images the folder has.
        queried: how many of them were ever a query.
        confusion: how often a query of each class (rows) was given each label (columns).
    """

    spec: EpisodeSpec
    images: int
    queried: int
    by_shots: dict[int, Scores]
    confusion: pd.DataFrame

    @property
    def scores(self) -> Scores:
        return self.by_shots[self.spec.shots]

    @property
    def per_class(self) -> pd.Series:
        """Accuracy (%) of each class that any episode drew."""
        shares = row_shares(self.confusion)
        return pd.Series({name: shares.at[name, name] for name in shares.index})

    @property
    def on_new_images(self) -> tuple[float, float]:
        """A 95% range (%) for further images of the same kind: Wilson's, on the distinct queries.

        The interval over episodes shrinks to nothing as episodes reuse the same few images.
        This one shrinks only with more images.
        """
        p, n, z = self.scores.mean / 100, self.queried, 1.96
        centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)
        return 100 * (centre - half) / (1 + z * z / n), 100 * (centre + half) / (1 + z * z / n)

    def as_dict(self) -> dict[str, Any]:
        """What ``fslib evaluate --json`` prints."""
        return {
            "accuracy": self.scores.mean,
            "ci95": self.scores.ci95,
            "episodes": len(self.scores),
            "classes": len(self.confusion),
            "images": self.images,
            **asdict(self.spec),
            "on_new_images": self.on_new_images,
            "shots_curve": [
                {"shots": k, "accuracy": s.mean, "ci95": s.ci95} for k, s in self.by_shots.items()
            ],
            "per_class": self.per_class.to_dict(),
            "confusion": self.confusion.to_dict("index"),
        }


def fitting_spec(
    counts: Mapping[str, int], ways: int | None, shots: int | None, queries: int | None
) -> EpisodeSpec:
    """Fill in what is None to suit the smallest class; refuse values that cannot fit."""
    fewest = min(counts.values())
    if shots is None:
        shots = max(1, min(5, fewest // 2 if queries is None else fewest - queries))
    if queries is None:
        queries = max(1, min(15, fewest - shots))
    spec = EpisodeSpec(min(len(counts), 50) if ways is None else ways, shots, queries)
    require(counts, spec.ways, shots + queries, str(spec))
    return spec


def assess(
    folder: str | os.PathLike,
    model: Model = DEFAULT_MODEL,
    *,
    ways: int | None = None,
    shots: int | None = None,
    queries: int | None = None,
    episodes: int = 1000,
    seed: int = 0,
    size: int | None = None,
    device: str = "auto",
) -> Assessment:
    """Score episodes drawn from a folder of class folders.

    By default an episode has every class (up to 50), as classifying would, with up to 5 shots
    and 15 queries of each.
    """
    if episodes < 2 or seed < 0:
        raise UserError(f"Give 2 or more episodes and a seed from 0, not {episodes} and {seed}.")
    files = list_examples(folder)
    fitting_spec({name: len(paths) for name, paths in files.items()}, ways, shots, queries)
    network = open_model(model, size, device)
    images = read_examples(files, network.framing)
    spec = fitting_spec(images.counts_by_name, ways, shots, queries)  # again, less any repeats
    room = int(images.counts.min()) - spec.queries
    curve = sorted({spec.shots, *(k for k in CURVE if k <= room)})
    drawn = sample_episodes(images, replace(spec, shots=curve[-1]), episodes, seed)
    features, chosen = encode(network, images), drawn.with_shots(spec.shots)
    guesses = predict(features, chosen, network.head)
    by_shots = {
        k: accuracy(guesses, chosen)
        if k == spec.shots
        else score(features, drawn.with_shots(k), network.head)
        for k in curve
    }
    n, names = len(images.classes), list(images.classes)
    pairs = n * images.labels[chosen.queries] + chosen.classes.gather(1, guesses.long())
    counts = torch.bincount(pairs.flatten(), minlength=n * n).view(n, n)
    confusion = pd.DataFrame(counts.numpy(), names, names)
    return Assessment(spec, len(images), len(chosen.queries.unique()), by_shots, confusion)
