"""Table 10 of the Meta-Baseline paper: from an earlier baseline to its own, a change at a time."""

from dataclasses import replace
from functools import partial

from fslib.data.variants import shrunk
from fslib.experiments.baselines import Baselines, pretraining_work
from fslib.experiments.experiment import Experiment, Plan, Sheet
from fslib.experiments.meta_tables import MINI, plan
from fslib.experiments.study import Study
from fslib.models.heads import fitted_head
from fslib.settings import Profile, Setup

METHOD = "Baseline to Classifier-Baseline"
# The paper's names for steps 1 to 7. They keep its numbers at every profile.
CHANGES = (
    "reimplemented",
    "cosine-nearest-centroid",
    "epoch-300-to-50",
    "no-color-jitter",
    "84px-upsampled-to-224px",
    "resnet-12",
    "adam-to-sgd",
)
LOW_RESOLUTION_FROM = 5


def _setups(profile: Profile) -> list[Setup]:
    ladder = profile.ladder
    first = Setup(ladder.dataset, ladder.first_model, ladder.adam, profile.meta)
    shorter = replace(first, pretrain=replace(ladder.adam, epochs=ladder.fewer_epochs))
    plain = replace(shorter, pretrain=replace(shorter.pretrain, jitter=0.0))
    other = replace(plain, model=ladder.last_model)
    return [first, first, shorter, plain, plain, other, replace(other, pretrain=ladder.sgd)]


def _plan(profile: Profile) -> Plan:
    return plan(["ladder"], *((setup, pretraining_work(setup)) for setup in _setups(profile)[1:]))


def _rungs(study: Study) -> list[Baselines]:
    low = partial(shrunk, size=study.profile.ladder.low_resolution)
    rungs = (
        study.baselines(setup, variant=low if step >= LOW_RESOLUTION_FROM else None)
        for step, setup in enumerate(_setups(study.profile), 1)
    )
    return [replace(rung, monitor=study.profile.monitor, runs={}) for rung in rungs]


def _check(study: Study) -> None:
    for rung in _rungs(study):
        rung.check(shots=1)


def _table_10(study: Study, sheet: Sheet) -> None:
    rungs = _rungs(study)
    sheet.stands_for(rungs[0].data.name, MINI)
    # Shrinking keeps the images and their order, so every step faces the same episodes.
    series = rungs[0].episodes(1).series
    for step, (rung, change) in enumerate(zip(rungs, CHANGES, strict=True), 1):
        cell = rung.columns | {
            "method": METHOD,
            "setting": f"step={step};change={change}",
            "shot": 1,
        }
        if sheet.lacks(**cell):
            run = study.runs[f"step {max(step, 2)}"] = rung.classifier()
            scores = rung.test(run, 1, fitted_head if step == 1 else None)
            sheet.put(replace(scores, tasks=series), **cell)


EXPERIMENT = Experiment(
    "meta-table-10",
    "From a fitted head to the Classifier-Baseline",
    _plan,
    _check,
    _table_10,
)
