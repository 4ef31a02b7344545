"""Attention inside meta-training, the readout, and the speedrun's choices."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fslib import UserError
from fslib.attention import attention, pool
from fslib.data import ImageSet
from fslib.episodes import EpisodeSpec
from fslib.evaluation import encode
from fslib.experiments import Study, reproduce
from fslib.experiments.combined import Attending
from fslib.models import Architecture
from fslib.models.network import seeded
from fslib.readout import Reader, Readout
from fslib.records import committed
from fslib.report import speedrun
from fslib.report.tables import as_text
from fslib.storage import PROJECT
from fslib.training import Monitor, Recipe, metatrain, pretrain

SMALL = {"spec": EpisodeSpec(3, 1, 2), "monitor": Monitor(10)}
EVERYTHING = Readout(centre=True, temperature=2.0, mirror=True, zooms=(1.0, 1.5))


def smoke(*overrides):
    return Study.open("smoke", device="cpu", overrides=overrides)


@pytest.fixture
def prior(network):
    return network.with_classifier("abcd")


def test_an_attending_network_starts_as_the_priors_attended_embedding(prior, splits):
    maps = encode(prior, splits.val, maps=True, precision="float32")
    found = encode(Attending(prior, 2.0), splits.val, precision="float32")
    assert_close(found, pool(maps, attention(prior, maps, 2.0)), atol=1e-4, rtol=1e-3)
    assert not torch.allclose(found, pool(maps), atol=1e-3)


def test_meta_training_with_attention_leaves_the_prior_alone(prior, splits):
    recipe, before = Recipe(1, 2, 0.1, steps=2, select="last"), prior.fingerprint
    starts = (prior, Attending(prior, 1.0), Attending(prior, 9.0))
    runs = [metatrain(start, splits, recipe, **SMALL) for start in starts]
    assert len({next(run.network.encoder.parameters()).sum().item() for run in runs}) == 3
    assert runs[1].network.frozen[0].fingerprint == prior.fingerprint == before


def test_the_readout_matches_a_loop(prior, splits):
    @torch.no_grad()
    def one(pixels):
        total = 0
        for size in (16, 24):
            for view in (pixels, pixels.flip(1)):
                maps = prior.encoder(prior.at_size(size).prepare(view[None]))
                total += F.normalize(pool(maps, attention(prior, maps, 2.0)))[0]
        return total / total.norm()

    base, images = splits.base.per_class(1)[0], splits.val.per_class(1)[0]
    expected = torch.stack([one(each) for each in images.pixels()])
    expected -= torch.stack([one(each) for each in base.pixels()]).mean(0)
    assert_close(Reader(prior, base, "float32")(images, EVERYTHING), expected, atol=1e-4, rtol=0)


def test_no_image_affects_anothers_readout(prior, splits):
    reader = Reader(prior, splits.base, "float32")
    alone = reader(splits.test.subset(torch.tensor([3])), EVERYTHING)
    assert_close(reader(splits.test, EVERYTHING)[3:4], alone, atol=1e-5, rtol=0)


def test_images_grow_in_training_and_are_scored_at_the_networks_size(splits, cache):
    network, seen = Architecture("resnet10", 24, 4, pools=2).build(), []
    network.encoder.register_forward_pre_hook(lambda m, x: seen.append((m.training, x[0].shape[3])))
    recipe = Recipe(4, 16, 0.01, steps=1, optimizer="muon", sizes=(8, 16), select="last")
    run = pretrain(network, splits, recipe, **SMALL)
    assert [size for training, size in seen if training] == [8, 8, 16, 16]
    assert {size for training, size in seen if not training} == {24}
    assert run.network.architecture == network.architecture


def test_muon_learns_and_resumes_exactly():
    with seeded(0):
        layer, x = torch.nn.Linear(6, 5), torch.randn(9, 6)
    recipe = Recipe(1, 9, 0.02, optimizer="muon")

    def train(model, optimizer, steps):
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
        return loss.item()

    first = train(layer, optimizer := recipe.build_optimizer(layer.parameters()), 1)
    resumed = recipe.build_optimizer((twin := copy.deepcopy(layer)).parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert train(layer, optimizer, 30) == train(twin, resumed, 30) < first / 2


def test_muon_rounds_to_bfloat16_only_where_the_run_does():
    def update(dtype):
        weight = torch.nn.Parameter(torch.zeros(5, 8))
        weight.grad = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
        Recipe(1, 9, 1.0, optimizer="muon").build_optimizer([weight], dtype).step()
        return weight.detach()

    rounded, exact = update(torch.bfloat16), update(torch.float32)
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.1
    assert torch.equal(update(torch.float16), exact)
    assert torch.equal(update(torch.bfloat16), rounded)


def test_sizes_that_change_the_embeddings_length_are_refused():
    with pytest.raises(UserError, match="another embedding length at 32 px"):
        smoke("model.name=convnet4", "pretrain.sizes=16,32").baselines().check()


@pytest.mark.parametrize("id", ["beyond-combined", "beyond-encoders", "beyond-speedrun"])
def test_other_test_images_change_no_choice(id, tmp_path):
    study = smoke()
    data = study.dataset("tiny-letters")
    negative = ImageSet.from_tensors(255 - data.test.pixels(), data.test.labels, data.test.classes)
    study._loaded["tiny-letters"] = replace(data, test=negative)
    one, other = reproduce(id, smoke()), reproduce(id, study, tmp_path)
    assert one.notes["chosen"] == other.notes["chosen"]
    for split, same in (("val", True), ("test", False)):
        values = [record.select(split=split).value.round(3).tolist() for record in (one, other)]
        assert (values[0] == values[1]) == same


def test_the_combined_table_starts_from_table_1():
    ours, table_1 = (reproduce(id, smoke()) for id in ("beyond-combined", "meta-table-1"))
    for method in ("Classifier-Baseline", "Meta-Baseline"):
        cell = {"dataset": "letters", "method": method, "shot": 1}
        gap = ours.scores(**cell, split="test", attention="no") - table_1.scores(**cell)
        assert not gap.values.any()


def test_an_outside_encoder_is_named_a_leak_and_needs_no_classifier(network, tmp_path):
    network.save(tmp_path / "mine.pt")
    study = smoke(f"encoders.models=classifier,{tmp_path / 'mine.pt'}", "encoders.size=16")
    record = reproduce("beyond-encoders", study)
    assert record.select(split="test", shot=1).backbone.value_counts().to_dict() == {
        "Classifier-Baseline": 4,
        "mine.pt": 3,
    }
    assert "leak" in as_text(record) and str(tmp_path) not in as_text(record).split("--set")[0]
    assert "leak" not in as_text(reproduce("beyond-encoders", smoke()))


@pytest.mark.parametrize("kind", ["smoke", "committed"])
def test_the_speedrun_keeps_only_what_helps_and_tests_once(kind):
    id = "beyond-speedrun"
    record = reproduce(id, smoke()) if kind == "smoke" else committed(id)
    assert sorted(record.select(split="test").shot) == [1, 5]
    best, kept = record.scores(rung="full").mean, speedrun.rungs(record)
    for part in speedrun.PARTS:
        tried = record.scores(rung=part).mean
        assert (part in kept) == (tried > best)
        best = max(best, tried)
    assert speedrun.ladder(record).index.str.contains("not kept").sum() == 10 - len(kept)


def test_the_committed_speedrun_fits_its_hour_and_the_readme_reports_it():
    record = committed("beyond-speedrun")
    times = speedrun.minutes(record)
    assert times["full"][-1] + times["readout"][-1] < 60
    assert record.about["hardware"].endswith(", 2 threads")
    one, five = (record.scores(split="test", shot=shots).mean for shots in (1, 5))
    assert one >= 56.5 and f"{one:.1f} / {five:.1f}" in (PROJECT / "README.md").read_text("utf-8")
