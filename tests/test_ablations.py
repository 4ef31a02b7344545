"""The pieces that the Meta-Baseline paper's ablations need."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from conftest import blobs

from fslib.data import variants
from fslib.data.augment import jittered
from fslib.data.catalogue import load_dataset
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import auc
from fslib.models import Architecture, load_network
from fslib.models.heads import fitted_head
from fslib.training import Monitor, Recipe, metatrain
from fslib.training.batches import Batches


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shots", [1, 3])
def test_auc_is_scikit_learns_ties_included(shots):
    from sklearn.metrics import roc_auc_score

    images = blobs([12] * 4, side=1)
    features = randn(7, 5)[torch.arange(48) % 7]  # so that many queries tie
    episodes = sample_episodes(images, EpisodeSpec(2, shots, 6), 30)
    expected = []
    for support, queries, classes in zip(
        episodes.support, episodes.queries, episodes.classes, strict=True
    ):
        centroid = features[support[images.labels[support] == classes[0]]].mean(0)
        scores = F.cosine_similarity(features[queries], centroid[None]).round(decimals=5)
        expected.append(100 * roc_auc_score(images.labels[queries] == classes[0], scores))
    assert auc(features, episodes).values == pytest.approx(expected, abs=1e-3)


def test_the_fitted_head_is_a_linear_layer_trained_on_each_episode_alone():
    support, queries, labels = randn(3, 6, 4), randn(3, 7, 4) + 1, torch.arange(3).repeat(2)
    with torch.no_grad():
        together = fitted_head(support, labels, queries, 3)
    for i in range(3):
        generator, layer = torch.Generator().manual_seed(0), torch.nn.Linear(4, 3)
        start = (2 * torch.rand(5, 3, generator=generator) - 1) / 2
        layer.weight.data, layer.bias.data = start[:4].T.clone(), start[4].clone()
        optimizer = torch.optim.SGD(layer.parameters(), 0.01, 0.9, 0.9, 0.001)
        for _ in range(100):
            for batch in torch.randperm(6, generator=generator).split(4):
                optimizer.zero_grad()
                F.cross_entropy(layer(support[i, batch]), labels[batch]).backward()
                optimizer.step()
        torch.testing.assert_close(together[i], layer(queries[i]), atol=1e-4, rtol=1e-4)


def test_colour_jitter_is_torchvisions():
    import torchvision.transforms.functional as T

    images, factors = randn(3, 3, 5, 4).sigmoid(), 1 + 0.4 * randn(3, 3).tanh()
    for ours, image, (b, c, s) in zip(
        jittered(255 * images, factors), images, factors, strict=True
    ):
        theirs = T.adjust_saturation(T.adjust_contrast(T.adjust_brightness(image, b), c), s)
        torch.testing.assert_close(ours / 255, theirs)


def test_jitter_reaches_the_batches_and_changes_nothing_else(network, splits):
    plain, coloured = (
        next(Batches(splits.base, Recipe(1, 8, 0.1, jitter=j)).epoch(0, [slice(0, 8)], network))
        for j in (0, 0.4)
    )
    assert torch.equal(plain[1], coloured[1]) and not torch.allclose(plain[0], coloured[0])


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_standard_resnets_are_torchvisions_at_width_64(name):
    import torchvision

    ours, theirs = Architecture(f"tv-{name}", 40).build(), torchvision.models.get_model(name).eval()
    theirs.fc, weights = torch.nn.Identity(), ours.encoder.state_dict().values()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
    torch.testing.assert_close(
        ours(randn(2, 3, 40, 40)), theirs(randn(2, 3, 40, 40)), rtol=1e-3, atol=1e-2
    )


@pytest.mark.parametrize("metric, start", [("cosine", 10), ("euclidean", 0.1), ("unscaled", 1)])
def test_the_scale_starts_at_the_papers_value_and_only_eq_2_keeps_it(
    metric, start, network, splits
):
    recipe, options = Recipe(1, 2, 0.05, steps=2, select="last"), {"spec": EpisodeSpec(3, 1, 2)}
    run = metatrain(network, splits, recipe, metric=metric, monitor=Monitor(4), **options)
    before, after = run.history.scale
    assert before == pytest.approx(start) and (after == before) == (metric == "unscaled")
    assert load_network(run.checkpoint).head.metric == metric


def test_without_validation_classes_the_last_epoch_is_kept(network, splits):
    data, monitor = replace(splits, val=splits.val.of_classes([])), Monitor(4, curves=True)
    run = metatrain(
        network, data, Recipe(2, 1, 0.01, 1), spec=EpisodeSpec(3, 1, 2), monitor=monitor
    )
    assert run.epoch == 2 and "val" not in run.history


def test_with_nothing_to_monitor_each_shape_of_episode_is_still_its_own_run(network, splits):
    data, recipe = replace(splits, val=splits.val.of_classes([])), Recipe(1, 1, 0.01, 1)
    one, two = (metatrain(network, data, recipe, spec=EpisodeSpec(3, k, 2)) for k in (1, 2))
    assert one.network.fingerprint != two.network.fingerprint


def pictures(data):
    parts = (data.base, data.val, data.test)
    return {n: p.pixels(p.labels == i) for p in parts for i, n in enumerate(p.classes)}


@pytest.mark.parametrize("one_store", [False, True])
def test_shuffling_deals_the_same_classes_with_their_own_images(one_store, splits):
    data = variants.shuffled(splits) if one_store else splits
    mixed = variants.shuffled(data)
    assert [len(p.classes) for p in (mixed.base, mixed.val, mixed.test)] == [6, 4, 5]
    assert set(mixed.test.classes) != set(data.test.classes)
    torch.testing.assert_close(pictures(mixed), pictures(splits))


def test_a_small_variant_keeps_the_novel_classes(splits):
    small = variants.small(splits, 3, 5)
    assert small.base.counts.tolist() == [5] * 3 and small.test is splits.test


def test_shrinking_keeps_the_episodes(splits):
    low = variants.shrunk(splits, 8)
    expected = F.interpolate(
        splits.test.pixels().movedim(-1, 1).float(), 8, mode="bilinear", antialias=True
    )
    assert (low.test.pixels().movedim(-1, 1) - expected).abs().max() <= 0.51
    drawn = (sample_episodes(d.test, EpisodeSpec(3, 1, 2), 5).index for d in (low, splits))
    assert torch.equal(*drawn)


def test_tiered_letters_keep_each_script_on_one_side():
    data = load_dataset("tiny-tiered-letters")
    base, val, test = ({c.split()[0] for c in p.classes} for p in (data.base, data.val, data.test))
    assert (val, test) == ({"armenian"}, {"georgian"}) and not base & (val | test)
