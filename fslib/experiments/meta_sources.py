"""Table 9 of the Meta-Baseline paper: tasks of variable size, from many data sets."""

from dataclasses import replace
from functools import cache
from itertools import product

from fslib.experiments.baselines import CB, MB, PROTOCOL, pretraining_work
from fslib.experiments.experiment import Experiment, Plan, Sheet, refuse_repeats
from fslib.experiments.study import Study
from fslib.settings import Profile, Setup
from fslib.training import Run
from fslib.training.sources import metatrain_on_sources, pretrain_on_sources
from fslib.variable_episodes import check_variable, evaluate_variable, sample_variable_episodes

# The source of Meta-Dataset whose part each stand-in plays.
PARTS = {
    "miniImageNet": "ILSVRC",
    "CUB subset": "Birds",
    "Omniglot": "Omniglot",
    "FC100": "MSCOCO",
    "letters": "ILSVRC",
    "smooth letters": "Omniglot",
}
TASK_IMAGES = 500  # about, on average


def _first(profile: Profile) -> Setup:
    sources = profile.sources
    return Setup(sources.trained[0], sources.model, sources.pretrain, sources.meta)


def _plan(profile: Profile) -> Plan:
    sources, meta = profile.sources, profile.sources.meta
    each = pretraining_work(_first(profile)) + meta.epochs * meta.steps * meta.batch * TASK_IMAGES
    data = (*sources.trained, *sources.unseen)
    return Plan(("sources", *PROTOCOL), data, ((sources.model, 2.2 * each),))


def _check(study: Study) -> None:
    sources = study.profile.sources
    every = [study.dataset(name) for name in (*sources.trained, *sources.unseen)]
    refuse_repeats([data.name for data in every])
    for data in every:
        check_variable(data.test)
    for name in sources.trained:
        check_variable(study.dataset(name).base)
    study.baselines(_first(study.profile)).check(shots=1)


def _table_9(study: Study, sheet: Sheet) -> None:
    """Each method, trained on the first source or on all, tested on every source's test classes."""
    sources, first = study.profile.sources, study.baselines(_first(study.profile))
    every = [first.data, *map(study.dataset, sources.trained[1:])]

    @cache
    def trained(train: str, method: str) -> Run:
        data, options = every if train == "all" else every[:1], first.options(1)
        if method == MB:
            run = metatrain_on_sources(trained(train, CB).network, data, sources.meta, **options)
        elif train == "all":
            run = pretrain_on_sources(first.untrained(), data, sources.pretrain, **options)
        else:
            run = replace(first, runs={}).classifier()
        study.runs[f"{method}, trained on {train}"] = run
        return run

    for data in map(study.dataset, (*sources.trained, *sources.unseen)):
        if data.name in PARTS:
            sheet.stands_for(data.name, f"Meta-Dataset/{PARTS[data.name]}")
        tasks = sample_variable_episodes(data.test, sources.episodes, related=data.related)
        for train, method in product(("ILSVRC", "all"), (CB, MB)):
            cell = {"dataset": data.name, "backbone": str(sources.model), "method": method}
            if sheet.lacks(**cell, setting=f"train={train}"):
                network = trained(train, method).network
                scores = evaluate_variable(network, data.test, tasks, study.profile.precision)
                sheet.put(scores, **cell, setting=f"train={train}")


EXPERIMENT = Experiment("meta-table-9", "Both baselines on Meta-Dataset", _plan, _check, _table_9)
