import csv
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from conftest import toy_network
from PIL import Image

from fslib import UserError, cli
from fslib.data.decoding import read_image
from fslib.episodes import EpisodeSpec
from fslib.own import Assessment, FewShotClassifier, assess, train_on
from fslib.own.assessment import fitting_spec
from fslib.report import charts, display, pictures
from fslib.scores import Scores

NAMES = ["007", "café, au lait", "=1+1", "ネコ $x^$ <b>"]
COLOURS = [(220, 20, 20), (20, 220, 20), (20, 20, 220), (220, 220, 20)]


def fill(folder, colour, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([seed, *colour])
    for i in range(count):
        pixels = np.add(colour, random.integers(-20, 20, (16, 16, 3)))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    toy_network().save("net.pt")
    for i, (name, colour) in enumerate(zip(NAMES, COLOURS, strict=True)):
        fill(tmp_path / "support" / name, colour, 4 + i)
        fill(tmp_path / "queries" / f"of{i}", colour, 2, seed=1)


@pytest.fixture
def run(monkeypatch, capsys):
    """The command's exit status (or its message), and what it printed."""

    def command(*words, model="net.pt"):
        monkeypatch.setattr(sys, "argv", ["fslib", *words, *(["--model", model] if model else [])])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    return command


def rows(path="out.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_classify_labels_a_tree_and_names_stay_text(run):
    shutil.copy("queries/of0/0.png", "queries/@cmd.png")
    assert run("classify", "support", "queries", "--out", "out.csv")[0] == 0
    found = rows()
    assert list(found["of0/0.png"])[:3] == ["path", "label", "score"]
    expected = ["007", "café, au lait", "'=1+1", NAMES[3]]
    assert {path: row["label"] for path, row in found.items()} == {"'@cmd.png": "007"} | {
        f"of{i}/{j}.png": name for i, name in enumerate(expected) for j in range(2)
    }


def test_one_file_can_be_the_query_and_the_table_can_be_printed(run):
    status, text = run("classify", "support", "queries/of1/0.png")
    assert status == 0 and text.splitlines()[1].startswith('0.png,"café, au lait",0.')


def test_the_columns_match_a_plain_computation(tmp_path):
    network = toy_network()

    def embed(paths):
        pixels = torch.tensor(np.stack([read_image(path, network.framing) for path in paths]))
        return network(network.prepare(pixels))

    centres = torch.stack([embed((tmp_path / "support" / n).iterdir()).mean(0) for n in NAMES])
    cosines = F.cosine_similarity(embed(["queries/of2/1.png"]), centres)
    scores, order = (10 * cosines).softmax(0).sort(descending=True)
    (found,) = FewShotClassifier.fit("support", network).predict("queries/of2/1.png")
    assert (found.label, found.runner_up) == (NAMES[order[0]], NAMES[order[1]])
    numbers = [found.score, found.runner_up_score, found.similarity]
    assert numbers == pytest.approx([*scores[:2].tolist(), cosines.max().item()], abs=0.01)


def test_unreadable_queries_get_a_row_and_a_status_and_stop_no_other(run, tmp_path):
    (tmp_path / "queries/broken.jpg").write_text("no image")
    (tmp_path / "queries/gone.png").symlink_to("gone.png")
    shutil.copy("queries/of0/0.png", os.fsdecode(b"queries/caf\xe9.png"))
    assert run("classify", "support", "queries", "--out", "out.csv")[0] == 3
    found = rows()
    assert [p for p, row in found.items() if not row["label"]] == ["broken.jpg", "gone.png"]
    assert (
        found["broken.jpg"]["error"] == "broken.jpg cannot be read as an image (no known format)."
    )
    assert len(found) == 11


def test_a_saved_classifier_needs_neither_images_nor_model(run):
    run("classify", "support", "queries", "--out", "first.csv", "--save", "birds.pt")
    shutil.rmtree("support")
    os.remove("net.pt")
    assert run("classify", "birds.pt", "queries", "--out", "out.csv", model=None)[0] == 0
    assert rows() == rows("first.csv")
    assert "holds its own encoder" in run("classify", "birds.pt", "queries")[0]


def test_an_output_file_is_replaced_only_by_a_complete_one(run, tmp_path, monkeypatch):
    (tmp_path / "out.csv").write_text("precious")

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(FewShotClassifier, "_label", full_disk)
    assert "No space" in run("classify", "support", "queries", "--out", "out.csv")[0]
    assert [p.read_text() for p in tmp_path.glob("*out.csv")] == ["precious"]


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda s: (s / "007/bad.jpg").write_text("x"), "bad.jpg cannot be read"),
        (lambda s: (s / "007/gone.jpg").symlink_to("x"), "gone.jpg is missing"),
        (lambda s: (s / "unplugged").symlink_to("x"), "unplugged is missing"),
        (lambda s: (s / "007/more").symlink_to("x"), "more is missing"),
        (lambda s: (s / "empty").mkdir(), "empty holds no images"),
        (lambda s: [shutil.rmtree(s / n) for n in NAMES[1:]], "support has only one class"),
        (lambda s: [shutil.rmtree(s / n) for n in NAMES], "support has no class folders"),
        (lambda s: shutil.copytree(s / "007", s / "twin"), "class '007', such as"),
        (shutil.rmtree, "no folder at 'support'"),
    ],
)
@pytest.mark.parametrize("words", [("classify", "support", "queries"), ("evaluate", "support")])
def test_a_bad_support_folder_stops_the_run_naming_the_path(spoil, message, words, run, tmp_path):
    spoil(tmp_path / "support")
    status, printed = run(*words)
    assert message in status and printed == ""


def test_bad_queries_and_outputs_are_refused_before_the_model_is_opened(run, tmp_path):
    (tmp_path / "none").mkdir()
    assert "none holds no images" in run("classify", "support", "none", model="x")[0]
    assert "no file or folder at lost" in run("classify", "support", "lost", model="x")[0]
    for out in ("none", "lost/out.csv"):
        assert (
            "cannot be written" in run("classify", "support", "queries", "--out", out, model="x")[0]
        )


def test_editing_a_support_image_changes_the_answer(tmp_path):
    def label():
        return next(FewShotClassifier.fit("support", "net.pt").predict("queries/of0/0.png")).label

    assert label() == "007"
    fill(tmp_path / "support" / "007", COLOURS[1], 4, seed=5)
    fill(tmp_path / "support" / NAMES[1], COLOURS[0], 5, seed=5)
    assert label() == NAMES[1]


def test_repeated_images_are_reported_and_never_scored(caplog):
    clean = assess("support", "net.pt", episodes=20)
    shutil.copy("support/007/0.png", "support/007/copy.png")
    for name in NAMES[:2]:
        Image.open("queries/of3/0.png").save(
            f"support/{name}/both.{'png' if name == '007' else 'bmp'}"
        )
    messy = assess("support", "net.pt", episodes=20)
    assert messy.as_dict() == clean.as_dict()
    assert "copy.png are the same image: it counts once" in caplog.text
    assert "are the same image: its class is in doubt" in caplog.text


def test_evaluate_reports_json_with_the_folder_names(run):
    status, text = run("evaluate", "support", "--json", "--episodes", "50")
    found = json.loads(text)
    assert status == 0
    assert [found[k] for k in ("accuracy", "ci95", "episodes", "classes", "images")] == [
        100,
        0,
        50,
        4,
        22,
    ]
    assert found["confusion"]["=1+1"] == dict.fromkeys(NAMES, 0) | {"=1+1": 100}
    assert [point["shots"] for point in found["shots_curve"]] == [1, 2]
    assert all(name in run("evaluate", "support")[1] for name in NAMES)


def test_two_classes_that_look_alike_are_confused_with_each_other_only(tmp_path):
    fill(tmp_path / "support" / "twin", COLOURS[0], 8, seed=3)
    result = assess("support", "net.pt", ways=3, episodes=300)
    wrong = result.confusion.stack().loc[lambda s: [a != b for a, b in s.index]]
    assert set(wrong[wrong > 0].index) == {("007", "twin"), ("twin", "007")}
    assert set(result.per_class.nsmallest(2).index) == {"007", "twin"}
    assert result.scores.mean == pytest.approx(100 - 100 * wrong.sum() / (300 * 3 * 2))


@pytest.mark.parametrize(
    "fewest, given, expected",
    [
        (8, {}, (4, 4)),
        (2, {}, (1, 1)),
        (99, {}, (5, 15)),
        (8, {"shots": 7}, (7, 1)),
        (8, {"queries": 6}, (2, 6)),
    ],
)
def test_the_defaults_fit_the_folder(fewest, given, expected):
    values = {"ways": None, "shots": None, "queries": None} | given
    assert fitting_spec({"a": 100, "b": fewest}, **values) == EpisodeSpec(2, *expected)


@pytest.mark.parametrize(
    "option, message",
    [
        ("--shots=4", "Class '007' has 4 images"),
        ("--queries=9", "Class '007' has 4 images"),
        ("--ways=5", "only 4 classes"),
        ("--shots=0", "shots must be"),
        ("--episodes=1", "2 or more episodes"),
    ],
)
def test_values_that_cannot_fit_are_refused(option, message, run):
    assert message in run("evaluate", "support", option, model="never opened")[0]


def test_the_range_for_new_images_is_wilsons():
    result = Assessment(EpisodeSpec(), 10, 10, {1: Scores(np.array([80.0]))}, pd.DataFrame())
    assert result.on_new_images == pytest.approx((49.02, 94.33), abs=0.01)  # 8 of 10


def test_names_stay_text_in_figures_and_tables(monkeypatch):
    shown = []
    monkeypatch.setattr(display, "display", lambda html: shown.append(html.data))
    counts = assess("support", "net.pt", episodes=5).confusion
    sheet = pictures.contact_sheet(torch.zeros(4, 2, 2, 3).byte(), NAMES)
    for item in (charts.confusion(counts), sheet, counts):
        display.show(item, NAMES[3])  # as mathematics, $x^$ would be a syntax error
    assert all("<b>" not in html and "$x^$ &lt;b&gt;" in html for html in shown)


def test_own_base_classes_go_through_both_stages_and_never_meet_the_novel_ones(tmp_path):
    for i in range(5):
        fill(tmp_path / "base" / f"b{i}", (100 + 2 * i, 100, 100), 6)
    runs = train_on(
        "base", "support", toy_network(), ["pretrain", "meta"], epochs=1, from_scratch=True
    )
    assert len(runs["pretrain"].network.classes) == 3
    assert set(runs["pretrain"].network.classes) < {f"b{i}" for i in range(5)}
    assert runs["meta"].scores("val", 0).mean == runs["pretrain"].history.val.max()
    assert len(FewShotClassifier.fit("support", runs["meta"].checkpoint).classes) == 4
    fill(tmp_path / "base" / "007", (90, 90, 90), 6)
    with pytest.raises(UserError, match="Class '007' is in both"):
        train_on("base", "support", toy_network())


def test_a_closed_query_folder_gets_a_row_and_stops_no_other(monkeypatch):
    classifier, scandir = FewShotClassifier.fit("support", "net.pt"), os.scandir

    def guarded(path):  # permissions do not stop root, who may be running the tests
        if path.endswith("of1"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    answers = list(classifier.predict("queries"))
    assert [a.path for a in answers if a.error] == ["of1"] and len(answers) == 7


def test_a_class_name_that_the_terminal_cannot_show_is_escaped(run):
    os.rename("support/007", os.fsdecode(b"support/caf\xe9"))
    status, text = run("evaluate", "support", "--episodes", "5")
    assert status == 0 and "caf\\udce9" in text
