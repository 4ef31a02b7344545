import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import blobs
from torch.testing import assert_close

from fslib import UserError
from fslib.episodes import EpisodeSpec
from fslib.scores import Scores
from fslib.training import Monitor, Recipe, dense_train, metatrain, pretrain
from fslib.training.batches import Batches
from fslib.training.dense import DenseLoss
from fslib.training.engine import Trainer, fit
from fslib.training.stages import EpisodeLoss, classification_loss

pytestmark = pytest.mark.usefixtures("cache")
SPEC = EpisodeSpec(3, 2, 3)
SMALL = {"spec": SPEC, "monitor": Monitor(20)}
RECIPE = Recipe(2, 16, 0.05, min_area=0.5, flip=True, select="last")


def weights(run):
    return run.network.state_dict()


def test_the_episode_loss_by_hand(network):
    # Prototypes on the axes; the queries' cosines are (0.6, 0.8) and (0, 1); the scale is 10.
    embeddings = torch.tensor([[2.0, 0.0], [0.0, 5.0], [3.0, 4.0], [0.0, 1.0]])
    spec = EpisodeSpec(2, 1, 1)
    expected = (math.log(1 + math.exp(2)) + math.log(1 + math.exp(-10))) / 2
    assert EpisodeLoss(spec)(network, embeddings, spec.labels[None]).item() == pytest.approx(
        expected
    )


def test_the_dense_loss_matches_a_loop(network):
    network, labels = network.with_classifier("abcde", "cosine"), torch.tensor([4, 1])
    maps, losses = torch.randn(2, 32, 3, 4, generator=torch.Generator().manual_seed(0)), []
    for image, label in zip(maps, labels, strict=True):
        for cell in image.flatten(1).T:
            logits = 10 * F.cosine_similarity(cell[None], network.classifier.weight)
            losses.append(-logits.log_softmax(0)[label])
    assert_close(DenseLoss()(network, maps, labels), torch.stack(losses).mean())


def test_the_schedules_by_hand():
    steps = Recipe(4, 1, 0.1, milestones=(1, 3))
    assert [steps.rate(s, 10) for s in (9, 10, 29, 30)] == pytest.approx([0.1, 0.01, 0.01, 0.001])
    cycle = Recipe(1, 1, 0.3, schedule="one-cycle")
    assert [cycle.rate(s, 10) for s in (0, 1, 9)] == pytest.approx([0.1, 0.3, 0.3 / 17])


def test_the_engine_matches_a_plain_sgd_loop(network, splits):
    network, recipe = network.with_classifier(splits.base.classes), replace(RECIPE, milestones=(1,))
    plain, batches = copy.deepcopy(network).train(), Batches(splits.base, recipe)
    trainer = Trainer(network, batches, classification_loss, torch.float32)
    optimizer = torch.optim.SGD(plain.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1])
    for epoch in (1, 2):
        trainer.epoch(epoch, seed=3)
        seed = int(np.random.SeedSequence([3, epoch]).generate_state(1)[0])
        for images, labels in batches.epoch(seed, [slice(None)], plain):
            optimizer.zero_grad()
            F.cross_entropy(plain.classifier(plain(images)), labels).backward()
            optimizer.step()
        schedule.step()
    assert_close(network.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def test_an_epoch_shows_each_image_once_with_its_label(network):
    images = blobs([8, 12, 4])
    seen = list(Batches(images, Recipe(1, 6, 0.1)).epoch(0, [slice(0, 2), slice(2, 6)], network))
    inputs, labels = (torch.cat(part) for part in zip(*seen, strict=True))
    which = torch.cdist(inputs.flatten(1), network.prepare(images.pixels()).flatten(1)).argmin(1)
    assert sorted(which.tolist()) == list(range(24))
    assert torch.equal(labels, images.labels[which])


@pytest.mark.parametrize("stage, batch, chunk", [(pretrain, 16, 5), (metatrain, 3, 2)])
def test_accumulating_gradients_equals_the_whole_batch(stage, batch, chunk, network, splits):
    recipe = replace(RECIPE, batch=batch, lr=0.01, freeze_bn=True)
    whole, parts = (
        stage(network, splits, replace(recipe, chunk=c), precision="float32", **SMALL)
        for c in (0, chunk)
    )
    assert_close(weights(parts), weights(whole), atol=1e-5, rtol=0)


def test_a_seed_repeats_its_result_and_another_does_not(network, splits, tmp_path, monkeypatch):
    runs = []
    for i, seed in enumerate((1, 1, 2)):
        monkeypatch.setenv("FSLIB_CACHE", str(tmp_path / str(i)))
        torch.manual_seed(i)  # the global generator must not matter
        runs.append(pretrain(network, splits, RECIPE, seed=seed, **SMALL))
    assert runs[0].network.fingerprint == runs[1].network.fingerprint != runs[2].network.fingerprint


def test_both_stages_learn_and_leave_their_start_alone(network, splits):
    before = network.fingerprint
    first = pretrain(network, splits, replace(RECIPE, epochs=6), **SMALL)
    second = metatrain(first.network, splits, Recipe(2, 2, 0.01, steps=4, select="last"), **SMALL)
    assert first.history.loss.iloc[-1] < 0.6 * first.history.loss.iloc[1]
    assert first.network.head.scale == 10 != second.network.head.scale
    assert second.history.val[0] == first.history.val.iloc[-1]  # epoch 0 is the classifier
    assert network.fingerprint == before


def test_a_finished_run_is_reused_until_something_that_matters_changes(
    network, splits, monkeypatch
):
    run = pretrain(network, splits, RECIPE, **SMALL)
    changed = [
        pretrain(network, splits, replace(RECIPE, lr=0.04), **SMALL),
        pretrain(network, splits.hold_out(1), RECIPE, **SMALL),
        pretrain(network, replace(splits, val=splits.test, test=splits.val), RECIPE, **SMALL),
        pretrain(network.at_size(12), splits, RECIPE, **SMALL),
        pretrain(network, splits, RECIPE, classifier="cosine", **SMALL),
    ]
    assert len({r.checkpoint for r in (run, *changed)}) == 6
    monkeypatch.setattr(Trainer, "epoch", None)
    assert pretrain(network, splits, RECIPE, **SMALL).network.fingerprint == run.network.fingerprint


@pytest.mark.parametrize("val, chosen", [([5, 4, 3], 0), ([1, 9, 2], 1), ([1, 7, 7], 1)])
def test_validation_alone_chooses_the_epoch(val, chosen, network, splits, tmp_path):
    network, seen = network.with_classifier(splits.base.classes), []

    def watch(current):
        seen.append(current.fingerprint)
        epoch = len(seen) - 1
        return {"val": Scores(np.array([val[epoch]])), "test": Scores(np.array([10.0 * epoch]))}

    batches = Batches(splits.base, replace(RECIPE, select="best"))
    run = fit(network, batches, classification_loss, watch, tmp_path / "run", 0, torch.float32)
    assert (run.epoch, run.network.fingerprint) == (chosen, seen[chosen])
    assert len(set(seen)) == 3


def test_test_classes_never_change_the_weights(network, splits):
    options = {"spec": SPEC, "monitor": Monitor(20, curves=True)}
    recipe = replace(RECIPE, select="best")
    other = replace(splits, test=blobs([9] * 4, "x", seed=9))
    one, two = (pretrain(network, data, recipe, **options) for data in (splits, other))
    assert one.checkpoint != two.checkpoint
    assert one.network.fingerprint == two.network.fingerprint


def test_frozen_batch_norm_keeps_its_statistics_but_learns_its_scale(network, splits):
    run = metatrain(
        network, splits, Recipe(1, 2, 0.1, steps=2, freeze_bn=True, select="last"), **SMALL
    )
    before, after = network.encoder[0].first[1], run.network.encoder[0].first[1]
    assert torch.equal(before.running_mean, after.running_mean)
    assert not torch.equal(before.weight, after.weight)


@pytest.mark.parametrize("pretrained", [True, False])
def test_base_training_moves_the_last_stage_alone_unless_from_scratch(pretrained, network, splits):
    recipe = replace(RECIPE, lr=0.01, freeze_bn=pretrained)
    run = dense_train(network, splits, recipe, pretrained=pretrained, **SMALL)
    old, new = network.encoder.state_dict(), run.network.encoder.state_dict()
    moved = {name[0] for name in old if not torch.equal(old[name], new[name])}
    assert moved == ({"3"} if pretrained else {"0", "1", "2", "3"})
    assert run.network.classifier.scale != 10


def test_base_training_starts_each_class_at_its_mean_embedding(network, splits):
    options = {"pretrained": True, "precision": "float32", **SMALL}
    start = dense_train(network, splits, replace(RECIPE, epochs=0), **options).network
    mean = network(network.prepare(splits.base.pixels(splits.base.labels == 2))).mean(0)
    assert_close(start.classifier.weight[2], mean / mean.norm())


def test_a_cut_off_training_state_is_named_and_kept(network, splits):
    run = pretrain(network, splits, RECIPE, **SMALL)
    state = run.checkpoint.with_name("unfinished.pt")
    state.write_bytes(run.checkpoint.read_bytes()[:100])
    run.checkpoint.unlink()
    with pytest.raises(UserError, match="unfinished.pt is cut off"):
        pretrain(network, splits, RECIPE, **SMALL)
    assert state.stat().st_size == 100


def test_a_run_that_diverges_says_so(network, splits):
    with pytest.raises(UserError, match="diverged"):
        pretrain(network, splits, replace(RECIPE, lr=1e20), **SMALL)


@pytest.mark.parametrize(
    "change", [{"lr": -1}, {"batch": 0}, {"optimizer": "lion"}, {"lr": math.nan}]
)
def test_a_bad_recipe_is_refused(change):
    with pytest.raises(UserError, match=next(iter(change))):
        replace(RECIPE, **change)


def test_an_overflow_in_the_first_step_leaves_the_momentum_at_zero():
    weight = torch.nn.Parameter(torch.ones(1000))
    optimizer = replace(RECIPE, weight_decay=0).build_optimizer([weight])
    scaler = torch.amp.GradScaler("cpu")
    for slope in (math.inf, 2.0):
        optimizer.zero_grad()
        scaler.scale(slope * weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(weight.data, torch.full((1000,), 1 - 0.05 * 2))
