"""A reader's own parts, beside Table 1."""

import pytest
import torch
from torch import nn

from fslib import UserError
from fslib.experiments import Study, reproduce
from fslib.experiments.idea import beside_table_1
from fslib.models import Architecture, Network, PrototypeHead
from fslib.report.tables import comparison
from fslib.storage import cache_folder
from fslib.training.stages import classification_loss


@pytest.fixture
def study():
    return Study.open("smoke", device="cpu")


def gain(record, shot=1):
    return record.scores(method="mine", shot=shot) - record.scores(
        method="Classifier-Baseline", shot=shot
    )


@pytest.mark.parametrize("parts", [{"head": PrototypeHead()}, {"loss": classification_loss}])
def test_the_baselines_own_parts_give_the_baseline(parts, study):
    record = beside_table_1(study, "mine", **parts)
    assert not gain(record).values.any() and not gain(record, 5).values.any()
    assert len(reproduce("meta-table-1", study).table) == 4


def test_a_changed_variable_behind_a_loss_is_never_served_from_the_cache(study):
    def loss(*batch):
        return sign * classification_loss(*batch)

    changed = []
    for sign in (1, -1):  # noqa: B007
        changed.append(gain(beside_table_1(study, "mine", loss=loss)).values.any())
    assert changed == [False, True] and not list(cache_folder("runs").glob("idea-*"))


def test_an_encoder_is_copied_and_paired(study):
    encoder = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    before = encoder[0].weight.clone()
    record = beside_table_1(study, "mine", encoder=encoder)
    assert torch.equal(encoder[0].weight, before)
    assert comparison(record).loc["mine", ("1-shot", "gain")] == f"{gain(record):+}"
    with pytest.raises(UserError, match="a name of its own"):
        beside_table_1(study, "Meta-Baseline")


def test_editing_an_encoders_code_changes_its_fingerprint():
    def fingerprint(forward):
        return Network(
            type("Mine", (nn.Module,), {"forward": forward})(), Architecture()
        ).fingerprint

    assert fingerprint(lambda _, x: 2 * x) == fingerprint(lambda _, x: 2 * x)
    assert fingerprint(lambda _, x: 2 * x) != fingerprint(lambda _, x: 3 * x)
    assert fingerprint(lambda _, x: x.relu()) != fingerprint(lambda _, x: x.tanh())
