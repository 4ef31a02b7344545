"""A claim as differences between cells, worked out alike from our records and from a paper."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import Any

import pandas as pd

from fslib.experiments import EXPERIMENTS
from fslib.records import Record, committed, matching, published, settings
from fslib.scores import Scores

Records = Mapping[str, Record]
# Looks up a cell by the paper's names: per-episode scores in a record, a number in the paper.
# Its epoch may be the "last", the "peak" on validation classes, or the rate's first "decay".
Cell = Callable[..., Any]
_Tables = Callable[[str], pd.DataFrame]


def committed_records(profile: str = "laptop") -> dict[str, Record]:
    return {id: record for id in EXPERIMENTS if (record := committed(id, profile))}


@dataclass(frozen=True)
class Effect:
    """One measurement of a difference that its claim says is positive, in points.

    Attributes:
        ci95: half the 95% interval over episodes, which is ``paired`` where they were the same.
        by_seed: the difference under each training seed; ``ours`` is their mean.
        paper: NaN where the paper gives no number.
        data: the data set and encoder that it was really measured on.
    """

    part: "Part"
    table: str
    shot: int | None
    ours: float
    ci95: float
    paired: bool
    by_seed: tuple[float, ...]
    paper: float
    data: str


@dataclass(frozen=True)
class Part:
    """One thing that a claim asserts.

    Attributes:
        difference: given a cell lookup, returns a paired difference; or else two results from
            different episodes, of which the second is to be subtracted from the first.
        places: where to measure it: an experiment, and columns that all its lookups share.
        one_network: no training separates the things compared, so no seed can.
        somewhere: it asserts a positive difference in some place, and not in every one.
        or_zero: it asserts only that the difference is not negative.
        testable: whether a record is one that can test it.
    """

    text: str
    difference: Callable[[Cell], Any]
    places: tuple[tuple[str, Mapping[str, Any]], ...]
    shots: tuple[int | None, ...] = (1, 5)
    one_network: bool = False
    somewhere: bool = False
    or_zero: bool = False
    testable: Callable[[Record], bool] = field(default=lambda _: True)

    def effects(self, records: Records) -> Iterator[Effect]:
        """One for each place and number of shots that the records have."""
        named = cache(lambda table: settings(records[table].as_published))
        quoted = cache(lambda table: settings(published(table)))
        for (table, columns), shot in product(self.places, self.shots):
            if table in records and self.testable(records[table]):
                fixed = {"table": table, **columns} | ({"shot": shot} if shot else {})
                try:
                    yield self._effect(records, named, quoted, fixed)
                except _Absent:
                    continue

    def _effect(
        self, records: Records, named: _Tables, papers: _Tables, fixed: dict[str, Any]
    ) -> Effect:
        used: list[Any] = []
        seeds: list[set[int]] = []

        def ours(table: str, **where: Any) -> Scores:
            if table not in records:
                raise _Absent
            rows = _rows(records[table], named(table), **where)
            used.append(records[table].rows[rows.index[0]])
            seeds.append(set(rows.seed))
            return records[table].scores_of(rows)

        def theirs(table: str, split: str = "", **where: Any) -> float:
            values = matching(papers(table), **where).value
            return values.item() if len(values) else math.nan

        def measure(**seed: Any) -> Any:
            return self.difference(partial(ours, **fixed, **seed))

        measure()  # to learn which seeds all of its cells have
        found = [measure(seed=seed) for seed in sorted(set.intersection(*seeds))]
        if not found:
            raise _Absent
        paired = not isinstance(found[0], tuple)
        sides = [found] if paired else list(zip(*found, strict=True))
        ci95 = math.hypot(*(Scores.average(side).ci95 for side in sides))
        by_seed = tuple(f.mean if paired else f[0].mean - f[1].mean for f in found)
        quoted = self.difference(partial(theirs, **fixed))
        paper = quoted if paired else quoted[0] - quoted[1]
        mean, data = sum(by_seed) / len(by_seed), "{dataset}, {backbone}".format(**used[0])
        return Effect(
            self, fixed["table"], fixed.get("shot"), mean, ci95, paired, by_seed, paper, data
        )


@dataclass(frozen=True)
class Claim:
    """A claim holds if all its ``parts`` do. One with none cannot be tested by any record."""

    id: str
    text: str
    parts: tuple[Part, ...]

    def effects(self, records: Records) -> list[Effect]:
        return [effect for part in self.parts for effect in part.effects(records)]


class _Absent(Exception):
    """The records lack a cell."""


def _rows(
    record: Record, table: pd.DataFrame, split: str = "test", epoch: str = "", **where: Any
) -> pd.DataFrame:
    rows = matching(table, **where)
    if epoch == "peak":
        val = rows[rows.split == "val"].groupby("epoch").value.mean()
        rows = rows[rows.epoch == val.idxmax()] if len(val) else rows[:0]
    elif epoch == "last":
        rows = rows[rows.epoch == rows.epoch.max()]
    elif epoch == "decay":
        rows = rows[rows.epoch.isin(record.about["recipes"]["from_scratch"]["milestones"][:1])]
    if (rows := rows[rows.split == split]).empty:
        raise _Absent
    return rows
