"""The claims of Chen et al. (2020), under this book's numbers M1 to M17."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fslib.claims.claim import Cell, Claim, Part
from fslib.data.meta_dataset import SOURCES
from fslib.experiments.baselines import CB, MB
from fslib.experiments.meta_tables import MINI, TIERED

ONE_SHOT = (1,)


def _in(id: str, column: str = "", values: Iterable[Any] = ("",), **columns: Any) -> tuple:
    """An experiment's places: one for each value of a column."""
    return tuple((f"meta-{id}", columns | ({column: v} if column else {})) for v in values)


def _claim(id: str, text: str, *args: Any, **more: Any) -> Claim:
    return Claim(id, text, (Part(text, *args, **more),))


def _minus(column: str, first: Any, second: Any, **fixed: Any) -> Callable[[Cell], Any]:
    return lambda c: c(**fixed, **{column: first}) - c(**fixed, **{column: second})


def _gain(cell: Cell, **fixed: Any) -> Any:
    """What meta-learning adds."""
    return cell(method=MB, **fixed) - cell(method=CB, **fixed)


def _sources(names: Iterable[str], **columns: Any) -> tuple:
    return _in("table-9", "dataset", (f"Meta-Dataset/{name}" for name in names), **columns)


def _others(names: Iterable[str]) -> list[str]:
    return [name for name in SOURCES.values() if name not in names]


_BOTH, _RESNETS = (MINI, TIERED), ("ResNet-18", "ResNet-50")
_FROZEN = _in("table-4", "backbone", _RESNETS, batch_norm="")
_TABLES = (*_in("table-1"), *_in("table-2"), *_FROZEN)
_CURVES = (*_in("figure-3", "dataset", _BOTH, run="long"), *_in("figure-4", "backbone", _RESNETS))
_BEST_ALONE = ("ILSVRC", "Textures", "MSCOCO")
_UNLIKE_ILSVRC = ("Omniglot", "Aircraft", "Quick Draw", "Fungi")
_source_part = partial(Part, shots=(None,))

CLAIMS = (
    _claim("M1", "Meta-learning helps at 1 shot", _gain, _TABLES, ONE_SHOT),
    _claim(
        "M2",
        "It helps more at 1 shot than at 5",
        lambda c: (_gain(c), _gain(c, shot=5)),
        _TABLES,
        ONE_SHOT,
    ),
    Claim("M3", "The baselines rival or beat earlier methods", ()),
    _claim("M4", "Meta-learning helps single-class AUC", _gain, _in("table-3", "dataset", _BOTH)),
    Claim(
        "M5",
        "After its peak, novel accuracy falls while base accuracy rises",
        (
            Part("Novel accuracy falls after the peak", _minus("epoch", "peak", "last"), _CURVES),
            Part(
                "Base accuracy rises after the peak",
                _minus("epoch", "last", "peak", split="base"),
                _CURVES,
            ),
        ),
    ),
    Claim(
        "M6",
        "Pre-training helps novel classes, but not base ones",
        (
            Part(
                "Pre-trained beats scratch on novel classes",
                _minus("pretraining", "yes", "no", classes="novel"),
                _in("table-5"),
            ),
            Part(
                "Scratch beats pre-trained on base classes",
                _minus("pretraining", "no", "yes", classes="base", split="base"),
                _in("table-5"),
            ),
        ),
    ),
    Claim(
        "M7",
        "From scratch, the rate's decay costs novel accuracy and buys base accuracy",
        (
            Part(
                "Novel accuracy falls after the decay",
                _minus("epoch", "decay", "last"),
                _in("figure-5"),
            ),
            Part(
                "Base accuracy rises after the decay",
                _minus("epoch", "last", "decay", split="base"),
                _in("figure-5"),
            ),
        ),
    ),
    Claim(
        "M8",
        "Cosine beats Euclidean",
        tuple(
            Part(
                f"Cosine beats Euclidean for the {method}",
                _minus("distance", "cosine", "euclidean", method=method, scale=""),
                _in("table-6"),
                one_network=method == CB,
            )
            for method in (CB, MB)
        ),
    ),
    _claim(
        "M9",
        "Meta-learning gains more when novel classes resemble base ones",
        lambda c: (_gain(c, similarity="high"), _gain(c, similarity="low")),
        _in("table-7", "scale", ("small", "large")),
        ONE_SHOT,
    ),
    _claim(
        "M10",
        "Meta-learning gains more with less base data",
        lambda c: _gain(c, scale="small") - _gain(c, scale="large"),
        _in("table-7", "similarity", ("low", "high")),
        ONE_SHOT,
    ),
    Claim(
        "M11",
        "A classifier beats meta-learning from scratch only with a deep encoder",
        (
            Part(
                "The classifier beats scratch with a deep encoder",
                lambda c: c(method=CB) - c(pretraining="no"),
                _in("figure-1", "backbone", ("ResNet-12", "ResNet-18")),
                ONE_SHOT,
            ),
            Part(
                "Scratch beats the classifier with ConvNet-4",
                lambda c: c(pretraining="no") - c(method=CB),
                _in("figure-1", backbone="ConvNet-4"),
                ONE_SHOT,
            ),
        ),
    ),
    _claim(
        "M12",
        "A learned scale beats none",
        _minus("scale", "", "none", method=MB, distance="cosine"),
        _in("table-6"),
    ),
    _claim(
        "M13",
        "Freezing batch norm helps",
        _minus("batch_norm", "", "training", method=MB),
        _FROZEN,
        ONE_SHOT,
    ),
    Claim(
        "M14",
        "Cosine centroids and the SGD recipe improve on the earlier baseline",
        (
            Part(
                "Cosine centroids beat a fitted head",
                _minus("step", 2, 1),
                _in("table-10"),
                ONE_SHOT,
                one_network=True,
            ),
            Part("The SGD recipe beats Adam's", _minus("step", 7, 6), _in("table-10"), ONE_SHOT),
        ),
    ),
    Claim(
        "M15",
        "Cosine pre-training is no consistent gain",
        (
            Part(
                "Linear pre-training beats cosine somewhere",
                _minus("head", "linear", "cosine"),
                _in("table-11", "dataset", _BOTH),
                somewhere=True,
            ),
        ),
    ),
    Claim(
        "M16",
        "Trained on ILSVRC alone, meta-learning adds nothing",
        (
            _source_part(
                "The classifier is no worse than the Meta-Baseline",
                _minus("method", CB, MB),
                _sources(SOURCES.values(), train="ILSVRC"),
                or_zero=True,
            ),
        ),
    ),
    Claim(
        "M17",
        "More sources help most sources; meta-learning then helps those unlike ILSVRC",
        (
            _source_part(
                "Training on all sources helps",
                _minus("train", "all", "ILSVRC", method=CB),
                _sources(_others(_BEST_ALONE)),
            ),
            _source_part(
                "Training on ILSVRC alone is better",
                _minus("train", "ILSVRC", "all", method=CB),
                _sources(_BEST_ALONE),
            ),
            _source_part("Meta-learning then helps", _gain, _sources(_UNLIKE_ILSVRC, train="all")),
            _source_part(
                "Meta-learning then hurts",
                _minus("method", CB, MB),
                _sources(_others(_UNLIKE_ILSVRC), train="all"),
            ),
        ),
    ),
)
