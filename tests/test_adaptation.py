import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from conftest import blobs
from torch.testing import assert_close

from fslib.attention import normalise
from fslib.data import ImageSet
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.models import Architecture
from fslib.training import Adapter
from fslib.training.last_stage import divide

SPEC = EpisodeSpec(3, 2, 2)


@pytest.fixture
def images():
    return blobs([7] * 5)


@pytest.fixture
def weights(images):
    return normalise(torch.rand(len(images), 4, 4, generator=torch.Generator().manual_seed(0)))


def plain_loop(network, pixels, weights, scale, steps):
    """Stage 4 of the paper for one task, with nothing cached."""
    encoder, x = copy.deepcopy(network.encoder).eval(), network.prepare(pixels)
    optimizer = torch.optim.Adam(encoder[-1].parameters(), 1e-3)

    def logits(part):
        features = (encoder(x) * weights[:, None]).sum((2, 3))
        centres = torch.stack([features[:6][SPEC.labels[:6] == c].mean(0) for c in range(3)])
        return scale * F.normalize(features[part]) @ F.normalize(centres).T

    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(logits(slice(6)), SPEC.labels[:6]).backward()
        optimizer.step()
    return logits(slice(6, None))


@pytest.mark.parametrize("together", [1, 2])
@pytest.mark.parametrize("attend", [False, True])
def test_adaptation_matches_a_plain_loop(network, images, weights, attend, together):
    network = network.with_classifier("ab", "cosine")
    network.classifier.scale.data.fill_(7)  # as if learned in base training
    episodes, adapter = sample_episodes(images, SPEC, 3), Adapter(network, images, "float32")
    found = adapter.logits(episodes, 1e-3, [0, 4], weights if attend else None, together)
    pooling = weights if attend else torch.full_like(weights, 1 / 16)
    for i, index in enumerate(episodes.index):
        for row, steps in enumerate((0, 4)):
            expected = plain_loop(network, images.pixels(index), pooling[index], 7, steps)
            assert_close(found[row, i], expected, atol=2e-3, rtol=0)
    assert (found[0] - found[1]).abs().max() > 0.1


def test_weights_reset_between_tasks(network, images):
    before, episodes = network.fingerprint, sample_episodes(images, SPEC, 3)
    adapter = Adapter(network, images)
    last_alone = adapter.logits(replace(episodes, index=episodes.index[2:]), 1e-2, [3])
    assert torch.equal(adapter.logits(episodes, 1e-2, [3])[:, 2:], last_alone)
    assert network.fingerprint == before


def test_queries_never_touch_weights_or_statistics(network, images):
    network.train()
    episode, changed = sample_episodes(images, SPEC, 1), images.pixels()
    changed[episode.queries[0, 1:]] = 255
    logits = []
    for pixels in (images.pixels(), changed):
        altered = ImageSet.from_tensors(pixels, images.labels, images.classes)
        adapter = Adapter(network, altered)
        # Reading the queries at steps 0 and 1 must not affect step 3 either.
        logits.append(adapter.logits(replace(episode, source=altered.fingerprint), 1e-2, [0, 1, 3]))
    assert torch.equal(logits[0][:, 0, 0], logits[1][:, 0, 0])
    assert not torch.allclose(logits[0][:, 0, 1], logits[1][:, 0, 1])


@pytest.mark.parametrize(
    "name, last", [("resnet18", "layer4"), ("test_vit", "blocks.5"), ("test_convnext", "stages.3")]
)
def test_a_timm_encoder_divides_at_its_last_stage_and_adapts(name, last, images):
    network = Architecture(name, size=64).build()
    trunk, stage = divide(network.encoder)
    x = network.prepare(images.pixels(slice(2)))
    assert_close(stage(trunk(x)), network.encoder(x))
    tuned = sum(p.numel() for p in stage.parameters() if p.requires_grad)
    assert tuned == sum(p.numel() for p in network.encoder.model.get_submodule(last).parameters())
    episodes = sample_episodes(images, SPEC, 2)
    adapter = Adapter(network, images, "float32")
    logits = adapter.logits(episodes, 1e-4, [0, 1])
    assert not torch.equal(logits[0], logits[1])
    assert_close(adapter.logits(episodes, 1e-4, [0, 1], together=2), logits, atol=0.01, rtol=0)


@pytest.mark.parametrize("together", [1, 2])
def test_half_precision_adapts_as_float32_does(network, images, together):
    episodes = sample_episodes(images, SPEC, 2)
    half, full = (
        Adapter(network, images, precision).logits(episodes, 1e-3, [0, 4], together=together)
        for precision in ("bfloat16", "float32")
    )
    assert (half[1] - full[1]).abs().max() < 0.2 * (full[1] - full[0]).abs().max()
