"""Training steps of the paper's ResNet-12 at 80 px, and adaptation to single tasks."""

import copy
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import torch
import torch.nn.functional as F
from easyfsl.methods import SimpleShot
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from benchmarks import peers
from benchmarks.harness import Bench, Row, agree
from fslib.data import load_folder
from fslib.devices import autocast, compute_dtype
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.models import Network, load_network
from fslib.profiles import LAPTOP, PAPER
from fslib.storage import RESULTS
from fslib.training import Adapter
from fslib.training.batches import Batches
from fslib.training.engine import Loss, Trainer
from fslib.training.stages import EpisodeLoss, classification_loss

# Our warm-up, in each round: an epoch's first steps claim the memory that its hundreds reuse.
LEAD = 2


def _sgd(model: nn.Module, lr: float) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=5e-4)


def _race(bench: Bench, name: str, work: str, peer: Callable[[], None], *ours: Any) -> list[Row]:
    """Our engine at its default precision, and at float32, against one peer."""
    network, batches, loss = ours
    batches = replace(batches, recipe=replace(batches.recipe, steps=LEAD + batches.steps))
    dtypes = {"default": compute_dtype(bench.device), "float32": torch.float32}
    trainers = {k: Trainer(copy.deepcopy(network), batches, loss, v) for k, v in dtypes.items()}

    def steady(trainer: Trainer) -> float:
        marks, step = [], count(1)
        trainer.epoch(1, 0, lambda: marks.append(bench.now()) if next(step) == LEAD else None)
        return bench.now() - marks[0]

    peer()  # its warm-up
    times: dict[str, list[float]] = {"default": [], "float32": [], "peer": []}
    for _ in range(2):
        for side, trainer in trainers.items():
            times[side].append(steady(trainer))
        times["peer"].append(bench.time(peer))
    return [
        bench.row(name, times["default"], times["peer"], work),
        bench.row(f"{name}-float32", times["float32"], times["peer"], work, precision="float32"),
    ]


@torch.no_grad()
def _check_loss(network: Network, loss: Loss, pixels: Tensor, labels: Tensor, peer: Tensor) -> None:
    with autocast(network.device, compute_dtype(network.device)):
        embeddings = network(network.prepare(pixels))
    agree("the loss", abs(float(loss(network, embeddings, labels) / peer) - 1), 0.02)


def pretrain(bench: Bench) -> list[Row]:
    device, images = bench.device, load_folder(bench.folder, 84)
    recipe = replace(PAPER.pretrain, steps=2 if device.type == "cpu" else 100)
    network = PAPER.model.build().with_classifier(images.classes).to(device).train()
    network.head.requires_grad_(False)
    model = nn.Sequential(peers.backbone(network), copy.deepcopy(network.classifier))  # type: ignore[arg-type]

    index, plain = torch.arange(0, len(images), 500), peers.Folder(bench.folder, network)
    inputs, labels = torch.stack([plain[i][0] for i in index]), images.labels[index].to(device)
    theirs = F.cross_entropy(model(inputs.to(device)), labels)
    _check_loss(network, classification_loss, images.pixels(index), labels, theirs)

    dataset, optimizer = peers.Folder(bench.folder, network, augment=True), _sgd(model, recipe.lr)
    sampler = RandomSampler(dataset, num_samples=recipe.steps * recipe.batch)
    loader = peers.loader(dataset, device, batch_size=recipe.batch, sampler=sampler)

    def peer() -> None:
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            loss.item()

    work = f"{recipe.steps} steps of {recipe.batch} images"
    return _race(
        bench, "pretrain", work, peer, network, Batches(images, recipe), classification_loss
    )


def meta_train(bench: Bench) -> list[Row]:
    device, images, spec = bench.device, load_folder(bench.folder, 84), EpisodeSpec()
    recipe = replace(PAPER.meta, steps=1 if device.type == "cpu" else 40)
    network = PAPER.model.build().to(device)
    model, dataset = SimpleShot(peers.backbone(network)), peers.Folder(bench.folder, network)

    def task_loss(support: Tensor, labels: Tensor, queries: Tensor, truth: Tensor) -> Tensor:
        model.process_support_set(support.to(device), labels.to(device))
        return F.cross_entropy(10 * model(queries.to(device)), truth.to(device))

    # Checked with stored statistics: in training, easyfsl normalises support and queries apart.
    index, labels = sample_episodes(images, spec, 1).index[0], spec.labels
    inputs = torch.stack([dataset[i][0] for i in index])
    with torch.no_grad():
        model.eval()
        theirs = task_loss(inputs[:5], labels[:5], inputs[5:], labels[5:])
    _check_loss(network, EpisodeLoss(spec), images.pixels(index), labels[None].to(device), theirs)

    optimizer = _sgd(model.train(), recipe.lr)
    loader = peers.task_loader(dataset, device, recipe.steps * recipe.batch)

    def peer() -> None:
        for i, (*task, _) in enumerate(loader, 1):
            loss = task_loss(*task) / recipe.batch
            loss.backward()
            loss.item()
            if i % recipe.batch == 0:
                optimizer.step()
                optimizer.zero_grad()

    work = f"{recipe.steps} × {recipe.batch} tasks of {len(labels)} images"
    batches = Batches(images, recipe, spec)
    return _race(bench, "meta-train", work, peer, network, batches, EpisodeLoss(spec))


def adapt(bench: Bench) -> list[Row]:
    """Both of a table's cells, on a set the size of CUB's test split at the laptop profile."""
    device, lr, steps, tasks = bench.device, 1e-4, 10, 25
    path = RESULTS / "laptop" / "classifier-baseline-seed0.pt"
    network = load_network(path, LAPTOP.birds.size).to(device)
    images = load_folder(bench.folder, 84).per_class(60)[0]
    five = sample_episodes(images, EpisodeSpec(5, 5, 30), tasks)
    lists, found = (five.with_shots(1), five), {}
    prepared = network.prepare(images.pixels()).contiguous()  # outside the peer's time
    start = peers.backbone(network).eval().requires_grad_(False)

    def ours(precision: str = "auto", first: int = tasks) -> None:
        adapter = Adapter(network, images, precision)
        found["ours"] = torch.cat([adapter.logits(e.first(first), lr, [steps])[0] for e in lists])

    def one_task(index: Tensor, spec: EpisodeSpec) -> Tensor:
        model: Any = copy.deepcopy(start)
        optimizer = torch.optim.Adam(model[0][-1].requires_grad_().parameters(), lr)
        support, labels = prepared[index[: spec.support]], spec.labels[: spec.support].to(device)

        def logits(shots: Tensor, queries: Tensor) -> Tensor:
            centres = torch.stack([shots[labels == c].mean(0) for c in range(spec.ways)])
            return 10 * F.normalize(queries) @ F.normalize(centres).T

        for _ in range(steps):
            optimizer.zero_grad()
            shots = model(support)
            F.cross_entropy(logits(shots, shots), labels).backward()
            optimizer.step()
        with torch.no_grad():
            return logits(model(support), model(prepared[index[spec.support :]])).cpu()

    def peer(first: int = tasks) -> None:
        found["peer"] = torch.stack([one_task(i, e.spec) for e in lists for i in e.index[:first]])

    ours("float32", 2), peer(2)  # type: ignore[func-returns-value]
    agree("the float32 logits", float((found["ours"] - found["peer"]).abs().max()), 0.05)
    times = bench.race({"ours": ours, "peer": peer}, rounds=2, warm_up=False)
    differ = (found["ours"].argmax(-1) != found["peer"].argmax(-1)).float().mean()
    agree("the share of labels", float(differ), 0.03)
    work = f"{tasks} 1-shot and {tasks} 5-shot tasks of {steps} steps"
    return [bench.row("adapt", times["ours"], times["peer"], work)]
