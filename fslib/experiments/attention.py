"""The experiments of "Few-Shot Few-Shot Learning and the role of Spatial Attention"."""

from itertools import product
from pathlib import Path

import numpy as np
import torch

from fslib.attention import attention, dense_logits, pool
from fslib.data.catalogue import DATASETS, source
from fslib.data.photos import photographs
from fslib.episodes import sample_episodes
from fslib.evaluation import encode, score
from fslib.experiments.experiment import Experiment, Plan, Sheet
from fslib.experiments.meta import PRETRAINING, SHOTS, check_training, pretraining_work
from fslib.experiments.study import Study
from fslib.models import Architecture
from fslib.profiles import Profile
from fslib.scores import Scores

PRIOR = "Places pre-trained"  # the paper's name for the rows that start from the prior


def _prior_plan(profile: Profile, prior: str) -> Plan:
    if prior == "classifier":
        return Plan(PRETRAINING, (profile.dataset,), ((profile.model, pretraining_work(profile)),))
    if prior in DATASETS:
        work = profile.prior_recipe.epochs * source(prior).base_images
        return Plan(("prior_model", "prior_recipe"), (prior,), ((profile.prior_model, work),))
    return Plan((), (), ())


def _describe_prior(study: Study, prior: str) -> str:
    if prior == "places365":
        return "the Places365 ResNet-18"
    if prior == "classifier" or prior in DATASETS:
        data = study.dataset(study.profile.dataset if prior == "classifier" else prior)
        return f"a classifier trained on {data.name}, standing in for Places365"
    if "in1k" in prior:
        return f"{prior}, whose ImageNet training saw miniImageNet's classes and many birds"
    return Path(prior).name


def _check_prior(study: Study, prior: str) -> dict[str, str]:
    if prior == "classifier":
        return check_training(study)
    return {} if prior in DATASETS else {"prior": study.prior(prior).fingerprint}


def _table_plan(profile: Profile) -> Plan:
    domain, prior = profile.birds, _prior_plan(profile, profile.birds.prior)
    model = prior.work[0][0] if prior.work else Architecture("resnet18", domain.size)
    return Plan(
        (*prior.settings, "birds", "attention_tasks", "temperatures"),
        (*prior.data, domain.dataset),
        (*prior.work, (model, source(domain.dataset).base_images / 3)),
    )


def _check_table(study: Study) -> dict[str, str]:
    data, spec = study.dataset(study.profile.birds.dataset), study.profile.attention_tasks.spec(5)
    spec.check(data.val)
    spec.check(data.test)
    return _check_prior(study, study.profile.birds.prior)


def _table_1(study: Study, sheet: Sheet) -> None:
    """Average against attention pooling of the untouched prior, with T chosen on validation."""
    profile, domain, tasks = study.profile, study.profile.birds, study.profile.attention_tasks
    data, prior = study.dataset(domain.dataset), study.prior(domain.prior).at_size(domain.size)
    columns = {"dataset": data.name, "backbone": str(prior.architecture), "method": PRIOR}
    columns["way"] = tasks.ways
    setting = "k=0;attention={};adaptation=no".format
    if not sheet.lacks(**columns, shot=SHOTS[-1], setting=setting("yes")):
        return
    sheet.record.notes["prior"] = _describe_prior(study, domain.prior)
    temperatures: list[float | None] = [None, *profile.temperatures]
    for split in ("val", "test"):
        images = getattr(data, split)
        maps = encode(prior, images, maps=True, precision=profile.precision)
        episodes = {k: sample_episodes(images, tasks.spec(k), tasks.episodes) for k in SHOTS}
        found = {}
        for t, shots in product(temperatures, SHOTS):
            features = pool(maps, attention(prior, maps, t) if t else None)
            scores = found[t, shots] = score(features, episodes[shots])
            text = setting("yes" if t else "no") + (f";T={t:g}" if t and split == "val" else "")
            sheet.add(scores, **columns, shot=shots, setting=text, split=split)
        if split == "val":
            best = max(profile.temperatures, key=lambda t: sum(found[t, k].mean for k in SHOTS))
            sheet.record.notes.setdefault("temperature", {})[str(study.seed)] = best
            temperatures = [None, best]
    sheet.save()


def _photos(study: Study, sheet: Sheet) -> None:
    """The prior's logits at each location of some photographs: its maps at any temperature."""
    prior = study.prior(study.profile.photo_prior)
    photos = photographs(prior.architecture.size)
    with torch.no_grad():
        maps = encode(prior, photos, maps=True, precision="float32")
        sheet.record.arrays["logits"] = dense_logits(prior, maps).half().cpu().numpy()
    sheet.record.notes["prior"] = _describe_prior(study, study.profile.photo_prior)
    peaks = 100 * attention(prior, maps, 2.6).amax((1, 2)).cpu().numpy()
    for name, peak in zip(photos.classes, peaks, strict=True):
        sheet.add(
            Scores(np.array([peak])),
            dataset="scikit-image",
            backbone=str(prior.architecture),
            method="Entropy attention",
            setting=f"photo={name};T=2.6",
            metric="peak_attention",
        )
    sheet.save()


def _photos_plan(profile: Profile) -> Plan:
    prior = _prior_plan(profile, profile.photo_prior)
    return Plan((*prior.settings, "photo_prior"), prior.data, prior.work)


EXPERIMENTS = (
    Experiment("attention-table-1", "Attention on CUB", _table_plan, _check_table, _table_1),
    Experiment(
        "attention-photos",
        "Attention maps of real photographs",
        _photos_plan,
        lambda study: _check_prior(study, study.profile.photo_prior),
        _photos,
    ),
)
