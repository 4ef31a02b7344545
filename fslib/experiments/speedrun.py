"""The best 1-shot accuracy for a fixed budget: a ladder on validation classes, then one test."""

import time
from dataclasses import asdict, replace
from typing import Any

from fslib.episodes import sample_episodes
from fslib.evaluation import evaluate, score
from fslib.experiments.baselines import SHOTS, Baselines, pretraining_work
from fslib.experiments.experiment import Experiment, Plan, Sheet
from fslib.experiments.meta_tables import MINI
from fslib.experiments.study import Study
from fslib.models import Network
from fslib.readout import Reader, Readout
from fslib.settings import Profile, Setup
from fslib.training import dense_train

METHOD = "Speedrun"
# Each of the settings' rungs, and what it changes. All but the first two use the dense loss.
RUNGS = {
    "start": "a small Classifier-Baseline",
    "muon": "Muon in place of SGD",
    "dense": "the dense cosine loss",
    "stem": "a cheaper first stage, spent on size and width",
    "growing": "images that grow, for more epochs",
    "full": "a larger network, for the whole budget",
}
CENTRE_IMAGES = 10  # of each base class


def _setups(profile: Profile) -> dict[str, Setup]:
    rungs = {name: getattr(profile.speedrun, name) for name in RUNGS}
    dataset = profile.speedrun.dataset
    return {name: Setup(dataset, r.model, r.recipe, profile.meta) for name, r in rungs.items()}


def _rungs(study: Study) -> dict[str, Baselines]:
    """No base image is held out, and no test class is watched."""
    data, profile = study.dataset(study.profile.speedrun.dataset), study.profile
    job = (data, replace(profile.monitor, curves=False), profile, study.seed, study.device)
    return {name: Baselines(setup, *job) for name, setup in _setups(profile).items()}


def _check(study: Study) -> None:
    chosen, rungs = study.profile.speedrun, _rungs(study)
    for rung in rungs.values():
        rung.check()
    network = rungs["full"].untrained()
    study.profile.tasks.spec(1).check(rungs["full"].data.val.per_class(chosen.images)[0])
    for zoom in chosen.zooms:
        network.at_size(round(zoom * chosen.full.model.size))


class _Climb:
    def __init__(self, study: Study, sheet: Sheet) -> None:
        self.study, self.sheet, self.rungs = study, sheet, _rungs(study)
        self.last, tasks = self.rungs["full"], study.profile.tasks
        self.val = self.last.data.val.per_class(study.profile.speedrun.images)[0]
        self.episodes = sample_episodes(self.val, tasks.spec(1), tasks.episodes)
        self.seconds = sheet.record.notes.setdefault("seconds", {}).setdefault(
            f"seed {study.seed}", {}
        )

    def cell(self, rung: Baselines, setting: str) -> dict[str, Any]:
        return rung.columns | {"method": METHOD, "setting": setting, "shot": 1, "split": "val"}

    def train(self, name: str) -> Network:
        rung = self.rungs[name]
        if name in ("start", "muon"):
            run = rung.classifier()
        else:
            job = (rung.untrained(), rung.data, rung.setup.pretrain)
            run = dense_train(*job, pretrained=False, **rung.options(1))
        self.study.runs[name] = run
        self.seconds[name] = run.history.seconds.cumsum().round(1).tolist()
        for epoch in range(len(run.epochs)):
            self.sheet.add(run.scores("val", epoch), **self.cell(rung, f"run={name}"), epoch=epoch)
        scores = evaluate(run.network, self.val, self.episodes, self.study.profile.precision)
        self.sheet.put(scores, **self.cell(rung, f"rung={name}"))
        return run.network

    def choose(self, reader: Reader) -> Readout:
        """Try one part of the readout after another, and keep its best value if that helps."""
        profile, chosen = self.study.profile, Readout()
        zooms = profile.speedrun.zooms
        candidates: dict[str, Any] = {
            "centre": [True],
            "temperature": profile.temperatures,
            "zooms": [zooms[i:j] for j in range(len(zooms) + 1) for i in range(j)],
            "mirror": [True],
        }
        best = score(reader(self.val, chosen), self.episodes)
        for part, values in candidates.items():
            tried = [replace(chosen, **{part: value}) for value in values]
            found = {each: score(reader(self.val, each), self.episodes) for each in tried}
            winner = max(found, key=lambda each: found[each].mean)
            self.sheet.add(found[winner], **self.cell(self.last, f"rung={part}"))
            if found[winner].mean > best.mean:
                chosen, best = winner, found[winner]
        self.sheet.chose("readout", asdict(chosen))
        return chosen


def _run(study: Study, sheet: Sheet) -> None:
    climb = _Climb(study, sheet)
    last, cell = climb.last, climb.last.columns | {"method": METHOD}
    if not sheet.lacks(**cell, shot=1):
        return
    sheet.stands_for(last.data.name, MINI)
    *_, network = map(climb.train, RUNGS)
    began = time.perf_counter()
    reader = Reader(network, last.data.base.per_class(CENTRE_IMAGES)[0], study.profile.precision)
    features = reader(last.data.test, climb.choose(reader))
    for shots in SHOTS:
        sheet.add(score(features, last.episodes(shots)), **cell, shot=shots)
    climb.seconds["readout"] = [round(time.perf_counter() - began, 1)]
    sheet.save()


def _plan(profile: Profile) -> Plan:
    work = tuple((setup.model, pretraining_work(setup)) for setup in _setups(profile).values())
    settings = ("speedrun", "tasks", "monitor", "temperatures")
    return Plan(settings, (profile.speedrun.dataset,), work)


EXPERIMENT = Experiment(
    "beyond-speedrun", "The best accuracy that a fixed budget buys", _plan, _check, _run
)
