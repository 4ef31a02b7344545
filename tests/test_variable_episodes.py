"""Meta-Dataset's sampler, and training on several sources."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import blobs

from fslib import UserError
from fslib.data.images import Related
from fslib.data.lists import class_list
from fslib.evaluation import encode
from fslib.training import Recipe
from fslib.training.batches import Batches
from fslib.training.engine import Trainer
from fslib.training.sources import Mixture, MultiHeadLoss, VariableTasks, variable_task_loss
from fslib.variable_episodes import (
    PADDING,
    QUERY,
    SUPPORT,
    evaluate_variable,
    sample_variable_episodes,
    task_sizes,
)


def test_task_sizes_by_hand():
    # Q = 6 // 2 = 3; budget = ceil(1.5) + ceil(8.5) + ceil(50) = 61; shares 6 : 40 : 100 of 58.
    shots, queries = task_sizes(np.array([6, 20, 200]), 0.5, np.array([0, 1, -1]))
    assert (shots.tolist(), queries) == ([3, 16, 40], 3)
    shots, queries = task_sizes(np.full(10, 600), 1.0, np.zeros(10))
    assert (shots.tolist(), queries) == ([50] * 10, 10)  # the budget stops at 500


@pytest.mark.parametrize("seed", range(3))
def test_every_task_is_well_formed(seed):
    images = blobs(np.random.default_rng(seed).integers(2, 150, 60).tolist(), side=1)
    tasks = sample_variable_episodes(images, 150, seed)
    ways = (tasks.classes >= 0).sum(1)
    assert ways.min() < 9 and ways.max() > 46 and ways.min() >= 5
    for index, marks, classes, n in zip(tasks.index, tasks.marks, tasks.classes, ways, strict=True):
        labels, roles = marks.T
        used = roles != PADDING
        assert len(index[used].unique()) == used.sum()  # no query is also a support image
        assert torch.equal(images.labels[index[used]], classes[labels[used]])
        shots, queries = (labels[roles == r].bincount(minlength=n) for r in (SUPPORT, QUERY))
        assert shots.min() >= 1 and shots.sum() <= 500
        assert set(queries.tolist()) == {min(10, int(images.counts[classes[:n]].min()) // 2)}
    fewer = sample_variable_episodes(images, 7, seed)
    assert torch.equal(fewer.index, tasks.index[:7]) and fewer.series == tasks.series


def test_a_task_keeps_within_one_family():
    images = blobs([4] * 20, side=1)
    families = (
        images.classes[:6],
        (*images.classes[6:16], "of another split"),
        images.classes[16:],
    )
    for whole, sizes in ((False, set(range(5, 11))), (True, {6, 10})):
        tasks = sample_variable_episodes(images, 200, related=Related(families, whole))
        drawn = [set(row[row >= 0].tolist()) for row in tasks.classes]
        assert all(each <= set(range(6)) or each <= set(range(6, 16)) for each in drawn)
        assert set(map(len, drawn)) == sizes
    with pytest.raises(UserError, match="No family"):
        sample_variable_episodes(images, 1, related=Related(families[2:]))


def test_imagenets_families_reach_every_class_and_stay_within_a_split():
    listed = class_list("meta_dataset").query("dataset == 'ilsvrc_2012'")
    for split, groups in class_list("imagenet_groups").groupby("split"):
        families = groups.classes.str.split()
        assert set(families.sum()) == set(listed["class"][listed.split == split])
        assert families.map(len).between(5, 392).all()


def test_variable_accuracy_matches_a_loop(network):
    images = blobs([5, 30, 9, 12, 40, 7, 8])
    tasks, features = sample_variable_episodes(images, 6), encode(network, images, False, "float32")
    expected = []
    for index, (labels, roles) in zip(tasks.index, tasks.marks.mT, strict=True):
        members = [index[(roles == SUPPORT) & (labels == c)] for c in range(labels.max() + 1)]
        centres = torch.stack([features[each].mean(0) for each in members])
        guesses = [
            F.cosine_similarity(features[q], centres).argmax() for q in index[roles == QUERY]
        ]
        expected.append(100 * (torch.stack(guesses) == labels[roles == QUERY]).float().mean())
    found = evaluate_variable(network, images, tasks, "float32")
    assert found.values == pytest.approx(np.array(expected), abs=1e-3)


def test_padding_changes_no_step(network, monkeypatch):
    recipe = Recipe(1, 2, 0.1, steps=2, freeze_bn=True, chunk=1)
    tasks, weights = Mixture((VariableTasks(blobs([7] * 6), recipe, None),), recipe), []
    for multiple in (1, 40):
        monkeypatch.setattr("fslib.training.sources.PAD_TO", multiple)
        copy = network.with_classifier(())
        Trainer(copy, tasks, variable_task_loss, torch.float32).epoch(1, 0)
        weights.append(copy.state_dict())
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    assert weights[0]["head.scale"] != 10


def test_the_first_source_gets_half_of_the_batches_and_no_batch_is_mixed(network):
    recipe, images = Recipe(1, 4, 0.1, steps=600), blobs([8] * 4)
    sources = tuple(Batches(images.subset(images.labels == i), recipe) for i in range(4))
    parts = list(Mixture(sources, recipe).epoch(0, [slice(0, 1), slice(1, 4)], network))
    steps = [torch.cat([a, b]) for (_, a), (_, b) in zip(parts[::2], parts[1::2], strict=True)]
    assert len(steps) == 600 and all(len(labels.unique()) == 1 for labels in steps)
    counts = Counter(int(labels[0]) for labels in steps)
    assert [counts[i] for i in range(4)] == pytest.approx([300, 100, 100, 100], abs=35)
    assert Mixture(sources, replace(recipe, steps=0)).steps == 2


def test_each_source_has_a_head_of_its_own(network):
    network, labels = network.with_classifier("abcde"), torch.tensor([2, 4, 3])
    embeddings = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    loss = MultiHeadLoss(torch.tensor([0, 0, 1, 1, 1]))(network, embeddings, labels)
    torch.testing.assert_close(
        loss, F.cross_entropy(network.classifier(embeddings)[:, 2:], labels - 2)
    )
    loss.backward()
    assert not network.classifier.weight.grad[:2].any() and network.classifier.weight.grad[2:].any()
