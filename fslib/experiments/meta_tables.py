"""The Meta-Baseline paper's tables of fixed-size tasks, and Figure 1, which is one at heart."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from fslib.data import Splits, variants
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import Head, auc, encode
from fslib.experiments.baselines import (
    CB,
    MB,
    PRETRAINING,
    PROTOCOL,
    SHOTS,
    Baselines,
    meta_work,
    pretraining_work,
    work,
)
from fslib.experiments.experiment import Experiment, Plan, Sheet, refuse_repeats
from fslib.experiments.study import Study
from fslib.models import PrototypeHead
from fslib.settings import Profile, Setup
from fslib.training import Run

MINI, TIERED, IMAGENET = "miniImageNet", "tieredImageNet", "ImageNet-800"
GAIN = f"{MB} minus {CB}"
HEADLINE = (*PRETRAINING, "meta")


def plan(settings: Iterable[str], *jobs: tuple[Setup, float]) -> Plan:
    """From the images that each set-up trains on; monitoring and testing add about a tenth."""
    fields, data = dict.fromkeys((*settings, *PROTOCOL)), dict.fromkeys(s.dataset for s, _ in jobs)
    return Plan(tuple(fields), tuple(data), tuple((s.model, 1.1 * images) for s, images in jobs))


def checking(used: Callable[[Study], Iterable[Baselines]]) -> Callable[[Study], None]:
    def check(study: Study) -> None:
        every = list(used(study))
        refuse_repeats([f"{each.setup.model} on {each.data.name}" for each in every])
        for each in every:
            each.check()

    return check


def fill(
    sheet: Sheet,
    networks: Baselines,
    run: Callable[[], Run],
    head: Head | None = None,
    **cell: Any,
) -> None:
    """Test a run, unless its cell is finished."""
    cell = networks.columns | cell
    if sheet.lacks(**cell):
        images = networks.data.held_out if cell.get("split") == "base" else None
        sheet.put(networks.test(run(), cell["shot"], head, images), **cell)


def _both(sheet: Sheet, networks: Baselines, dataset: str, **cell: Any) -> None:
    """Both methods at both numbers of shots, in the place of the paper's ``dataset``."""
    sheet.stands_for(networks.data.name, dataset)
    for method, shots in product((CB, MB), SHOTS):
        run = partial(networks.run, method, shots)
        fill(sheet, networks, run, method=method, shot=shots, **cell)


def _table_1(study: Study, sheet: Sheet) -> None:
    """Both methods on the same test episodes, and the 1-shot networks beside the record."""
    networks = study.baselines()
    for method in (CB, MB):
        if sheet.lacks(**networks.columns, method=method, shot=1):
            network = networks.run(method, 1).network
            if sheet.is_writer:
                name = f"{method.lower()}-seed{study.seed}.pt"
                network.save(sheet.record.folder / name, half=True)
    _both(sheet, networks, MINI)


def _table_2(study: Study, sheet: Sheet) -> None:
    _both(sheet, study.baselines(study.profile.tiered), TIERED)


def _of_table_3(study: Study) -> list[Baselines]:
    return [study.baselines(), study.baselines(study.profile.tiered)]


def _table_3(study: Study, sheet: Sheet) -> None:
    """Telling one class from another, given examples of the first alone."""
    tasks = study.profile.tasks
    for networks, dataset in zip(_of_table_3(study), (MINI, TIERED), strict=True):
        sheet.stands_for(networks.data.name, dataset)
        for method, shots in product((CB, MB), SHOTS):
            cell = networks.columns | {"method": method, "way": 1, "shot": shots, "metric": "auc"}
            if sheet.lacks(**cell):
                network, test = networks.run(method, shots).network, networks.data.test
                pairs = sample_episodes(test, EpisodeSpec(2, shots, tasks.queries), tasks.episodes)
                features = encode(network, test, precision=study.profile.precision)
                sheet.put(auc(features, pairs), **cell)


def large_setups(profile: Profile) -> tuple[Setup, Setup]:
    return profile.large, replace(profile.large, model=profile.deeper)


def _table_4(study: Study, sheet: Sheet) -> None:
    """Two deeper encoders, and at 1 shot a control whose batch norm is not frozen."""
    for networks in map(study.baselines, large_setups(study.profile)):
        _both(sheet, networks, IMAGENET)
        recipe = replace(networks.setup.meta, freeze_bn=False)
        run = partial(networks.meta, 1, recipe=recipe, name="batch norm training")
        fill(sheet, networks, run, method=MB, setting="batch_norm=training", shot=1)


def _table_5(study: Study, sheet: Sheet) -> None:
    """Meta-learning with and without pre-training, each at the epoch that validation chose."""
    networks = study.baselines(study.profile.ablation, curves=True)
    sheet.stands_for(networks.data.name, MINI)
    stages: dict[str, Callable[[int], Run]] = {"yes": networks.meta, "no": networks.from_scratch}
    for pretraining, split, shots in product(stages, ("base", "test"), SHOTS):
        setting = f"pretraining={pretraining};classes={'base' if split == 'base' else 'novel'}"
        run = partial(stages[pretraining], shots)
        fill(sheet, networks, run, method=MB, setting=setting, shot=shots, split=split)


def _table_6(study: Study, sheet: Sheet) -> None:
    """Each metric with and without meta-learning, and the cosine without its scale."""
    networks = study.baselines(study.profile.ablation)
    sheet.stands_for(networks.data.name, MINI)
    for metric, shots in product(("cosine", "euclidean"), SHOTS):
        head, setting = PrototypeHead(metric).to(study.device), f"distance={metric}"
        fill(sheet, networks, networks.classifier, head, method=CB, setting=setting, shot=shots)
    for metric, shots in product(("cosine", "euclidean", "unscaled"), SHOTS):
        setting = "distance=cosine;scale=none" if metric == "unscaled" else f"distance={metric}"
        run = partial(networks.meta, shots, metric)
        fill(sheet, networks, run, method=MB, setting=setting, shot=shots)


def _small_setup(profile: Profile) -> Setup:
    return replace(profile.tiered, pretrain=profile.small.pretrain, meta=profile.small.meta)


def _of_table_7(study: Study) -> list[Baselines]:
    """Small before full, and tiered before shuffled."""
    profile = study.profile

    def small(data: Splits) -> Splits:
        return variants.small(data, profile.small.classes, profile.small.images)

    return [
        study.baselines(_small_setup(profile), variant=small),
        study.baselines(_small_setup(profile), variant=lambda d: small(variants.shuffled(d))),
        study.baselines(profile.tiered),
        study.baselines(profile.tiered, variant=variants.shuffled),
    ]


def _table_7(study: Study, sheet: Sheet) -> None:
    """What meta-learning gains, by how many base classes there are and how like the novel ones."""
    kinds = product(("small", "large"), ("low", "high"))
    for networks, (scale, similarity) in zip(_of_table_7(study), kinds, strict=True):
        name = {"small": "mini-", "large": "full-"}[scale]
        name += {"low": "tiered", "high": "shuffled"}[similarity]
        setting = f"scale={scale};similarity={similarity}"
        _both(sheet, networks, name, setting=setting)
        for shots in SHOTS:
            cell: dict[str, Any] = networks.columns | {"setting": setting, "shot": shots}
            gain = cell | {"method": GAIN, "metric": "accuracy_gain"}
            if sheet.lacks(**gain):
                scores = partial(sheet.record.scores, **cell, seed=study.seed)
                sheet.put(scores(method=MB) - scores(method=CB), **gain)


def ablation_and_tiered(study: Study, curves: bool = False) -> list[Baselines]:
    return [study.baselines(s, curves) for s in (study.profile.ablation, study.profile.tiered)]


def _table_11(study: Study, sheet: Sheet) -> None:
    """Pre-training through a linear head, and through a cosine one."""
    for networks, dataset in zip(ablation_and_tiered(study), (MINI, TIERED), strict=True):
        sheet.stands_for(networks.data.name, dataset)
        for head, shots in product(("linear", "cosine"), SHOTS):
            run = partial(networks.classifier, head)
            fill(sheet, networks, run, method=CB, setting=f"head={head}", shot=shots)


def _encoder_setups(profile: Profile) -> list[Setup]:
    models = (profile.small_encoder, profile.ablation.model, profile.large_encoder)
    return [replace(profile.ablation, model=model) for model in models]


def _figure_1(study: Study, sheet: Sheet) -> None:
    """The three ways to train, at 1 shot, on encoders of growing size."""
    for setup in _encoder_setups(study.profile):
        networks = study.baselines(setup, curves=True)  # so as to share Table 5's networks
        sheet.stands_for(networks.data.name, MINI)
        count = sum(weights.numel() for weights in setup.model.build().encoder.parameters())
        sheet.record.notes.setdefault("parameters", {})[str(setup.model)] = count
        fill(sheet, networks, networks.classifier, method=CB, shot=1)
        for pretraining, stage in (("yes", networks.meta), ("no", networks.from_scratch)):
            setting = f"pretraining={pretraining}"
            fill(sheet, networks, partial(stage, 1), method=MB, setting=setting, shot=1)


def _plan_5(p: Profile) -> Plan:
    images = work(p, p.ablation) + meta_work(p, p.from_scratch)
    return plan(("ablation", "from_scratch"), (p.ablation, images))


def _plan_7(p: Profile) -> Plan:
    small = _small_setup(p)
    images = small.pretrain.epochs * p.small.classes * p.small.images + meta_work(p, small.meta)
    return plan(("tiered", "small"), (p.tiered, 2 * work(p, p.tiered)), (small, 2 * images))


EXPERIMENTS = (
    Experiment(
        "meta-table-1",
        "Both baselines on miniImageNet",
        lambda p: plan(HEADLINE, (p.headline, work(p, p.headline))),
        checking(lambda study: [study.baselines()]),
        _table_1,
    ),
    Experiment(
        "meta-table-2",
        "Both baselines on tieredImageNet",
        lambda p: plan(["tiered"], (p.tiered, work(p, p.tiered))),
        checking(lambda study: [study.baselines(study.profile.tiered)]),
        _table_2,
    ),
    Experiment(
        "meta-table-3",
        "Detecting a single class",
        lambda p: plan((*HEADLINE, "tiered"), *((s, work(p, s)) for s in (p.headline, p.tiered))),
        checking(_of_table_3),
        _table_3,
    ),
    Experiment(
        "meta-table-4",
        "Both baselines on ImageNet-800",
        lambda p: plan(("large", "deeper"), *((s, work(p, s, (1, 1, 5))) for s in large_setups(p))),
        checking(lambda study: map(study.baselines, large_setups(study.profile))),
        _table_4,
    ),
    Experiment(
        "meta-table-5",
        "Meta-learning with and without pre-training",
        _plan_5,
        checking(lambda study: [study.baselines(study.profile.ablation, curves=True)]),
        _table_5,
    ),
    Experiment(
        "meta-table-6",
        "The metric, and its scale",
        lambda p: plan(["ablation"], (p.ablation, work(p, p.ablation, 3 * SHOTS))),
        checking(lambda study: [study.baselines(study.profile.ablation)]),
        _table_6,
    ),
    Experiment(
        "meta-table-7",
        "The gain by the data set's size and similarity (with Table 8)",
        _plan_7,
        checking(_of_table_7),
        _table_7,
    ),
    Experiment(
        "meta-table-11",
        "Linear against cosine pre-training",
        lambda p: plan(
            ("ablation", "tiered"), *((s, 2 * pretraining_work(s)) for s in (p.ablation, p.tiered))
        ),
        checking(ablation_and_tiered),
        _table_11,
    ),
)
FIGURE_1 = Experiment(
    "meta-figure-1",
    "Encoder size against method",
    lambda p: plan(
        ("ablation", "from_scratch", "small_encoder", "large_encoder"),
        *((s, work(p, s, (1,)) + meta_work(p, p.from_scratch, (1,))) for s in _encoder_setups(p)),
    ),
    checking(lambda study: [study.baselines(s, True) for s in _encoder_setups(study.profile)]),
    _figure_1,
)
