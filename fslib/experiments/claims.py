"""The papers' claims as differences between cells, worked out alike for our records and theirs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fslib.experiments.priors import PRIOR, RANDOM
from fslib.records import Record, published, select

CUB, MINI, ORIGINAL = "attention-table-1", "attention-table-2", "attention-table-4"
DATA = {CUB: "CUB", MINI: "modified mini"}

# Looks up a cell of a table, as per-episode scores for a record or as a number for the paper.
Cell = Callable[..., Any]


@dataclass(frozen=True)
class Effect:
    """A difference in accuracy points that its claim says is positive."""

    ours: float
    ci95: float
    paper: float
    paired: bool


@dataclass(frozen=True)
class Claim:
    """``difference`` takes a cell lookup. It returns a paired difference, or else two results
    from different episodes, of which the second is to be subtracted from the first."""

    id: str
    text: str
    difference: Callable[[Cell], Any]
    tables: tuple[str, ...] = (CUB, MINI)
    shots: tuple[int, ...] = (1, 5)
    needs_places: bool = False  # with any other prior, the difference does not test the claim

    def effect(self, records: Mapping[str, Record], table: str, shot: int) -> Effect:
        def ours(table: str = table, shot: int = shot, **cell: Any) -> Any:
            return records[table].scores(split="test", shot=shot, **_where(**cell))

        def theirs(table: str = table, shot: int = shot, **cell: Any) -> float:
            return select(published(table), shot=shot, **_where(**cell)).value.item()

        found, quoted = self.difference(ours), self.difference(theirs)
        if not isinstance(found, tuple):
            return Effect(found.mean, found.ci95, quoted, paired=True)
        one, other = found
        ci95 = math.hypot(one.ci95, other.ci95)
        return Effect(one.mean - other.mean, ci95, quoted[0] - quoted[1], paired=False)


def _where(
    k: int | str = 0, attention: str = "no", adaptation: str = "no", method: str = PRIOR
) -> dict[str, Any]:
    return {"method": method, "k": k, "attention": attention, "adaptation": adaptation}


def _gain(cell: Cell, step: str, **fixed: Any) -> Any:
    """What turning "attention" or "adaptation" on adds."""
    return cell(**fixed, **{step: "yes"}) - cell(**fixed)


def _base(cell: Cell, k: int | str = "all", **fixed: Any) -> Any:
    """What base training on k images a class adds."""
    return cell(k=k, **fixed) - cell(**fixed)


ATTENTION_CLAIMS = (
    Claim("A1", "Attention helps at k=0", partial(_gain, step="attention")),
    Claim(
        "A2",
        "Attention helps more at k=0 than at k=all",
        lambda c: _gain(c, "attention") - _gain(c, "attention", k="all"),
    ),
    Claim("A3", "Base training with k=all beats k=0", _base),
    Claim(
        "A4",
        "That gain is larger on CUB than on mini",
        lambda c: (_base(c), _base(c, table=MINI)),
        (CUB,),
    ),
    Claim("A5", "k=1 beats k=0", partial(_base, k=1), (CUB,)),
    Claim("A5", "k=5 beats k=0", partial(_base, k=5), (CUB,)),
    Claim("A5", "k=20 beats k=0", partial(_base, k=20), (MINI,)),
    Claim(
        "A6",
        "The first 50 images gain more than all the rest",
        lambda c: _base(c, 50) - (c(k="all") - c(k=50)),
        (MINI,),
    ),
    Claim("A7", "Adaptation helps at k=0", partial(_gain, step="adaptation")),
    Claim(
        "A8",
        "Adaptation helps more at k=0 than at k=all",
        lambda c: _gain(c, "adaptation") - _gain(c, "adaptation", k="all"),
    ),
    Claim("A9", "Attention adds to adaptation", partial(_gain, step="attention", adaptation="yes")),
    Claim("A9", "Adaptation adds to attention", partial(_gain, step="adaptation", attention="yes")),
    Claim(
        "A10",
        "The prior beats random weights at k=all",
        lambda c: c(k="all") - c(k="all", method=RANDOM),
    ),
    Claim(
        "A10",
        "The prior at k=0 beats random weights at k=all",
        lambda c: c() - c(k="all", method=RANDOM),
        (MINI,),
    ),
    Claim(
        "A11",
        "Original mini scores above modified mini at k=0",
        lambda c: (c(table=ORIGINAL), c()),
        (MINI,),
        needs_places=True,
    ),
    Claim(
        "A12",
        "Attention helps more at 1 shot than at 5",
        lambda c: _gain(c, "attention") - _gain(c, "attention", shot=5),
        shots=(1,),
    ),
)
