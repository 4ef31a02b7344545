"""Entropy attention joined to the Meta-Baseline paper's networks, at home and in another domain."""

from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from fslib.attention import attention, pool
from fslib.data.catalogue import source
from fslib.devices import autocast, processes
from fslib.evaluation import encode, score
from fslib.experiments.baselines import CB, MB, SHOTS, Baselines, meta_work, work
from fslib.experiments.experiment import Experiment, Plan, Sheet, refuse_repeats
from fslib.experiments.meta_tables import HEADLINE, plan
from fslib.experiments.priors import tune_weights
from fslib.experiments.study import Study
from fslib.models import Network
from fslib.settings import Profile
from fslib.training import metatrain

INSIDE = f"Attentive {MB}"


class Attending(Network):
    """A network whose embedding is its map pooled by the attention of a frozen ``prior``."""

    def __init__(self, prior: Network, temperature: float) -> None:
        """It starts as a copy of the prior."""
        super().__init__(prior.with_classifier(()).encoder, prior.architecture)
        self.to(prior.device)
        self.frozen = (prior,)  # not a submodule, so that training cannot reach it
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"prior={self.frozen[0].fingerprint}, temperature={self.temperature}"

    def forward(self, images: Tensor) -> Tensor:
        (prior,), maps = self.frozen, self.encoder(images)
        with torch.no_grad():
            seen = prior.encoder(images)
        with autocast(images.device, torch.float32):
            return pool(maps.float(), attention(prior, seen, self.temperature))


def _domains(study: Study) -> list[tuple[Baselines, int]]:
    """Table 1's networks with the data to try them on, and the size to run them at."""
    home, away = study.baselines(), study.profile.transfer
    return [
        (home, home.setup.model.size),
        (replace(home, data=study.dataset(away.dataset)), away.size),
    ]


def _check(study: Study) -> None:
    domains = _domains(study)
    refuse_repeats([networks.data.name for networks, _ in domains])
    for networks, size in domains:
        networks.check()
        study.profile.tasks.spec(max(SHOTS)).check(networks.data.val)
        networks.untrained().at_size(size)


def _run(study: Study, sheet: Sheet) -> None:
    """Both shots use the networks that were meta-trained at one shot."""
    if not sheet.is_empty:
        return
    domains, profile = _domains(study), study.profile
    home, _ = domains[0]
    prior, temperatures = home.classifier().network, []
    sheet.record.notes["prior"] = f"the {CB} itself, with its classifier of the base classes"

    def maps(network: Network, size: int, domain: Baselines, split: str) -> Tensor:
        return encode(network.at_size(size), getattr(domain.data, split), True, profile.precision)

    for domain, size in domains:
        tasks = {shots: domain.episodes(shots, domain.data.val) for shots in SHOTS}
        val = maps(prior, size, domain, "val")
        search = (profile.temperatures, val, tasks, "search=temperature;T")
        best = tune_weights(sheet, partial(attention, prior), *search, **domain.columns, method=CB)
        sheet.chose(domain.data.name, {"T": best})
        temperatures.append(best)
    if processes() > 1:  # each rounds in its own way, and all must train the same network
        torch.distributed.broadcast_object_list(temperatures)
    inside = metatrain(
        Attending(prior, temperatures[0]), home.data, profile.meta, **home.options(1)
    )
    networks = {CB: prior, MB: home.meta(1).network, INSIDE: home.noted(inside, INSIDE).network}
    for (domain, size), temperature in zip(domains, temperatures, strict=True):
        tasks = {shots: domain.episodes(shots) for shots in SHOTS}
        found = {name: maps(each, size, domain, "test") for name, each in networks.items()}
        weights = {"no": None, "yes": attention(prior, found[CB], temperature)}
        for method, attended, shots in product(networks, weights, SHOTS):
            scores = score(pool(found[method], weights[attended]), tasks[shots])
            cell = {"method": method, "setting": f"attention={attended}", "shot": shots}
            sheet.add(scores, **domain.columns, **cell)
    sheet.save()


def _plan(profile: Profile) -> Plan:
    away = profile.transfer.dataset
    images = work(profile, profile.headline, (1,)) + 4 / 3 * meta_work(profile, profile.meta, (1,))
    job = (profile.headline, images + source(away).base_images)
    home = plan((*HEADLINE, "transfer", "temperatures"), job)
    return replace(home, data=(*home.data, away))


EXPERIMENT = Experiment(
    "beyond-combined", "Entropy attention with both baselines", _plan, _check, _run
)
