import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fslib.data import ImageSet
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import encode, score
from fslib.experiments import EXPERIMENTS, Study, reproduce
from fslib.models import load_network
from fslib.profiles import PAPER
from fslib.training import Adapter, Monitor, Recipe, pretrain
from fslib.training.batches import Batches
from fslib.training.engine import Trainer
from fslib.training.stages import EpisodeLoss, classification_loss

pytestmark = pytest.mark.gpu
GPU, SPEC = torch.device("cuda"), EpisodeSpec(3, 2, 3)
RECIPE = Recipe(2, 16, 0.05, min_area=0.5, flip=True, select="last")


def test_the_gpu_gives_the_cpus_embeddings_and_scores(network, splits):
    features, episodes = encode(network, splits.test), sample_episodes(splits.test, SPEC, 50)
    assert F.cosine_similarity(encode(network.to(GPU), splits.test).cpu(), features).min() > 0.999
    assert score(features.to(GPU), episodes).mean == pytest.approx(
        score(features, episodes).mean, abs=0.3
    )


def test_streamed_images_equal_resident_ones(splits):
    batches, resident = torch.randperm(len(splits.base)).split(16), splits.base.on(GPU)
    assert resident.store.is_cuda and resident.fingerprint == splits.base.fingerprint
    assert_close(list(splits.base.stream(batches, GPU)), list(resident.stream(batches, GPU)))


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_gpu_trained_network_learns_and_opens_on_a_cpu(network, splits, precision):
    options = {"spec": SPEC, "monitor": Monitor(10), "precision": precision}
    run = pretrain(network.to(GPU), splits, replace(RECIPE, epochs=8), **options)
    assert run.history.loss.iloc[-1] < 0.7 * run.history.loss.iloc[1]
    assert load_network(run.checkpoint).fingerprint == run.network.fingerprint


@pytest.mark.parametrize("episodic", [False, True])
def test_no_step_waits_on_the_host(network, splits, episodic):
    network = network.with_classifier(splits.base.classes).to(GPU)
    batches = Batches(splits.base, replace(RECIPE, batch=4, steps=5), SPEC if episodic else None)
    trainer = Trainer(
        network, batches, EpisodeLoss(SPEC) if episodic else classification_loss, torch.bfloat16
    )
    modes = iter(["error"] * 4 + ["default"])  # from the first step's end to the last one's
    try:
        assert trainer.epoch(1, 0, lambda: torch.cuda.set_sync_debug_mode(next(modes))) > 0
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_tasks_adapted_together_match_the_cpus_loop(network, splits):
    episodes = sample_episodes(splits.test, SPEC, 9)
    logits = [
        Adapter(copy.deepcopy(network).to(device), splits.test, "float32").logits(
            episodes, 1e-4, [3]
        )
        for device in ("cpu", GPU)
    ]
    assert_close(*logits, atol=0.05, rtol=0)


def test_the_largest_paper_step_fits_a_16_gb_card():
    labels = torch.arange(100) % 5
    images = ImageSet.from_tensors(torch.zeros(100, 84, 84, 3).byte(), labels, "abcde")
    spec = PAPER.tasks.spec(5)
    batches = Batches(images, replace(PAPER.meta, steps=2), spec)
    torch.cuda.reset_peak_memory_stats()
    Trainer(PAPER.model.build().to(GPU), batches, EpisodeLoss(spec), torch.float16).epoch(1, 0)
    assert torch.cuda.max_memory_allocated() < 14e9


@pytest.mark.parametrize("id", EXPERIMENTS)
def test_every_experiment_runs_on_the_gpu(id):
    table = reproduce(id, Study.open("smoke", device="cuda")).table
    assert table.value.between(0, 100).all() and len(table) > 0
