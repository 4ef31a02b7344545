"""Per-episode scores, their interval, and paired differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fslib import UserError


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """One score for each episode, in percent. ``a - b`` is the paired difference.

    Attributes:
        values: (episodes,).
        tasks: the episodes' ``series``.
        classes: (episodes, ways), the classes that each episode drew.
    """

    values: np.ndarray
    tasks: str = ""
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return float(self.values.mean(dtype=np.float64))

    @property
    def ci95(self) -> float:
        """Half the width of the mean's 95% interval over episodes: 1.96 standard errors."""
        if len(self) < 2:
            return math.nan
        return 1.96 * float(self.values.std(ddof=1, dtype=np.float64)) / math.sqrt(len(self))

    @staticmethod
    def average(runs: Sequence["Scores"]) -> "Scores":
        """Episode by episode, over several runs on the same episodes."""
        return replace(runs[0], values=np.mean([run.values for run in runs], axis=0))

    def __sub__(self, other: "Scores") -> "Scores":
        """Episode by episode, over as many as both have."""
        both = slice(min(len(self), len(other)))
        same_classes = np.array_equal(self.classes[both], other.classes[both])
        if not self.tasks or self.tasks != other.tasks or not same_classes:
            raise UserError("These scores come from different episodes, so they cannot be paired.")
        return Scores(self.values[both] - other.values[both], self.tasks, self.classes[both])

    def __format__(self, sign: str) -> str:
        """``f"{gain:+}"`` shows the sign."""
        return f"{self.mean:{sign}.2f} ± {self.ci95:.2f}"

    def __repr__(self) -> str:
        return format(self)
