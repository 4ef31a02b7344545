"""8,000 5-way 1-shot episodes: on cached features, and from image files."""

import os
import tempfile
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import SimpleShot
from easyfsl.utils import evaluate as easyfsl_evaluate
from easyfsl.utils import predict_embeddings
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from benchmarks import peers
from benchmarks.harness import Bench, Row, agree
from fslib.data import load_folder
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import encode, evaluate, predict, score
from fslib.profiles import PAPER

COUNT, SPEC = 8000, EpisodeSpec()


def _cached_path(features: Tensor, labels: Tensor, device: torch.device) -> float:
    """easyfsl's accuracy from embeddings. Loading them needs no workers, and is faster without."""
    dataset = FeaturesDataset(labels.tolist(), features.cpu(), [])
    sampler = peers.Sampler(dataset, SPEC.shots, COUNT)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    return 100 * easyfsl_evaluate(SimpleShot(), loader, str(device), use_tqdm=False)


def episodes(bench: Bench) -> list[Row]:
    images, generator = load_folder(bench.folder, 84), torch.Generator().manual_seed(0)
    centres = torch.randn(len(images.classes), 512, generator=generator)
    features = 0.25 * centres[images.labels] + torch.randn(len(images), 512, generator=generator)
    features, found = features.to(bench.device), dict[str, Any]()

    sample, model, differ = sample_episodes(images, SPEC, 200), SimpleShot(), 0
    guesses = predict(features, sample)
    for support, queries, guess in zip(sample.support, sample.queries, guesses, strict=True):
        model.process_support_set(features[support], SPEC.labels[:5].to(bench.device))
        differ += int((model(features[queries]).argmax(1).cpu() != guess).sum())
    agree("the share of labels", differ / guesses.numel(), 1e-3)

    sides = {
        "ours": lambda: found.update(ours=score(features, sample_episodes(images, SPEC, COUNT))),
        "peer": lambda: found.update(peer=_cached_path(features, images.labels, bench.device)),
    }
    times = bench.race(sides, rounds=3)
    agree("the accuracy", abs(found["ours"].mean - found["peer"]), 3 * found["ours"].ci95)
    work = f"{COUNT:,} episodes drawn and scored, 512 features"
    return [bench.row("episodes", times["ours"], times["peer"], work, precision="float32")]


def from_files(bench: Bench) -> list[Row]:
    device, network = bench.device, PAPER.model.build().to(bench.device)
    dataset, backbone = peers.Folder(bench.folder, network), peers.backbone(network).eval()
    # On a CPU the peers would take minutes and hours, so each is timed on a sample and scaled.
    every, tasks = (5, 8) if device.type == "cpu" else (1, 400)
    part = peers.loader(Subset(dataset, range(0, len(dataset), every)), device, batch_size=128)
    task_loader = peers.task_loader(dataset, device, tasks)

    images, index = load_folder(bench.folder, 84), torch.arange(0, len(dataset), 200)
    check: DataLoader = DataLoader(Subset(dataset, index.tolist()), batch_size=len(index))
    theirs = torch.stack(list(predict_embeddings(check, backbone, str(device)).embedding))
    similarity = F.cosine_similarity(encode(network, images.subset(index)).cpu(), theirs.cpu())
    agree("the embeddings", 1 - float(similarity.min()), 1e-3)
    stand_in = theirs[torch.arange(len(dataset)) % len(theirs)]  # any features cost the same

    def ours() -> None:
        with tempfile.TemporaryDirectory() as cold, patch.dict(os.environ, FSLIB_CACHE=cold):
            images = load_folder(bench.folder, network.framing)
            evaluate(network, images, sample_episodes(images, SPEC, COUNT))

    sides = {
        "ours": ours,
        "each": lambda: easyfsl_evaluate(SimpleShot(backbone), task_loader, str(device), False),
        "once": lambda: predict_embeddings(part, backbone, str(device)),
        "cached": lambda: _cached_path(stand_in, images.labels, device),
    }
    for started in (part, task_loader):  # the check has warmed the network; now the workers
        next(iter(started))
    times = bench.race(sides, rounds=2, warm_up=False)
    each = [seconds * COUNT / tasks for seconds in times["each"]]
    once = [every * a + b for a, b in zip(times["once"], times["cached"], strict=True)]
    work = f"{COUNT:,} episodes from {len(dataset):,} files"
    return [
        bench.row("evaluate", times["ours"], each, f"{work}; peer scaled from {tasks} episodes"),
        bench.row(
            "evaluate-cached",
            times["ours"],
            once,
            work + f"; peer's encoding scaled from 1 file in {every}" * (every > 1),
        ),
    ]
