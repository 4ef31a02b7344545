"""The four scales at which everything runs. They differ in numbers, never in code path."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from fslib import UserError
from fslib.data.catalogue import source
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
        ks: the numbers of base images a class to try, besides none and all.
    """

    dataset: str
    prior: str
    size: int
    ks: tuple[int, ...]

    def __post_init__(self) -> None:
        source(self.dataset)
        if min(self.ks, default=1) < 1:
            raise UserError(f"ks must be 1 or more, not {self.ks}; none and all are always tried.")


@dataclass(frozen=True)
class BaseTraining:
    """Dense training on k images a class. Validation picks among ``rates``, and the epoch.

    Attributes:
        passes: an epoch is cut short after this many passes over a small base set.
    """

    recipe: Recipe
    rates: tuple[float, ...]
    passes: int

    def __post_init__(self) -> None:
        if min(self.rates, default=0) <= 0 or self.passes < 1:
            raise UserError("Base training needs positive rates, and 1 or more passes.")

    def recipes(self, images: int) -> list[Recipe]:
        """One for each rate, for a base set of this many images."""
        steps = min(self.recipe.steps, self.passes * max(1, images // self.recipe.batch))
        return [replace(self.recipe, lr=rate, steps=steps) for rate in self.rates]


@dataclass(frozen=True)
class Adaptation:
    """Per-task adaptation. Validation picks among ``rates`` and ``steps``, or no steps at all.

    Attributes:
        episodes: how many of the table's test episodes are adapted to.
        search: how many validation episodes the choice is made on.
    """

    rates: tuple[float, ...]
    steps: tuple[int, ...]
    episodes: int
    search: int

    def __post_init__(self) -> None:
        if min(self.rates, default=0) <= 0 or min(self.steps, default=0) < 1:
            raise UserError("Adaptation needs positive rates, and steps of 1 or more.")
        if min(self.episodes, self.search) < 2:
            raise UserError("Adaptation needs 2 or more episodes, for its search too.")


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
    modified_mini: Domain
    mini: Domain
    finetune: BaseTraining
    scratch: BaseTraining
    adaptation: Adaptation
    located: str  # a data set with masks or boxes, to see where attention falls
    attention_tasks: Tasks
    prior_model: Architecture
    prior_recipe: Recipe
    photo_prior: str
    temperatures: tuple[float, ...] = (0.5, 1.0, 2.6, 5.0, 10.0, 30.0, 100.0)
    precision: str = "auto"

    def __post_init__(self) -> None:
        source(self.dataset), source(self.located)
        if self.held_out < 0 or self.curves_held_out < 1:
            raise UserError("held_out must be 0 or more, and curves_held_out 1 or more.")
        if not self.temperatures or min(self.temperatures) <= 0:
            raise UserError(f"temperatures must be positive numbers, not {self.temperatures}.")


def _quick(epochs: int, batch: int, **changes: Any) -> Recipe:
    """Pre-training for a short budget: one cycle in place of the paper's long plateau."""
    recipe = Recipe(epochs, batch, 0.1, optimizer="nesterov", schedule="one-cycle", select="last")
    return replace(recipe, **changes)


def _finetune(epochs: int, steps: int, batch: int, flip: bool) -> Recipe:
    return Recipe(epochs, batch, 0.0, steps, optimizer="nesterov", flip=flip, freeze_bn=True)


def _scratch(epochs: int, steps: int, batch: int, **changes: Any) -> Recipe:
    return _quick(epochs, batch, steps=steps, lr=0.0, select="best", **changes)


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
    birds=Domain("cub", "places365", 224, ks=(1, 5)),
    modified_mini=Domain("modified-mini-imagenet-224", "places365", 224, ks=(20, 50)),
    mini=Domain("mini-imagenet-224", "places365", 224, ks=(20, 50)),
    finetune=BaseTraining(_finetune(20, 100, 200, flip=True), (1e-4, 1e-3, 1e-2), passes=10),
    scratch=BaseTraining(_scratch(30, 400, 200, min_area=0.25, flip=True), (0.03, 0.1), passes=20),
    adaptation=Adaptation((1e-6, 1e-5, 1e-4), (5, 10, 20, 40, 60), episodes=5000, search=500),
    located="cub-uncropped",
    temperatures=(0.5, 1.0, 2.0, 2.4, 2.6, 3.0, 5.0, 10.0, 30.0, 100.0),
    attention_tasks=Tasks(5000, queries=30),
    prior_model=Architecture(size=32, width=24, pools=3),
    prior_recipe=_quick(8, 128, min_area=0.5, flip=True),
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
    temperatures=Profile.temperatures,
    birds=Domain("cub-subset", "classifier", 48, ks=(1, 5)),
    modified_mini=Domain("modified-mini-imagenet", "cifar100-prior", 32, ks=(20, 50)),
    mini=Domain("mini-imagenet", "cifar100-prior", 32, ks=(20, 50)),
    finetune=BaseTraining(_finetune(4, 50, 200, flip=True), (0.01, 0.1), passes=5),
    scratch=BaseTraining(_scratch(5, 150, 200, min_area=0.5, flip=True), (0.1,), passes=5),
    adaptation=Adaptation((5e-5, 3e-4), (3, 10), episodes=300, search=50),
)
DEMO = Profile(
    name="demo",
    dataset="letters",
    model=Architecture(size=32, width=16, pools=3),
    pretrain=_quick(4, 64, steps=75),  # stopped early, to leave room for meta-learning
    meta=Recipe(5, 4, 0.01, steps=25, schedule="one-cycle"),
    tasks=Tasks(2000, queries=15),
    monitor=Monitor(400, images=30),
    held_out=20,
    curves_held_out=20,
    birds=Domain("letters", "smooth-letters", 32, ks=(1, 5)),
    modified_mini=Domain("letters", "smooth-letters", 32, ks=(20, 50)),
    mini=Domain("letters", "smooth-letters", 32, ks=(20, 50)),
    finetune=BaseTraining(_finetune(2, 30, 64, flip=False), (0.01, 0.1), passes=5),
    scratch=BaseTraining(_scratch(2, 120, 64), (0.1,), passes=10),
    adaptation=Adaptation((3e-4, 3e-3), (5,), episodes=40, search=12),
    located="letters",
    attention_tasks=Tasks(2000, queries=30),
    prior_model=Architecture(size=32, width=16, pools=3),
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
    birds=Domain("tiny-letters", "tiny-smooth-letters", 16, ks=(1, 5)),
    modified_mini=Domain("tiny-letters", "tiny-smooth-letters", 16, ks=(20, 50)),
    mini=Domain("tiny-letters", "tiny-smooth-letters", 16, ks=(20, 50)),
    finetune=BaseTraining(_finetune(1, 2, 16, flip=False), (0.01, 0.1), passes=1),
    scratch=BaseTraining(_scratch(1, 2, 16), (0.1,), passes=1),
    adaptation=Adaptation((1e-2,), (1,), episodes=3, search=2),
    located="tiny-letters",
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
