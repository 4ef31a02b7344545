from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import blobs
from torch.testing import assert_close

from fslib import UserError
from fslib.data import ImageSet
from fslib.episodes import EpisodeSpec, _without_replacement, sample_episodes
from fslib.evaluation import encode, evaluate, predict, score
from fslib.scores import Scores

SPEC = EpisodeSpec(3, 2, 4)


@pytest.fixture
def images():
    return blobs([6, 9, 20, 7, 11])


@pytest.mark.parametrize("seed", range(8))
def test_episodes_repeat_no_image_or_class_and_label_truly(seed):
    random = np.random.default_rng(seed)
    spec = EpisodeSpec(*random.integers([2, 1, 1], [7, 5, 6]).tolist())
    images = blobs((spec.shots + spec.queries + random.integers(0, 4, spec.ways + seed)).tolist())
    episodes = sample_episodes(images, spec, 200, seed)
    for support, queries, classes in zip(
        episodes.support, episodes.queries, episodes.classes, strict=True
    ):
        assert len({*support.tolist(), *queries.tolist()}) == len(spec.labels)
        assert len(set(classes.tolist())) == spec.ways
    assert torch.equal(images.labels[episodes.index], episodes.classes[:, spec.labels])


def test_every_ordered_draw_is_equally_likely():
    # One uniform number from each equal slice of the cube must give each of the 5*4*3 draws once.
    grid = np.meshgrid(*((np.arange(n) + 0.5) / n for n in (5, 4, 3)))
    draws = _without_replacement(np.stack(grid).reshape(3, -1), 5).T
    assert len({tuple(draw) for draw in draws if len(set(draw)) == 3}) == 60


def test_each_image_of_a_class_is_as_often_support_as_any_other(images):
    episodes = sample_episodes(images, SPEC, 20_000)
    times = Counter(episodes.support.flatten().tolist())
    for image, label in enumerate(images.labels):
        expected = 20_000 * (3 / 5) * 2 / int(images.counts[label])
        assert abs(times[image] - expected) < 5 * expected**0.5


def test_a_seed_repeats_and_more_episodes_only_extend_the_list(images):
    many = sample_episodes(images, SPEC, 20_000, seed=4)
    assert torch.equal(many.index[:9000], sample_episodes(images, SPEC, 9000, seed=4).index)
    assert not torch.equal(many.index[:9], sample_episodes(images, SPEC, 9, seed=5).index)


def test_fewer_shots_keep_the_queries(images):
    episodes = sample_episodes(images, SPEC, 5)
    one = episodes.with_shots(1)
    assert torch.equal(one.queries, episodes.queries)
    assert torch.equal(images.labels[one.support], episodes.classes)


def test_too_little_data_is_refused_by_name(images):
    with pytest.raises(UserError, match="Class 'c0' has 6 images, but a 3-way 2-shot .* needs 7"):
        sample_episodes(images, EpisodeSpec(3, 2, 5), 1)
    with pytest.raises(UserError, match="only 5 classes .* needs 6"):
        sample_episodes(images, EpisodeSpec(6, 1, 1), 1)


@pytest.mark.parametrize("numbers", [(1, 1, 1), (5, 0, 1), (5, 1, -2), (5, 1.5, 1)])
def test_an_impossible_episode_is_refused(numbers):
    with pytest.raises(UserError, match="whole number"):
        EpisodeSpec(*numbers)


def test_scores_match_a_loop_over_queries(images):
    features = torch.randn(len(images), 3000, generator=torch.Generator().manual_seed(0))
    episodes = sample_episodes(images, SPEC, 50)  # several blocks at this length
    expected = []
    for support, queries in zip(episodes.support, episodes.queries, strict=True):
        truth = images.labels[support]
        centres = {int(c): features[support[truth == c]].mean(0) for c in truth}
        right = [
            max(centres, key=lambda c: F.cosine_similarity(features[q], centres[c], 0))  # noqa: B023
            == images.labels[q]
            for q in queries
        ]
        expected.append(100 * np.mean(right))
    assert score(features, episodes).values == pytest.approx(expected)


def test_encoding_each_image_once_equals_encoding_each_episode(images, network):
    episodes = sample_episodes(images, SPEC, 3)
    expected = []
    for index in episodes.index:
        features = network(network.prepare(images.pixels(index)))
        logits = network.head(features[:6], SPEC.labels[:6], features[6:], 3)
        expected.append(100 * (logits.argmax(1) == SPEC.labels[6:]).float().mean().item())
    assert evaluate(network, images, episodes, "float32").values == pytest.approx(expected)


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_querys_score_does_not_depend_on_the_other_queries(images, network, precision):
    network.train()  # even a network left in training mode must not pool its batch's statistics
    episode = sample_episodes(images, SPEC, 1)
    changed = images.pixels()
    changed[episode.queries[0, 1:]] = 255
    logits = []
    for pixels in (images.pixels(), changed):
        altered = ImageSet.from_tensors(pixels, images.labels, images.classes)
        features = encode(network, altered, precision=precision)[episode.index[0]]
        logits.append(network.head(features[:6], SPEC.labels[:6], features[6:], 3))
    assert torch.equal(logits[0][0], logits[1][0])
    assert not torch.allclose(logits[0][1], logits[1][1])
    assert network.training


def test_half_precision_embeddings_are_close_to_float32(images, network):
    half, full = (encode(network, images, precision=p) for p in ("bfloat16", "float32"))
    assert F.cosine_similarity(half, full).min() > 0.999
    assert_close(full, network(network.prepare(images.pixels())))  # folding changes nothing


def test_broken_embeddings_and_foreign_episodes_are_refused(images, network):
    episodes = sample_episodes(images, SPEC, 2)
    with pytest.raises(UserError, match="not finite"):
        predict(torch.full((len(images), 2), torch.nan), episodes)
    with pytest.raises(UserError, match="other images"):
        evaluate(network, replace(images, source="other"), episodes)


def test_the_interval_and_the_paired_difference_by_hand():
    a, b = Scores(np.array([10.0, 50, 90, 70]), "x"), Scores(np.array([8.0, 46, 84]), "x")
    assert (a - b).mean == 4
    assert (a - b).ci95 == pytest.approx(1.96 * 2 / 3**0.5)
    assert f"{a - b:+}" == "+4.00 ± 2.26"


def test_only_scores_from_the_same_episodes_can_be_paired(images):
    features = images.pixels().flatten(1).float()
    one, other = (score(features, sample_episodes(images, SPEC, 9, seed)) for seed in (0, 1))
    with pytest.raises(UserError, match="cannot be paired"):
        one - other
    assert not (one - score(features, sample_episodes(images, SPEC, 4))).values.any()
