"""The four scales at which everything runs. They differ in numbers, never in code path."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from fslib import UserError
from fslib.episodes import EpisodeSpec
from fslib.models import Architecture
from fslib.training import Monitor, Recipe


@dataclass(frozen=True)
class Tasks:
    """The episodes behind a table: each has ``ways`` classes with ``queries`` queries a class."""

    episodes: int
    queries: int
    ways: int = 5

    def __post_init__(self) -> None:
        self.spec(1)
        if self.episodes < 2:
            raise UserError(f"An interval needs 2 or more episodes, not {self.episodes}.")

    def spec(self, shots: int) -> EpisodeSpec:
        return EpisodeSpec(self.ways, shots, self.queries)


@dataclass(frozen=True)
class Domain:
    """The setting of one table of the spatial-attention paper.

    Attributes:
        prior: "classifier" (the profile's Classifier-Baseline), a data set to train a prior on,
            "places365", a timm name or a checkpoint's path.
        size: the side of the images that the prior is given.
    """

    dataset: str
    prior: str
    size: int


@dataclass(frozen=True)
class Profile:
    """Every setting of every experiment; the reference page "Profiles" explains each."""

    name: str
    dataset: str
    model: Architecture
    pretrain: Recipe
    meta: Recipe
    tasks: Tasks
    monitor: Monitor
    held_out: int  # images of each base class that the tables' networks never train on
    curves_held_out: int  # the same for the networks behind the curves
    birds: Domain
    attention_tasks: Tasks
    prior_model: Architecture
    prior_recipe: Recipe
    photo_prior: str
    temperatures: tuple[float, ...] = (0.5, 1.0, 2.6, 5.0, 10.0, 30.0, 100.0)
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.held_out < 0 or self.curves_held_out < 1:
            raise UserError("held_out must be 0 or more, and curves_held_out 1 or more.")
        if not self.temperatures or min(self.temperatures) <= 0:
            raise UserError(f"temperatures must be positive numbers, not {self.temperatures}.")


def _quick(epochs: int, batch: int, **changes: Any) -> Recipe:
    """Pre-training for a short budget: one cycle in place of the paper's long plateau."""
    recipe = Recipe(epochs, batch, 0.1, optimizer="nesterov", schedule="one-cycle", select="last")
    return replace(recipe, **changes)


PAPER = Profile(
    name="paper",
    dataset="mini-imagenet",
    model=Architecture("resnet12", size=80),
    pretrain=Recipe(100, 128, 0.1, milestones=(90,), min_area=0.08, flip=True, select="last"),
    meta=Recipe(20, 4, 0.001, steps=200),
    tasks=Tasks(8000, queries=15),
    monitor=Monitor(800, images=600),
    held_out=0,
    curves_held_out=60,
    birds=Domain("cub", "places365", 224),
    attention_tasks=Tasks(5000, queries=30),
    prior_model=Architecture(size=32, width=32, pools=3),
    prior_recipe=_quick(10, 128, min_area=0.5, flip=True),
    photo_prior="resnet18.tv_in1k",
)
LAPTOP = replace(
    PAPER,
    name="laptop",
    model=Architecture(size=40, width=32),
    pretrain=_quick(16, 128, min_area=0.25, flip=True),
    meta=Recipe(8, 4, 0.001, steps=100),
    monitor=Monitor(800, images=100),
    held_out=60,
    birds=Domain("cub-subset", "classifier", 48),
)
DEMO = Profile(
    name="demo",
    dataset="letters",
    model=Architecture(size=32, width=16, pools=3),
    pretrain=_quick(6, 64),
    meta=Recipe(5, 4, 0.01, steps=30),
    tasks=Tasks(2000, queries=15),
    monitor=Monitor(400, images=30),
    held_out=20,
    curves_held_out=20,
    birds=Domain("letters", "smooth-letters", 32),
    attention_tasks=Tasks(2000, queries=30),
    prior_model=Architecture(size=32, width=16, pools=2),
    prior_recipe=_quick(4, 64),
    photo_prior="smooth-letters",
)
SMOKE = Profile(
    name="smoke",
    dataset="tiny-letters",
    model=Architecture(size=16, width=4, pools=2),
    pretrain=_quick(2, 32, min_area=0.7),
    meta=Recipe(2, 2, 0.01, steps=2),
    tasks=Tasks(40, queries=3),
    monitor=Monitor(20, images=10),
    held_out=8,
    curves_held_out=8,
    birds=Domain("tiny-letters", "tiny-smooth-letters", 16),
    attention_tasks=Tasks(40, queries=4),
    prior_model=Architecture(size=16, width=4, pools=2),
    prior_recipe=_quick(1, 32),
    photo_prior="tiny-smooth-letters",
    temperatures=(1.0, 10.0),
)
PROFILES = {profile.name: profile for profile in (SMOKE, DEMO, LAPTOP, PAPER)}


def get_profile(name: str, overrides: Iterable[str] = ()) -> Profile:
    """The named profile, changed by assignments such as ``pretrain.epochs=30``."""
    if name not in PROFILES:
        raise UserError(f"There is no profile {name!r}: choose from {', '.join(PROFILES)}.")
    profile = PROFILES[name]
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"A setting is written KEY=VALUE, as in pretrain.lr=0.05, not {key!r}.")
        profile = _assign(profile, key.strip().split("."), text.strip(), override)
    return profile


def _assign(owner: Any, path: list[str], text: str, override: str) -> Any:
    known = {field.name: field.type for field in fields(owner)} if is_dataclass(owner) else {}
    if isinstance(owner, Profile):
        del known["name"]
    if not path or path[0] not in known:
        choices = f"choose from {', '.join(known)}" if known else "it has no parts"
        raise UserError(f"Cannot set {override}, as that is not a setting: {choices}.")
    current = getattr(owner, path[0])
    if is_dataclass(current) or path[1:]:
        return replace(owner, **{path[0]: _assign(current, path[1:], text, override)})  # type: ignore[type-var]
    try:
        value = _parse(text, known[path[0]])
    except (ValueError, SyntaxError, TypeError, KeyError) as error:
        raise UserError(f"Cannot set {override}: it needs a value like {current!r}.") from error
    return replace(owner, **{path[0]: value})  # type: ignore[type-var]


def _parse(text: str, kind: Any) -> Any:
    if kind is bool:
        return {"true": True, "false": False}[text.lower()]
    if kind == float | None:
        return ast.literal_eval(text) and float(text)
    if getattr(kind, "__origin__", None) is tuple:
        return tuple(kind.__args__[0](item) for item in text.strip("()[]").split(",") if item)
    return kind(text)
