"""The Meta-Baseline paper's curves: accuracy on each split, after every epoch.

Test classes are among the splits, as in the paper. They are plotted and choose nothing.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from fslib.experiments.baselines import CB, MB, SHOTS, Baselines, meta_work, pretraining_work, work
from fslib.experiments.experiment import Experiment, Plan, Sheet, refuse_repeats
from fslib.experiments.meta_tables import (
    HEADLINE,
    IMAGENET,
    MINI,
    TIERED,
    ablation_and_tiered,
    checking,
    large_setups,
    plan,
)
from fslib.experiments.study import Study
from fslib.settings import Profile
from fslib.training import Run

LONG = "run=long"


def _trace(sheet: Sheet, networks: Baselines, train: Callable[[], Run], **cell: Any) -> None:
    cell = networks.columns | cell
    if sheet.lacks(**cell, epoch=0):
        run = train()
        for epoch, split in product(range(len(run.epochs)), ("base", "val", "test")):
            if split in run.epochs[epoch]["scores"]:
                sheet.add(run.scores(split, epoch), **cell, split=split, epoch=epoch)
        sheet.save()


def _plan_3(p: Profile) -> Plan:
    long = meta_work(p, p.long_meta, p.long_shots)
    return plan(
        (*HEADLINE, "ablation", "tiered", "long_meta", "long_shots"),
        (p.headline, work(p, p.headline)),
        *((setup, pretraining_work(setup) + long) for setup in (p.ablation, p.tiered)),
    )


def _check_3(study: Study) -> None:
    long = ablation_and_tiered(study, True)
    refuse_repeats([networks.data.name for networks in long])
    for networks, shots in product(long, study.profile.long_shots):
        networks.check(shots)
    study.baselines(curves=True).check()


def _figure_3(study: Study, sheet: Sheet) -> None:
    """Both stages of Table 1's networks; then a long second stage, on each of two data sets."""
    headline, profile = study.baselines(curves=True), study.profile
    for method, shots in ((CB, 1), *product([MB], SHOTS)):
        _trace(sheet, headline, partial(headline.run, method, shots), method=method, shot=shots)
    for networks, dataset in zip(ablation_and_tiered(study, True), (MINI, TIERED), strict=True):
        sheet.stands_for(networks.data.name, dataset)
        for shots in profile.long_shots:
            train = partial(networks.meta, shots, recipe=profile.long_meta, name="long")
            _trace(sheet, networks, train, method=MB, setting=LONG, shot=shots)


def _of_figure_4(study: Study) -> list[Baselines]:
    return [study.baselines(setup, curves=True) for setup in large_setups(study.profile)]


def _figure_4(study: Study, sheet: Sheet) -> None:
    for networks, shots in product(_of_figure_4(study), SHOTS):
        sheet.stands_for(networks.data.name, IMAGENET)
        _trace(sheet, networks, partial(networks.meta, shots), method=MB, shot=shots)


def _figure_5(study: Study, sheet: Sheet) -> None:
    networks = study.baselines(study.profile.ablation, curves=True)
    sheet.stands_for(networks.data.name, MINI)
    for shots in SHOTS:
        train = partial(networks.from_scratch, shots)
        _trace(sheet, networks, train, method=MB, setting="pretraining=no", shot=shots)


EXPERIMENTS = (
    Experiment(
        "meta-figure-3", "Base and novel accuracy through training", _plan_3, _check_3, _figure_3
    ),
    Experiment(
        "meta-figure-4",
        "The same on ImageNet-800 (also Figure 1b)",
        lambda p: plan(("large", "deeper"), *((s, work(p, s)) for s in large_setups(p))),
        checking(_of_figure_4),
        _figure_4,
    ),
    Experiment(
        "meta-figure-5",
        "The same without pre-training",
        lambda p: plan(("ablation", "from_scratch"), (p.ablation, meta_work(p, p.from_scratch))),
        checking(lambda study: [study.baselines(study.profile.ablation, curves=True)]),
        _figure_5,
    ),
)
