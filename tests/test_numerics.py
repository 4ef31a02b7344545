"""Pins what training and evaluation compute.

If this fails, results made before and after your change are not comparable. Raise
``fslib.NUMERICS``, put the new values here under the new version, and make the records again.
"""

import pytest

from fslib import NUMERICS
from fslib.attention import attention
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import encode
from fslib.training import Adapter, Monitor, Recipe, dense_train, metatrain, pretrain

REFERENCE = {
    1: {
        "episodes": 188.0,
        "pretrain": 1.6845,
        "metatrain": 0.40187,
        "embedding": 33.934,
        "dense": 1.713,
        "attention": 0.038154,
        "adaptation": 0.74855,
    }
}


def test_the_numerics_are_those_of_their_version(network, splits, cache):
    spec, exact = EpisodeSpec(3, 2, 3), {"precision": "float32"}
    options = {"spec": spec, "monitor": Monitor(5), **exact}
    recipe = Recipe(1, 24, 0.05, schedule="one-cycle", min_area=0.3, flip=True, select="last")
    first = pretrain(network, splits, recipe, **options)
    second = metatrain(first.network, splits, Recipe(1, 2, 0.01, 2, select="last"), **options)
    dense = dense_train(first.network, splits, recipe, pretrained=True, **options)
    episodes = sample_episodes(splits.test, spec, 2)
    weights = attention(first.network, encode(first.network, splits.test, True, **exact), 2.6)
    adapted = Adapter(dense.network, splits.test, **exact).logits(episodes, 1e-3, [2], weights)
    found = {
        "episodes": episodes.index[1, :6].sum().item(),
        "pretrain": first.history.loss[1],
        "metatrain": second.history.loss[1],
        "embedding": encode(second.network, splits.test, **exact).norm().item(),
        "dense": dense.history.loss[1],
        "attention": weights.std().item(),
        "adaptation": adapted.std().item(),
    }
    assert found == pytest.approx(REFERENCE[NUMERICS], rel=2e-3)
