"""A profile put to work: its data and its trained networks, on one device with one seed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from fslib import UserError
from fslib.data import Splits
from fslib.data.catalogue import DATASETS, load_dataset
from fslib.devices import compute_dtype, find_device
from fslib.models import Network, load_network, places
from fslib.profiles import Profile, get_profile
from fslib.storage import cache_folder, locked
from fslib.training import Monitor, Run, metatrain, pretrain


@dataclass(frozen=True)
class Study:
    """Asking for a network trains it, or finds it in the cache.

    Attributes:
        seed: seeds training alone. Evaluation episodes are the same under every seed.
        runs: each run asked for so far, by name.
    """

    profile: Profile
    data: Path | None
    seed: int
    device: torch.device
    runs: dict[str, Run] = field(default_factory=dict, repr=False)
    _loaded: dict[str, Splits] = field(default_factory=dict, repr=False)

    @classmethod
    def open(
        cls,
        profile: str = "demo",
        data: str | os.PathLike | None = None,
        seed: int = 0,
        device: str = "auto",
        overrides: Iterable[str] = (),
        **more: Any,
    ) -> Self:
        """Check every argument, without loading or training anything."""
        chosen, found = get_profile(profile, overrides), find_device(device)
        compute_dtype(found, chosen.precision)
        if type(seed) is not int or not 0 <= seed < 2**32:
            raise UserError(f"The seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
        data = data or os.environ.get("FSLIB_DATA")
        root = Path(str(data)).expanduser().absolute() if data else None
        if root and not root.is_dir():
            raise UserError(
                f"There is no data folder at {root}: correct the path, "
                "or create the folder to have the data downloaded into it."
            )
        return cls(chosen, root, seed, found, **more)

    def dataset(self, name: str) -> Splits:
        if name not in self._loaded:
            self._loaded[name] = load_dataset(name, self.data)
        return self._loaded[name]

    def splits(self, curves: bool = False) -> Splits:
        """The Meta-Baseline's data set, less the held-out base images."""
        held_out = self.profile.curves_held_out if curves else self.profile.held_out
        return self.dataset(self.profile.dataset).hold_out(held_out)

    def classifier_baseline(self, curves: bool = False) -> Run:
        """The pre-training run; with ``curves``, one that has base, val and test accuracy."""
        start = self.profile.model.build(self.seed).to(self.device)
        run = pretrain(
            start, self.splits(curves), self.profile.pretrain, **self._options(1, curves)
        )
        self.runs["Classifier-Baseline"] = run
        return run

    def meta_baseline(self, shots: int, curves: bool = False) -> Run:
        """The meta-training run for this number of shots, from the Classifier-Baseline."""
        start, data = self.classifier_baseline(curves).network, self.splits(curves)
        run = metatrain(start, data, self.profile.meta, **self._options(shots, curves))
        self.runs[f"Meta-Baseline, {shots}-shot"] = run
        return run

    def monitor(self, curves: bool = False) -> Monitor:
        # Where the tables and the curves hold out the same images, one run serves both.
        shared = self.profile.held_out == self.profile.curves_held_out
        return replace(self.profile.monitor, curves=curves or shared)

    def _options(self, shots: int, curves: bool) -> dict[str, Any]:
        return {
            "spec": self.profile.tasks.spec(shots),
            "monitor": self.monitor(curves),
            "seed": self.seed,
            "precision": self.profile.precision,
        }

    def prior(self, name: str) -> Network:
        """A classifier to attend with, named as in :class:`~fslib.profiles.Domain`."""
        profile = self.profile
        if name == "classifier":
            return self.classifier_baseline().network
        if name in DATASETS:
            start = profile.prior_model.build(self.seed).to(self.device)
            options = self._options(1, False)
            options["monitor"] = profile.monitor  # it has no curves to draw
            self.runs["Prior"] = pretrain(
                start, self.dataset(name), profile.prior_recipe, **options
            )
            return self.runs["Prior"].network
        if name == "places365":
            if self.data is None:
                raise UserError("The Places365 prior needs a data folder: name one with --data.")
            with locked(cache_folder()):
                name = str(places.WEIGHTS.fetch(self.data))
        network = places.load_places(Path(name)) if name.endswith(".tar") else load_network(name)
        if network.classifier is None:
            raise UserError(f"{name} has no classifier, so it cannot serve as a prior.")
        return network.to(self.device)
