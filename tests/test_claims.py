"""From records to effects, intervals and verdicts."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest

from fslib import UserError
from fslib.claims import CLAIMS, Effect, committed_records
from fslib.claims.attention import CUB, MINI
from fslib.claims.verdicts import (
    HOLDS,
    INCONCLUSIVE,
    REVERSED,
    UNTESTABLE,
    of_claim,
    of_effect,
    of_part,
    seed_spread,
)
from fslib.experiments import EXPERIMENTS
from fslib.experiments.priors import PLACES
from fslib.records import Record, published
from fslib.report.claims import scoreboard, tally
from fslib.scores import Scores
from fslib.storage import PROJECT
from fslib.uncertainty import class_interval, seed_interval

NOISE = np.array([-1.0, 1.0])  # shared by every cell, so pairing cancels it


@pytest.fixture(scope="module")
def papers():
    """The published tables, as records."""
    records = {}
    for id in EXPERIMENTS:
        record = records[id] = Record(id, PROJECT, {"notes": {"prior": PLACES}})
        for cell in published(id).to_dict("records"):
            cell = {k: v for k, v in cell.items() if k not in ("way", "shot") or v is not None}
            split = "base" if "classes=base" in cell["setting"] else "test"
            record.add(cell | {"split": split, "seed": 0}, Scores(cell["value"] + NOISE, id))
    return {id: record for id, record in records.items() if record.rows}


@pytest.mark.parametrize(
    "id, table, shot, quoted",
    [
        ("A1", CUB, 5, 1.86),
        ("A2", MINI, 1, 1.70 + 0.26),
        ("A3", CUB, 1, 41.88),
        ("A4", CUB, 1, 41.88 - 4.54),
        ("A5", CUB, 5, 2.16),
        ("A6", MINI, 1, 3.41 - (4.54 - 3.41)),
        ("A7", CUB, 5, 8.20),
        ("A8", CUB, 5, 8.20 - 0.84),
        ("A9", MINI, 1, 1.47),
        ("A10", CUB, 1, 80.68 - 71.78),
        ("A11", MINI, 1, 65.80 - 61.66),
        ("A12", CUB, 1, 0.89 - 1.86),
    ],
)
def test_each_attention_claim_gives_the_papers_effect(id, table, shot, quoted, papers):
    effect = next(e for e in CLAIMS[id].effects(papers) if (e.table, e.shot) == (table, shot))
    assert (effect.ours, effect.paper) == pytest.approx((quoted, quoted), abs=1e-3)
    assert effect.paired == (id not in ("A4", "A11"))
    assert effect.ci95 == pytest.approx(1.96 * math.sqrt(2) * (id == "A11"), abs=1e-3)


@pytest.mark.parametrize(
    "id, quoted",
    [
        ("M1", [4.26, 0.55, 2.88, 3.63]),
        ("M2", [4.26 - 1.50, 0.55 + 0.45, 2.88, 3.63]),
        ("M4", [3.58, 2.81, 0.62, 0.13]),
        ("M6", [4.79, 5.07, 0.32, 0.93]),
        ("M8", [4.29, 0.31, 3.14, 0.52]),
        ("M9", [4.24 - 1.53, 2.81 - 0.76]),
        ("M10", [1.53 - 0.76, 4.24 - 2.81]),
        ("M14", [1.31, 5.60]),
        ("M15", [-1.35, 0.51, 1.18, 0.76]),
        ("M16", [0] * 10),
    ],
)
def test_each_meta_claim_gives_the_papers_effects(id, quoted, papers):
    effects = CLAIMS[id].effects(papers)
    assert [e.ours for e in effects] == pytest.approx(quoted, abs=1e-3)
    assert [e.paper for e in effects] == pytest.approx(quoted, abs=1e-3)


def test_m17_sorts_the_sources_as_the_papers_table_does(papers):
    effects = CLAIMS["M17"].effects(papers)
    assert len(effects) == 20 and min(e.paper for e in effects) > 0


def curves(id, about, splits, **columns):
    record, names = Record(id, PROJECT, about), {"dataset": "", "backbone": ""} | columns
    for split, values in splits.items():
        for epoch, value in enumerate(values):
            cell = {"split": split, "epoch": epoch, "shot": 1, "seed": 0, **names}
            record.add(cell, Scores(value + NOISE, split))
    return {id: record}


def test_validation_picks_the_peak_and_the_recipe_the_decay():
    splits = {"val": [1, 5, 3, 2], "test": [1, 6, 9, 4], "base": [1, 2, 4, 7]}
    figure = curves("meta-figure-4", {}, splits, backbone="ResNet-18 (width 16)")
    assert [e.ours for e in CLAIMS["M5"].effects(figure)] == [6 - 4, 7 - 2]
    about = {"recipes": {"from_scratch": {"milestones": [2]}}}
    assert [e.ours for e in CLAIMS["M7"].effects(curves("meta-figure-5", about, splits))] == [5, 3]
    del splits["val"]
    assert CLAIMS["M5"].effects(curves("meta-figure-4", {}, splits, backbone="ResNet-18")) == []


def effect(id, ours, part=0, by_seed=None):
    return Effect(CLAIMS[id].parts[part], "", 1, ours, 0.1, True, by_seed or (ours,), math.nan, "")


@pytest.mark.parametrize(
    "measured, verdict",
    [
        (effect("M1", 0.6), HOLDS),
        (effect("M1", -0.6), REVERSED),
        (effect("M1", 0.4), INCONCLUSIVE),  # one seed, and within the spread
        (effect("A1", 0.4), HOLDS),  # but one network
        (effect("M16", -0.4), HOLDS),  # it claims no gain
        (effect("M16", -0.6), REVERSED),
        (effect("A1", 0.05), INCONCLUSIVE),
        (effect("M1", 0.4, by_seed=(0.35, 0.4, 0.45)), HOLDS),
        (effect("M1", 1.0, by_seed=(0.2, 1.0, 1.8)), INCONCLUSIVE),
    ],
)
def test_the_rule_for_an_effect(measured, verdict):
    assert of_effect(measured, spread=0.5) == verdict


def test_the_rule_for_parts_and_claims():
    assert of_part([HOLDS, HOLDS, INCONCLUSIVE]) == HOLDS
    assert of_part([HOLDS, INCONCLUSIVE]) == of_part([HOLDS, HOLDS, REVERSED]) == INCONCLUSIVE
    assert of_part([HOLDS, REVERSED, REVERSED], somewhere=True) == HOLDS
    for first, second, verdict in (
        (1, 1, HOLDS),
        (1, 0, INCONCLUSIVE),
        (1, -1, INCONCLUSIVE),
        (0, -1, REVERSED),
    ):
        assert (
            of_claim(CLAIMS["M6"], [effect("M6", first), effect("M6", second, 1)], 0.5) == verdict
        )
    assert of_claim(CLAIMS["M3"], [], 0.5) == of_claim(CLAIMS["M1"], [], 0.5) == UNTESTABLE


def test_the_seed_spread_is_the_widest_range_of_a_cell():
    record = Record("meta-table-1", PROJECT, {})
    for seed, values in enumerate([(50, 70), (51, 70.5), (49.5, 70)]):
        for shot, value in zip((1, 5), values, strict=True):
            record.add({"method": "a", "shot": shot, "seed": seed}, Scores(value + NOISE))
        assert seed_spread(record) == [math.inf, 1, 1.5][seed]


def test_the_seed_interval_by_hand():
    assert seed_interval([1, 2, 3]) == pytest.approx(4.303 / math.sqrt(3), abs=1e-3)


def test_the_class_interval_covers_what_the_episode_interval_does_not():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        effects, classes = random.normal(0, 4, 20), random.random((400, 20)).argsort()[:, :5]
        scores = Scores(effects[classes].mean(1) + random.normal(0, 2, 400), "", classes)
        covered.append([abs(scores.mean) < w for w in (class_interval(scores), scores.ci95)])
    by_class, by_episode = np.mean(covered, axis=0)
    assert 0.91 < by_class < 0.99 and by_episode < 0.4
    with pytest.raises(UserError, match="more classes"):
        class_interval(replace(scores, classes=np.tile(np.arange(5), (400, 1))))


@pytest.fixture(scope="module")
def records():
    return committed_records()


@pytest.fixture(scope="module")
def board(records):
    return scoreboard(records)


def test_the_scoreboard_has_every_claim_and_measures_all_that_can_be(board):
    assert list(board.index) == [f"A{i + 1}" for i in range(12)] + [f"M{i + 1}" for i in range(17)]
    assert list(board.index[board.ours == ""]) == ["A11", "M3"]
    assert list(board.index[board.verdict == UNTESTABLE]) == ["A11", "M3"]


def test_the_scoreboard_changes_when_a_record_does(records, board):
    changed = copy.deepcopy(records[CUB])
    for cell in changed.select(split="test", attention="yes").cell:
        changed.arrays[cell] -= 20
    after = scoreboard(records | {CUB: changed})
    assert (board.verdict["A1"], after.verdict["A1"]) == (HOLDS, INCONCLUSIVE)
    assert after.ours["A1"].startswith("-") and after.loc["M1"].equals(board.loc["M1"])


@pytest.mark.parametrize("page", ["README.md", "book/index.md"])
def test_the_front_pages_sum_up_the_committed_scoreboard(page, board):
    text = " ".join((PROJECT / page).read_text(encoding="utf-8").split())
    assert tally(board) in text
    for verdict in (HOLDS, REVERSED):
        assert ", ".join(board.index[board.verdict == verdict]) in text
