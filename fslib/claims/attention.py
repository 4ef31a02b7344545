"""The claims of Lifchitz et al. (2020), under this book's numbers A1 to A12."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fslib.claims.claim import Cell, Claim, Part
from fslib.experiments.priors import PLACES, PRIOR, RANDOM

CUB, MINI, ORIGINAL = "attention-table-1", "attention-table-2", "attention-table-4"
_PLAIN = {"method": PRIOR, "k": 0, "attention": "no", "adaptation": "no"}


def _part(
    text: str, difference: Callable[[Cell], Any], tables: tuple[str, ...] = (CUB, MINI), **more: Any
) -> Part:
    return Part(text, difference, tuple((table, _PLAIN) for table in tables), **more)


def _claim(id: str, text: str, *args: Any, **more: Any) -> Claim:
    return Claim(id, text, (_part(text, *args, **more),))


def _gain(cell: Cell, step: str, **fixed: Any) -> Any:
    """What turning "attention" or "adaptation" on adds."""
    return cell(**fixed, **{step: "yes"}) - cell(**fixed)


def _base(cell: Cell, k: int | str = "all", **fixed: Any) -> Any:
    """What base training on k images a class adds."""
    return cell(k=k, **fixed) - cell(**fixed)


CLAIMS = (
    _claim("A1", "Attention helps at k=0", partial(_gain, step="attention"), one_network=True),
    _claim(
        "A2",
        "Attention helps more at k=0 than at k=all",
        lambda c: _gain(c, "attention") - _gain(c, "attention", k="all"),
    ),
    _claim("A3", "Base training with k=all beats k=0", _base),
    _claim(
        "A4",
        "Base training gains more on CUB than on mini",
        lambda c: (_base(c), _base(c, table=MINI)),
        (CUB,),
    ),
    Claim(
        "A5",
        "Even a few base images help",
        (
            _part("k=1 beats k=0", partial(_base, k=1), (CUB,)),
            _part("k=5 beats k=0", partial(_base, k=5), (CUB,)),
            _part("k=20 beats k=0", partial(_base, k=20), (MINI,)),
        ),
    ),
    _claim(
        "A6",
        "The first 50 images gain more than all the rest",
        lambda c: _base(c, 50) - (c(k="all") - c(k=50)),
        (MINI,),
    ),
    _claim("A7", "Adaptation helps at k=0", partial(_gain, step="adaptation"), one_network=True),
    _claim(
        "A8",
        "Adaptation helps more at k=0 than at k=all",
        lambda c: _gain(c, "adaptation") - _gain(c, "adaptation", k="all"),
    ),
    Claim(
        "A9",
        "Attention and adaptation add to each other",
        tuple(
            _part(
                f"{step.title()} adds to {other}",
                partial(_gain, step=step, **{other: "yes"}),  # type: ignore[arg-type]
                one_network=True,
            )
            for step, other in (("attention", "adaptation"), ("adaptation", "attention"))
        ),
    ),
    Claim(
        "A10",
        "A prior beats random weights",
        (
            _part(
                "The prior beats random weights at k=all",
                lambda c: c(k="all") - c(k="all", method=RANDOM),
            ),
            _part(
                "The prior at k=0 beats random weights at k=all",
                lambda c: c() - c(k="all", method=RANDOM),
                (MINI,),
            ),
        ),
    ),
    _claim(
        "A11",
        "Classes that Places365 shares inflate mini's score",
        lambda c: (c(table=ORIGINAL), c()),
        (MINI,),
        one_network=True,
        testable=lambda record: record.notes.get("prior") == PLACES,
    ),
    _claim(
        "A12",
        "Attention helps more at 1 shot than at 5",
        lambda c: _gain(c, "attention") - _gain(c, "attention", shot=5),
        shots=(1,),
        one_network=True,
    ),
)
