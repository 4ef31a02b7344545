import math

import pytest
import torch
from torch.testing import assert_close

from fslib import UserError
from fslib.attention import (
    attention,
    centre_weights,
    certainty,
    dense_logits,
    norm_weights,
    normalise,
    pool,
    share_on_object,
)


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_certainty_by_hand():
    logits = 2 * torch.tensor([[1.0, 1.0], [3.0, 1.0], [1.0, 1e-30]], dtype=torch.float64).log()
    entropy = -(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25))
    assert certainty(logits, 2).tolist() == pytest.approx([0, 1 - entropy, 1])


@pytest.mark.parametrize("temperature", [0.01, 0.5, 2.6, 100])
def test_certainty_equals_the_literal_equation_in_double_precision(temperature):
    logits = 0.3 * randn(50, 365)
    p = (logits.double() / temperature).softmax(-1)
    literal = 1 + torch.xlogy(p, p).sum(-1) / math.log(365)
    assert_close(certainty(logits, temperature), literal, rtol=1e-7, atol=0)


def test_the_map_tends_to_the_logit_variance_when_hot_and_to_uniform_when_cold():
    logits = randn(2, 3, 4, 11)
    variance = logits.var(-1)
    hot, cold = (normalise(certainty(logits, t)) for t in (1e6, 1e-6))
    assert_close(hot, variance / variance.sum((1, 2), keepdim=True), atol=1e-5, rtol=0)
    assert_close(cold, torch.full((2, 3, 4), 1 / 12))


def test_an_image_with_no_certainty_gets_uniform_weights_and_leaves_others_alone():
    weights = normalise(torch.tensor([[[0.0, 0.0]], [[1e-30, 3e-30]]]))
    assert_close(weights, torch.tensor([[[0.5, 0.5]], [[0.25, 0.75]]]))


def test_attention_and_pooling_match_a_loop(network):
    prior, maps = network.with_classifier("abcde"), randn(2, 32, 3, 4)
    pooled = pool(maps, attention(prior, maps, 2.0))
    for image, found in zip(maps, pooled, strict=True):
        cells, weights = image.flatten(1).T, []
        for cell in cells:
            p = ((prior.classifier.weight @ cell + prior.classifier.bias) / 2).double().softmax(0)
            weights.append(1 + sum(x * math.log(x) for x in p.tolist()) / math.log(5))
        expected = sum(w * cell for w, cell in zip(weights, cells, strict=True)) / sum(weights)
        assert_close(found, expected)


def test_uniform_weights_give_the_average():
    maps = randn(2, 5, 3, 4)
    assert_close(pool(maps, torch.full((2, 3, 4), 1 / 12)), pool(maps))


def test_the_rivals_by_hand():
    maps = torch.tensor([[[[3.0, 0.0]], [[4.0, 10.0]]]])
    assert_close(norm_weights(maps, 2), torch.tensor([[[0.2, 0.8]]]))
    bump = centre_weights(randn(1, 2, 1, 3), 1 / 3)[0, 0]
    side = math.exp(-0.5)
    assert_close(bump, torch.tensor([side, 1, side]) / (1 + 2 * side))


def test_the_share_on_an_object_by_hand():
    mask = torch.tensor([[[1, 1, 1, 0], [1, 1, 0, 0]]]).bool()
    assert share_on_object(torch.tensor([[[0.6, 0.4]]]), mask).item() == pytest.approx(0.7)


@pytest.mark.parametrize("temperature", [0, -1, math.inf, math.nan])
def test_a_bad_temperature_is_refused(temperature):
    with pytest.raises(UserError, match="temperature"):
        certainty(randn(3), temperature)


def test_a_prior_needs_a_classifier(network):
    with pytest.raises(UserError, match="classifier"):
        dense_logits(network, randn(1, 32, 2, 2))
