"""Intervals for what the usual one, over episodes, holds fixed: the seed and the classes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from fslib import UserError
from fslib.scores import Scores


def seed_interval(values: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean of a few training seeds' results."""
    if len(values) < 2:
        return math.nan
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def class_interval(scores: Scores, resamples: int = 1000, seed: int = 0) -> float:
    """Half the width of a 95% interval for the mean, had the test classes been other ones.

    A bootstrap over classes that needs no new episodes. Least squares gives each class a score,
    such that an episode's is nearest to the mean of its classes', and those are resampled.
    """
    if scores.classes.ndim != 2 or (scores.classes < 0).any():
        raise UserError("An interval over classes needs episodes with a fixed number of ways.")
    names, classes = np.unique(scores.classes, return_inverse=True)
    ways = scores.classes.shape[1]
    if len(names) <= ways:
        raise UserError("An interval over classes needs more classes than an episode has.")
    present = np.zeros((len(scores), len(names)))
    np.put_along_axis(present, classes.reshape(-1, ways), 1 / ways, axis=1)
    effects = np.linalg.solve(present.T @ present, present.T @ scores.values)
    means = np.random.default_rng(seed).choice(effects, (resamples, len(names))).mean(1)
    # Few classes: Student's factor, and the bootstrap's own bias of (n - 1) / n in the variance.
    n = len(names)
    return float(stats.t.ppf(0.975, n - 1) * means.std() * math.sqrt(n / (n - 1)))
