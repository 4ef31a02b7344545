"""A small run of both stages as a program, for the tests that kill it or run several of it.

python train_toy.py OUT [KEY=VALUE ...] saves the weights of each stage in OUT.
"""

import ast
import os
import signal
import sys
from dataclasses import replace

import torch
from conftest import toy_network, toy_splits

from fslib.episodes import EpisodeSpec
from fslib.training import Monitor, Recipe, metatrain, pretrain
from fslib.training.engine import Trainer

changes = {key: ast.literal_eval(text) for key, text in (a.split("=") for a in sys.argv[2:])}
precision, kill_at = changes.pop("precision", "auto"), changes.pop("kill_at", None)
steps, rate, epoch, trained = 0, Recipe.rate, Trainer.epoch, set()


def counting(*args):
    global steps
    steps += 1
    if steps == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    return rate(*args)


def noting(trainer, *args):
    trained.add(
        (type(trainer.objective).__name__, sum(s.stop - s.start for s, _ in trainer.shares))
    )
    return epoch(trainer, *args)


Recipe.rate, Trainer.epoch = counting, noting
options = {"spec": EpisodeSpec(3, 1, 2), "monitor": Monitor(10), "precision": precision}
recipe = Recipe(
    3, 15, 0.02, schedule="one-cycle", min_area=0.5, flip=True, select="last", **changes
)
first = pretrain(toy_network(), toy_splits(), recipe, **options)  # 4 steps an epoch
second = metatrain(first.network, toy_splits(), replace(recipe, batch=3, steps=2), **options)
if os.environ.get("RANK", "0") == "0":
    weights = [run.network.state_dict() for run in (first, second)]
    torch.save(
        {"weights": weights, "steps": steps, "trained": sorted((a, int(b)) for a, b in trained)},
        sys.argv[1],
    )
