"""The experiments of "A New Meta-Baseline for Few-Shot Learning"."""

from functools import partial
from itertools import product

from fslib.data.catalogue import source
from fslib.episodes import sample_episodes
from fslib.evaluation import evaluate
from fslib.experiments.experiment import Experiment, Plan, Sheet
from fslib.experiments.study import Study
from fslib.profiles import Profile

SHOTS = (1, 5)
CB, MB = "Classifier-Baseline", "Meta-Baseline"
PRETRAINING = ("dataset", "model", "pretrain", "tasks", "monitor", "held_out", "curves_held_out")


def pretraining_work(profile: Profile) -> float:
    recipe, images = profile.pretrain, source(profile.dataset).base_images
    return recipe.epochs * (recipe.steps * recipe.batch or images)


def _plan(profile: Profile) -> Plan:
    tasks = profile.meta.epochs * profile.meta.steps * profile.meta.batch
    work = pretraining_work(profile) + sum(tasks * len(profile.tasks.spec(k).labels) for k in SHOTS)
    return Plan((*PRETRAINING, "meta"), (profile.dataset,), ((profile.model, 1.1 * work),))


def check_training(study: Study, curves: bool = False) -> dict[str, str]:
    """Every episode that training, monitoring or testing will ask for can be drawn."""
    data, spec = study.splits(curves), study.profile.tasks.spec(max(SHOTS))
    for images in (data.base, data.test, *study.monitor(curves).splits(data).values()):
        spec.check(images)
    return {}


def _columns(study: Study) -> dict[str, object]:
    profile = study.profile
    dataset = study.dataset(profile.dataset).name
    return {"dataset": dataset, "backbone": str(profile.model), "way": profile.tasks.ways}


def _table_1(study: Study, sheet: Sheet) -> None:
    """Both methods on the same test episodes, and the 1-shot networks beside the record."""
    profile, test = study.profile, study.splits().test
    for method, shots in product((CB, MB), SHOTS):
        cell = _columns(study) | {"method": method, "shot": shots}
        if sheet.lacks(**cell):
            run = study.classifier_baseline() if method == CB else study.meta_baseline(shots)
            if shots == 1 and sheet.is_writer:
                name = f"{method.lower()}-seed{study.seed}.pt"
                run.network.save(sheet.record.folder / name, half=True)
            episodes = sample_episodes(test, profile.tasks.spec(shots), profile.tasks.episodes)
            sheet.put(evaluate(run.network, test, episodes, profile.precision), **cell)


def _figure_3(study: Study, sheet: Sheet) -> None:
    """Accuracy on base, validation and test classes after every epoch of both stages."""
    for method, shots in ((CB, 1), *product([MB], SHOTS)):
        cell = _columns(study) | {"method": method, "shot": shots}
        if sheet.lacks(**cell, epoch=0):
            run = (
                study.meta_baseline(shots, True)
                if method == MB
                else study.classifier_baseline(True)
            )
            for epoch, split in product(range(len(run.epochs)), ("base", "val", "test")):
                sheet.add(run.scores(split, epoch), **cell, split=split, epoch=epoch)
            sheet.save()


EXPERIMENTS = (
    Experiment("meta-table-1", "Both baselines on miniImageNet", _plan, check_training, _table_1),
    Experiment(
        "meta-figure-3",
        "Base and novel accuracy through training",
        _plan,
        partial(check_training, curves=True),
        _figure_3,
    ),
)
