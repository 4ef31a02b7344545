"""The training loop: mixed precision, several processes, selection, resuming and reuse."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fslib import UserError, checkpoints
from fslib.devices import autocast, join_processes, reusing_memory
from fslib.models import Network
from fslib.models.network import seeded
from fslib.progress import progress
from fslib.scores import Scores
from fslib.storage import locked
from fslib.training.batches import BatchSource

# (network, its embeddings of a batch, the batch's labels) -> the batch's mean loss.
# A loss whose ``reads_maps`` is true is given feature maps in place of embeddings.
Loss = Callable[[Network, Tensor, Tensor], Tensor]
# Scores by name after an epoch. Only "val" ever takes part in a choice.
Watch = Callable[[Network], dict[str, Scores]]


@dataclass(frozen=True)
class Run:
    """A finished training run.

    Attributes:
        network: as it was after the chosen ``epoch``.
        epochs: for epoch 0 (before training) and each one after it, the mean ``loss``, the
            prototype head's ``scale``, the ``seconds`` taken, and the monitored ``scores``.
        checkpoint: the file that holds ``network``.
    """

    network: Network
    epoch: int
    epochs: list[dict[str, Any]]
    checkpoint: Path

    def scores(self, split: str, epoch: int) -> Scores:
        """The monitored scores on "base", "val" or "test" classes after an epoch."""
        values, tasks, classes = self.epochs[epoch]["scores"][split]
        return Scores(values.numpy(), tasks, classes.numpy())

    @property
    def history(self) -> pd.DataFrame:
        """One row for each epoch, with the mean accuracy on each monitored split."""
        return pd.DataFrame(
            {
                "epoch": i,
                "loss": entry["loss"],
                "scale": entry["scale"],
                "seconds": entry["seconds"],
            }
            | {split: self.scores(split, i).mean for split in entry["scores"]}
            for i, entry in enumerate(self.epochs)
        )


class _Objective(nn.Module):
    """The network and its loss as one module, which is what DistributedDataParallel wraps."""

    def __init__(self, network: Network, loss: Loss, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.loss, self.dtype = network, loss, dtype

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        layers = self.network.encoder if getattr(self.loss, "reads_maps", False) else self.network
        with autocast(images.device, self.dtype):
            features = layers(images)
        return self.loss(self.network, features, labels)  # heads and losses stay in float32


class Trainer:
    """Takes optimisation steps on a network, in place, together with any other processes."""

    def __init__(
        self, network: Network, batches: BatchSource, loss: Loss, dtype: torch.dtype
    ) -> None:
        self.network, self.recipe = network, batches.recipe
        self.batches = batches.on(network.device)
        if network.device.type == "cuda":  # steps have few distinct shapes, so searching pays
            torch.backends.cudnn.benchmark = True
        self.accelerator = join_processes(network.device)
        self.objective = self.accelerator.prepare(_Objective(network, loss, dtype))
        self.optimizer = self.recipe.build_optimizer(
            (parameter for parameter in network.parameters() if parameter.requires_grad), dtype
        )
        # float16, unlike bfloat16, rounds small gradients to zero unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(network.device.type, enabled=dtype == torch.float16)
        self.shares = _shares(
            batches.size,
            self.recipe.chunk,
            self.accelerator.process_index,
            self.accelerator.num_processes,
        )

    def epoch(self, number: int, seed: int, tick: Callable[[], Any] = lambda: None) -> float:
        """Train epoch ``number``, counted from 1, and return its mean loss.

        Its randomness depends on ``seed`` and ``number`` alone, which makes resuming exact.
        """
        seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        for module in self.network.modules():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            module.training = not (is_norm and self.recipe.freeze_bn)
        steps, total = self.batches.steps, torch.zeros((), device=self.network.device)
        stream = self.batches.epoch(seed, [part for part, _ in self.shares], self.network)
        dropout_seed = seed + self.accelerator.process_index
        resized = self.network.resized(self.recipe.size(number))
        with seeded(dropout_seed), reusing_memory(self.network.device), resized:
            for step in range((number - 1) * steps, number * steps):
                self.optimizer.param_groups[0]["lr"] = self.recipe.rate(step, steps)
                for i, (_, weight) in enumerate(self.shares, 1):
                    more = i < len(self.shares)
                    with self.accelerator.no_sync(self.objective) if more else nullcontext():
                        loss = weight * self.objective(*next(stream))
                        self.scaler.scale(loss).backward()
                    total += loss.detach()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad()
                tick()
        self.network.eval()
        return float(self.accelerator.reduce(total, "mean")) / steps


def _shares(batch: int, chunk: int, rank: int, processes: int) -> list[tuple[slice, float]]:
    """This process's parts of a batch, each with the weight that makes the gradient the batch's."""
    first, last = batch * rank // processes, batch * (rank + 1) // processes
    if first == last:  # more processes than tasks; the others still wait for a backward pass
        return [(slice(0, 1), 0.0)]
    parts = np.array_split(np.arange(first, last), math.ceil((last - first) / (chunk or batch)))
    return [(slice(part[0], part[-1] + 1), len(part) * processes / batch) for part in parts]


def fit(
    network: Network,
    batches: BatchSource,
    loss: Loss,
    watch: Watch,
    folder: Path,
    seed: int,
    dtype: torch.dtype,
) -> Run:
    """Train ``network`` in place, resuming or reusing whatever ``folder`` holds."""
    accelerator = join_processes(network.device)
    checkpoint, history = folder / "network.pt", folder / "history.pt"
    # A second program that wants the same run waits for it, instead of repeating it.
    with locked(folder) if accelerator.is_main_process else nullcontext():
        accelerator.wait_for_everyone()
        finished = checkpoint.exists() and history.exists()
        accelerator.wait_for_everyone()
        if not finished:
            _train(Trainer(network, batches, loss, dtype), watch, folder, seed)
        accelerator.wait_for_everyone()
    network.load_state_dict(checkpoints.read(checkpoint, "network")["weights"])
    saved = checkpoints.read(history, "history")
    return Run(network.eval().requires_grad_(), saved["epoch"], saved["epochs"], checkpoint)


def _train(trainer: Trainer, watch: Watch, folder: Path, seed: int) -> None:
    network, recipe, label = trainer.network, trainer.recipe, folder.name.rpartition("-")[0]
    parts: dict[str, Any] = {
        "weights": network,
        "optimizer": trainer.optimizer,
        "scaler": trainer.scaler,
    }
    unfinished = folder / "unfinished.pt"
    state: dict[str, Any] = {"epochs": [], "epoch": 0, "best": None, "best_val": -math.inf}
    if unfinished.exists():
        saved = checkpoints.read(unfinished, "training state")
        state = saved["state"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    trainer.accelerator.wait_for_everyone()  # all have read the state before it is next written
    start, steps = len(state["epochs"]), trainer.batches.steps
    done = max(start - 1, 0) * steps
    with progress(None, label, total=recipe.epochs * steps, initial=done, unit="step") as bar:
        for epoch in range(start, recipe.epochs + 1):
            began = time.perf_counter()
            loss = trainer.epoch(epoch, seed, bar.update) if epoch else math.nan
            if epoch and not math.isfinite(loss):
                raise UserError(f"Training diverged in epoch {epoch}: lower lr from {recipe.lr}.")
            if not trainer.accelerator.is_main_process:
                continue
            scores = watch(network)
            val = scores["val"].mean if "val" in scores else math.nan
            if recipe.select == "best" and val > state["best_val"]:
                state.update(epoch=epoch, best_val=val, best=copy.deepcopy(network.state_dict()))
            state["epochs"].append(_entry(network, loss, scores, time.perf_counter() - began))
            content = {name: part.state_dict() for name, part in parts.items()}
            checkpoints.write(unfinished, "training state", {"state": state, **content})
            bar.set_postfix(epoch=epoch, loss=loss, val=val, refresh=False)
    if trainer.accelerator.is_main_process:
        chosen = recipe.epochs if state["best"] is None else state["epoch"]
        network.load_state_dict(state["best"] or network.state_dict())
        history = {"epoch": chosen, "epochs": state["epochs"]}
        checkpoints.write(folder / "history.pt", "history", history)
        network.save(folder / "network.pt")
        unfinished.unlink()


def _entry(
    network: Network, loss: float, scores: dict[str, Scores], seconds: float
) -> dict[str, Any]:
    stored = {
        split: (torch.from_numpy(s.values), s.tasks, torch.from_numpy(s.classes).short())
        for split, s in scores.items()
    }
    return {"loss": loss, "scale": network.head.scale.item(), "seconds": seconds, "scores": stored}
