"""What ``--dry-run`` says: the data that is missing, and a rough running time."""

import time
from collections.abc import Sequence
from functools import cache

import torch

from fslib.data import ImageSet
from fslib.data.catalogue import source
from fslib.devices import compute_dtype, describe
from fslib.experiments.experiment import Experiment
from fslib.experiments.study import Study
from fslib.models import Architecture
from fslib.training import Recipe
from fslib.training.batches import Batches
from fslib.training.engine import Trainer
from fslib.training.stages import classification_loss


def forecast(experiments: Sequence[Experiment], study: Study) -> str:
    lines = [f"On {describe(study.device)}, with nothing cached:"]
    plans = {experiment.id: experiment.plan(study.profile) for experiment in experiments}
    dtype = compute_dtype(study.device, study.profile.precision)
    for id, plan in plans.items():
        minutes = sum(n * _seconds_an_image(a, study.device, dtype) for a, n in plan.work) / 60
        span = f"{minutes / 60:.1f} hours" if minutes > 120 else f"{max(minutes, 1):.0f} min"
        lines.append(f"  {id:20}about {span}")
    if len(plans) > 1:
        lines.append("Experiments share trained networks, so together they take less than the sum.")
    action = f"a run downloads it into {study.data}" if study.data else "name a --data folder"
    for name in dict.fromkeys(name for plan in plans.values() for name in plan.data):
        if not (data := source(name)).is_in(study.data):
            absent = " or ".join(data.found_at)
            lines.append(f"Missing data: {name} (no {absent}); {data.by_hand or action}.")
    for name in dict.fromkeys(name for plan in plans.values() for name in plan.files):
        if not (study.data and (study.data / name).exists()):
            lines.append(f"Missing data: {name}; {action}.")
    return "\n".join(lines)


@cache
def _seconds_an_image(model: Architecture, device: torch.device, dtype: torch.dtype) -> float:
    """Time a few training steps on blank images."""
    batch = 16 if device.type == "cpu" else 128
    pixels = torch.zeros(batch, model.size, model.size, 3, dtype=torch.uint8)
    images = ImageSet.from_tensors(pixels, torch.arange(batch) % 2, "ab")
    network = model.build().with_classifier("ab").to(device)
    batches = Batches(images, Recipe(2, batch, 0.0, steps=3))
    trainer = Trainer(network, batches, classification_loss, dtype)
    trainer.epoch(1, seed=0)  # warm-up
    began = time.perf_counter()
    trainer.epoch(2, seed=0)
    return (time.perf_counter() - began) / (3 * batch)
