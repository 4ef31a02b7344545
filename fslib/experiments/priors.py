"""What the attention experiments share: planning for a prior, naming it, and tuning it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fslib.attention import pool
from fslib.data import ImageSet
from fslib.data.catalogue import DATASETS, source
from fslib.episodes import Episodes, sample_episodes
from fslib.evaluation import score
from fslib.experiments.baselines import PRETRAINING, SHOTS, pretraining_work
from fslib.experiments.experiment import Plan, Sheet
from fslib.experiments.study import Study
from fslib.models import Architecture, Network, places
from fslib.settings import Domain, Profile

# The paper's names for the rows that start from the prior, and from random weights.
PRIOR, RANDOM = "Places pre-trained", "Randomly initialized"
PLACES = "the Places365 ResNet-18"  # how a record names the paper's own prior
Weigh = Callable[[Tensor, float], Tensor]  # (feature maps, a setting) -> weights


def is_ours(name: str) -> bool:
    """Whether a network of this name is trained by the profile."""
    return name == "classifier" or name in DATASETS


def prior_plan(profile: Profile, prior: str, *settings: str) -> Plan:
    if prior == "classifier":
        work = pretraining_work(profile.headline)
        return Plan((*PRETRAINING, *settings), (profile.dataset,), ((profile.model, work),))
    if prior in DATASETS:
        work = profile.prior_recipe.epochs * source(prior).base_images
        fields = ("prior_model", "prior_recipe", *settings)
        return Plan(fields, (prior,), ((profile.prior_model, work),))
    return Plan(settings, (), (), (places.WEIGHTS.name,) if prior == "places365" else ())


def domain_plan(profile: Profile, field: str, images: float, *settings: str) -> Plan:
    """The plan to get a domain's prior, and to train it on about this many images."""
    domain: Domain = getattr(profile, field)
    plan = prior_plan(profile, domain.prior, field, *settings)
    model = plan.work[0][0] if plan.work else Architecture("resnet18", 224)
    work = (model, images * (domain.size / model.size) ** 2)
    return replace(plan, data=(*plan.data, domain.dataset), work=(*plan.work, work))


def check_prior(study: Study, prior: str) -> dict[str, str]:
    if prior == "classifier":
        study.baselines().check()
    return {} if is_ours(prior) else {"prior": study.prior(prior).fingerprint}


def check_domain(study: Study, domain: Domain) -> dict[str, str]:
    data, spec = study.dataset(domain.dataset), study.profile.attention_tasks.spec(max(SHOTS))
    spec.check(data.val)
    spec.check(data.test)
    return check_prior(study, domain.prior)


def origins(study: Study, name: str) -> tuple[str, str]:
    """A named network in words, as a prior; and what it has seen, as far as its name tells."""
    if name == "places365":
        return PLACES, "the scenes of Places365"
    if is_ours(name):
        data = study.dataset(study.profile.dataset if name == "classifier" else name).name
        prior = f"a classifier trained on {data}, standing in for Places365"
        return prior, f"the base classes of {data}, and nothing else"
    if any(tag in name for tag in ("in1k", "in21k", "in22k")):
        prior = f"{name}, whose ImageNet training has seen miniImageNet's classes and many birds"
        return prior, "ImageNet with its labels: every class of miniImageNet, and many birds"
    seen = "data that may hold the test classes"
    if "lvd142m" in name:  # Oquab et al. (2023), Table 15
        seen = "142 million unlabelled images: ImageNet's, and others picked to resemble CUB's too"
    return f"{Path(name).name}, which may have seen the test classes", seen


def noted_prior(study: Study, sheet: Sheet, name: str) -> Network:
    """The prior, with a note in the record of what it is and what it has seen."""
    sheet.record.notes["prior"], _ = origins(study, name)
    return study.prior(name)


def episodes_by_shots(study: Study, images: ImageSet) -> dict[int, Episodes]:
    """The same classes and queries at each number of shots, so that those too can be paired."""
    tasks = study.profile.attention_tasks
    episodes = sample_episodes(images, tasks.spec(max(SHOTS)), tasks.episodes)
    return {shots: episodes.with_shots(shots) for shots in SHOTS}


def tune_weights(
    sheet: Sheet,
    weigh: Weigh,
    values: Sequence[float],
    maps: Tensor,
    episodes: dict[int, Episodes],
    setting: str,
    **cell: Any,
) -> float:
    """The value whose weights do best on validation episodes, summed over the shots."""
    totals = dict.fromkeys(values, 0.0)
    for value in values:
        features = pool(maps, weigh(maps, value))
        for shots, tasks in episodes.items():
            scores = score(features, tasks)
            sheet.add(scores, **cell, shot=shots, split="val", setting=f"{setting}={value:g}")
            totals[value] += scores.mean
    return max(values, key=totals.__getitem__)
