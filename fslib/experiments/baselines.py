"""The two baselines and their variations, for one data set, encoder and pair of recipes."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch

from fslib import UserError
from fslib.data import ImageSet, Splits
from fslib.data.catalogue import source
from fslib.episodes import Episodes, sample_episodes
from fslib.evaluation import Head, evaluate
from fslib.models import Network
from fslib.scores import Scores
from fslib.settings import Profile, Setup
from fslib.training import Monitor, Recipe, Run, metatrain, pretrain

SHOTS = (1, 5)
CB, MB = "Classifier-Baseline", "Meta-Baseline"
PROTOCOL = ("tasks", "monitor", "held_out", "curves_held_out")  # read for any set-up
PRETRAINING = ("dataset", "model", "pretrain", *PROTOCOL)  # read for Table 1's classifier


@dataclass(frozen=True)
class Baselines:
    """Asking for a run trains it, or finds it in the cache.

    The cache is keyed by the very images and classes trained on. So experiments share a network
    whenever they ask for the same one, and never across different splits.

    Attributes:
        runs: each run asked for so far, by name.
    """

    setup: Setup
    data: Splits
    monitor: Monitor
    profile: Profile
    seed: int
    device: torch.device
    runs: dict[str, Run] = field(default_factory=dict, repr=False)

    @property
    def columns(self) -> dict[str, Any]:
        """What a record says of every cell that these networks fill."""
        ways = self.profile.tasks.ways
        return {"dataset": self.data.name, "backbone": str(self.setup.model), "way": ways}

    def check(self, shots: int = max(SHOTS)) -> None:
        """Refuse now if the encoder cannot run, or any episode to come cannot be drawn."""
        if 1 in (self.setup.pretrain.batch, self.setup.pretrain.chunk):
            raise UserError("Batch norm needs 2 or more images in a pre-training batch or chunk.")
        self.setup.model.build().check_sizes(self.setup.pretrain.sizes + self.setup.meta.sizes)
        for images in (self.data.base, self.data.test, *self.monitor.splits(self.data).values()):
            self.profile.tasks.spec(shots).check(images)

    def untrained(self) -> Network:
        return self.setup.model.build(self.seed).to(self.device)

    def classifier(self, head: str = "linear") -> Run:
        """The Classifier-Baseline, pre-trained through a "linear" or a "cosine" head."""
        job = (self.untrained(), self.data, self.setup.pretrain)
        run = pretrain(*job, classifier=head, **self.options(1))
        return self.noted(run, CB, "" if head == "linear" else f"{head} head")

    def meta(
        self, shots: int, metric: str = "cosine", recipe: Recipe | None = None, name: str = ""
    ) -> Run:
        """The Meta-Baseline for this number of shots. ``name`` tells a run of another recipe."""
        job = (self.classifier().network, self.data, recipe or self.setup.meta)
        run = metatrain(*job, metric=metric, **self.options(shots))
        return self.noted(run, MB, f"{shots}-shot", "" if metric == "cosine" else metric, name)

    def from_scratch(self, shots: int) -> Run:
        """Meta-learning from random weights."""
        job = (self.untrained(), self.data, self.profile.from_scratch)
        run = metatrain(*job, **self.options(shots))
        return self.noted(run, MB, f"{shots}-shot", "from scratch")

    def run(self, method: str, shots: int) -> Run:
        return self.classifier() if method == CB else self.meta(shots)

    def test(
        self, run: Run, shots: int, head: Head | None = None, images: ImageSet | None = None
    ) -> Scores:
        """A run's accuracy on the tables' episodes: of the test classes, or else of ``images``."""
        images = self.data.test if images is None else images
        episodes = self.episodes(shots, images)
        return evaluate(run.network, images, episodes, self.profile.precision, head)

    def episodes(self, shots: int, images: ImageSet | None = None) -> Episodes:
        """The tables' episodes: of the test classes, or else of ``images``."""
        images, tasks = self.data.test if images is None else images, self.profile.tasks
        return sample_episodes(images, tasks.spec(shots), tasks.episodes)

    def options(self, shots: int) -> dict[str, Any]:
        """The keyword arguments of a training stage."""
        return {
            "spec": self.profile.tasks.spec(shots),
            "monitor": self.monitor,
            "seed": self.seed,
            "precision": self.profile.precision,
        }

    def noted(self, run: Run, *words: str) -> Run:
        if self.setup != self.profile.headline:
            words = (*words, self.data.name, str(self.setup.model))
        self.runs[", ".join(filter(None, words))] = run
        return run


def pretraining_work(setup: Setup) -> float:
    """About how many images its pre-training sees, a smaller one counting by its area."""
    recipe, own = setup.pretrain, setup.model.size
    area = fmean((size / own) ** 2 for size in recipe.sizes or [own])
    return area * recipe.epochs * (recipe.steps * recipe.batch or source(setup.dataset).base_images)


def meta_work(profile: Profile, recipe: Recipe, shots: tuple[int, ...] = SHOTS) -> float:
    """The same for a meta-training run at each number of shots."""
    each = sum(len(profile.tasks.spec(k).labels) for k in shots)
    return recipe.epochs * recipe.steps * recipe.batch * each


def work(profile: Profile, setup: Setup, shots: tuple[int, ...] = SHOTS) -> float:
    """The same for both stages."""
    return pretraining_work(setup) + meta_work(profile, setup.meta, shots)
