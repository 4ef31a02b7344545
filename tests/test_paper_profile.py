"""The paper profile: its values, its loaders on generated files, and a few steps of each recipe."""

import hashlib
import io
import os
import pickle
import shutil
import zipfile
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
import torch
from conftest import write_image
from PIL import Image

from fslib import UserError
from fslib.data import meta_dataset, tiered_imagenet
from fslib.data.catalogue import load_dataset
from fslib.data.downloads import Download
from fslib.data.lists import SPLITS, class_list
from fslib.experiments import EXPERIMENTS, Study, reproduce
from fslib.profiles import PAPER
from fslib.records import published, select
from fslib.report.tables import comparison, origin
from fslib.training import Recipe
from fslib.training.batches import Batches


def has(thing, **values):
    assert {name: getattr(thing, name) for name in values} == values


def test_the_values_of_the_meta_baseline_paper():
    first = {"lr": 0.1, "optimizer": "sgd", "schedule": "steps", "select": "last"}
    first |= {"min_area": 0.08, "flip": True, "jitter": 0}
    second = {"lr": 0.001, "optimizer": "sgd", "schedule": "steps", "milestones": ()}
    second |= {"min_area": 1, "flip": False, "jitter": 0}
    mini, tiered, large = PAPER.headline, PAPER.tiered, PAPER.large
    assert PAPER.ablation == mini and PAPER.held_out == 0 and tiered.model == mini.model
    assert [s.dataset for s in (mini, tiered, large)] == [
        "mini-imagenet",
        "tiered-imagenet",
        "imagenet-800",
    ]
    has(mini.model, name="resnet12", width=64, size=80)
    has(mini.pretrain, **first, epochs=100, batch=128, milestones=(90,), weight_decay=5e-4)
    has(tiered.pretrain, **first, epochs=120, batch=512, milestones=(40, 80), weight_decay=5e-4)
    has(large.pretrain, **first, epochs=90, batch=256, milestones=(30, 60), weight_decay=1e-4)
    for recipe, steps in ((mini.meta, 200), (tiered.meta, 10), (PAPER.long_meta, 200)):
        has(recipe, **second, epochs=20, steps=steps, batch=4, weight_decay=5e-4)
        has(recipe, freeze_bn=False, select="best")
    has(large.meta, **second, epochs=50, steps=500, batch=4, weight_decay=1e-4)
    has(large.meta, freeze_bn=True, select="last")
    has(large.model, name="tv-resnet18", width=64, size=224)
    has(PAPER.deeper, name="tv-resnet50", width=64, size=224)
    has(PAPER.small_encoder, name="convnet4", width=64, size=80)
    has(PAPER.small, classes=64, images=600)
    has(PAPER.from_scratch, epochs=180, steps=300, batch=8, lr=0.1, milestones=(90,))
    has(PAPER.tasks, episodes=8000, queries=15, ways=5)
    assert PAPER.monitor.episodes == 800

    sources, ladder = PAPER.sources, PAPER.ladder
    assert sources.trained[0] == "meta-dataset/ilsvrc_2012" and len(sources.trained) == 8
    has(sources, unseen=("meta-dataset/traffic_sign", "meta-dataset/mscoco"), episodes=1000)
    has(sources.model, name="tv-resnet18", width=64, size=128)
    assert sources.pretrain == replace(large.pretrain, steps=3576, chunk=0)
    has(sources.meta, **second, batch=1, freeze_bn=True)
    assert sources.meta.epochs * sources.meta.steps == 5000
    has(ladder, first_model=large.model, last_model=mini.model, sgd=mini.pretrain)
    has(ladder, fewer_epochs=50, low_resolution=84)
    has(ladder.adam, epochs=300, batch=16, lr=0.001, optimizer="adam", jitter=0.4)


def sizes(data):
    return [len(part.classes) for part in (data.base, data.val, data.test)]


def colour(split, label):
    return (label % 256, 100 * SPLITS.index(split), 7)


def tiered_files(form, each=1):
    """Each file's content, by its name. The labels are not in order."""
    files = {}
    for split, count in tiered_imagenet.CLASSES.items():
        labels = np.tile(np.arange(count, dtype=np.int32)[::-1], each)
        rgb = np.stack([np.full((84, 84, 3), colour(split, int(c)), np.uint8) for c in labels])
        if form == "npz":
            np.savez(buffer := io.BytesIO(), images=rgb[..., ::-1])
            files[f"{split}_images.npz"] = buffer.getvalue()
            files[f"{split}_labels.pkl"] = pickle.dumps({"labels": labels.tolist()}, 2)
            continue
        encoded = []
        for image in rgb:
            Image.fromarray(image).save(buffer := io.BytesIO(), "png")
            encoded.append(np.frombuffer(buffer.getvalue(), np.uint8)[:, None])
        files[f"{split}_images_png.pkl"] = pickle.dumps(encoded, 2)
        files[f"{split}_labels.pkl"] = pickle.dumps({"label_specific": labels}, 2)
    return files


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, body in files.items():
        (folder / name).write_bytes(body)


@pytest.mark.parametrize("form", ["download", "png", "npz"])
def test_tiered_imagenet_is_rgb_from_every_form(form, tmp_path, server, monkeypatch):
    files = tiered_files(form)
    if form == "download":
        server.files.update(files)
        for split in SPLITS:
            name = f"{split}_images_png.pkl"
            checked = Download(
                f"{server.url}/{name}", "md5:" + hashlib.md5(files[name]).hexdigest()
            )
            monkeypatch.setitem(tiered_imagenet.IMAGES, split, checked)
            labels = Download(f"{server.url}/{split}_labels.pkl")
            monkeypatch.setitem(tiered_imagenet.LABELS, split, labels)
    else:
        write(tmp_path / "tiered-imagenet", files)
    data = load_dataset("tiered-imagenet", tmp_path)
    assert sizes(data) == [351, 97, 160]
    for split, part in zip(SPLITS, (data.base, data.val, data.test), strict=True):
        assert part.pixels()[:, 9, 9].tolist() == [
            list(colour(split, c)) for c in part.labels.tolist()
        ]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "name, damage",
    [
        ("val_labels.pkl", lambda _: pickle.dumps(MakesAFolder())),
        ("val_labels.pkl", lambda _: pickle.dumps({"labels": [0, 1]})),
        ("val_labels.pkl", lambda _: b"<html>Not found</html>"),
        ("val_images_png.pkl", lambda _: pickle.dumps([MakesAFolder()])),
        ("val_images_png.pkl", lambda body: body[:-99]),
        ("val_images_png.pkl", lambda body: pickle.dumps(pickle.loads(body)[1:])),
        ("val_images_png.pkl", lambda body: pickle.dumps([a[:50] for a in pickle.loads(body)])),
        ("val_images.npz", lambda body: body[:-99]),
    ],
)
def test_a_bad_tiered_file_is_named_and_runs_nothing(name, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(tiered_imagenet, "CLASSES", dict.fromkeys(SPLITS, 3))
    monkeypatch.chdir(tmp_path)
    files = tiered_files("npz" if name.endswith("npz") else "png")
    write(tmp_path / "tiered-imagenet", files | {name: damage(files[name])})
    with pytest.raises(UserError, match=f"{name} is cut off or is not tieredImageNet"):
        load_dataset("tiered-imagenet", tmp_path)
    assert not (tmp_path / "ran").exists()


def noise(folder, low, high, edge=0):
    """Twelve pictures with values in this range, between white edges of this width."""
    folder.mkdir()
    for i, image in enumerate(
        np.random.default_rng(0).integers(low, high, (12, 6, 12, 3), np.uint8)
    ):
        image[:, :edge] = image[:, 12 - edge :] = 255
        Image.fromarray(image.repeat(5, 0).repeat(5, 1)).save(folder / f"{i}.png")
    return folder


def fill(folder, classes, count, pictures):
    """Class folders of links to the same few pictures."""
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            os.link(pictures / f"{i}.png", folder / name / f"{i}.png")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Every class of ILSVRC, miniImageNet and Meta-Dataset."""
    root = tmp_path_factory.mktemp("data")
    wnids, mini = class_list("imagenet800").wnid, class_list("mini_imagenet")
    fill(root / "ilsvrc/train", wnids, 6, noise(root / "dark", 0, 100, edge=2))
    fill(root / "ilsvrc/val", wnids, 6, noise(root / "light", 100, 200))
    picture = noise(root / "any", 0, 255)
    for split, listed in mini.groupby("split"):
        fill(root / "mini-imagenet" / split, listed.wnid, 12, picture)
    for source, listed in class_list("meta_dataset").groupby("dataset"):
        if source == "omniglot":
            fill(root / source, listed["class"].str.replace("-char", "/char"), 2, picture)
        elif source != "ilsvrc_2012":
            fill(root / "meta-dataset" / source, listed["class"].str.replace("/", "_"), 2, picture)
    return root


def test_imagenet_800_takes_novel_and_unseen_images_from_val(root, network):
    data = load_dataset("imagenet-800", root)
    assert sizes(data) == [800, 0, 200] and data.hold_out(60) is data
    assert data.held_out.classes == data.base.classes
    assert [int(p.pixels([0]).max()) // 100 for p in (data.base, data.held_out, data.test)] == [
        0,
        1,
        1,
    ]
    plain, cropped = (
        next(Batches(data.base, Recipe(1, 8, 0.1, 1, min_area=a)).epoch(0, [slice(0, 8)], network))[
            0
        ]
        for a in (1, 0.5)
    )
    assert plain.max() < 0 < cropped.max()  # only random crops reach the white edges


def test_a_benchmark_keeps_its_fingerprint_when_it_moves_and_not_when_it_changes(root, tmp_path):
    shutil.copytree(root / "meta-dataset/dtd", tmp_path / "meta-dataset/dtd")
    before = load_dataset("meta-dataset/dtd", root).fingerprint
    assert load_dataset("meta-dataset/dtd", tmp_path).fingerprint == before
    write_image(tmp_path / "meta-dataset/dtd/banded/0.png")
    assert load_dataset("meta-dataset/dtd", tmp_path).fingerprint != before


def test_a_flat_ilsvrc_val_folder_is_explained(tmp_path):
    write_image(tmp_path / "ilsvrc/val/ILSVRC2012_val_00000001.JPEG", format="jpeg")
    with pytest.raises(UserError, match="archive is flat"):
        load_dataset("imagenet-800", tmp_path)


def test_meta_datasets_ten_sources_have_their_published_splits(root):
    found = [load_dataset(f"meta-dataset/{name}", root) for name in meta_dataset.SOURCES]
    assert list(map(sizes, found)) == [
        *([712, 158, 130], [883, 81, 659], [70, 15, 15], [140, 30, 30], [33, 7, 7]),
        *([241, 52, 52], [994, 200, 200], [71, 15, 16], [0, 0, 43], [0, 40, 40]),
    ]
    assert {data.name for data in found} == set(published("meta-table-9").dataset)
    assert [len(d.related.families) if d.related else 0 for d in found[1:]] == [50] + [0] * 8


def test_omniglot_comes_through_torchvision(tmp_path, server, monkeypatch):
    from torchvision.datasets import Omniglot

    picture = write_image(tmp_path / "one.png").read_bytes()
    base, val, test = meta_dataset.classes("omniglot")
    for part, names in (("images_background", base + val), ("images_evaluation", test)):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name in names:
                archive.writestr(f"{part}/{name.replace('-char', '/char')}/1.png", picture)
        body = server.files[f"{part}.zip"] = buffer.getvalue()
        monkeypatch.setitem(Omniglot.zips_md5, part, hashlib.md5(body).hexdigest())
    monkeypatch.setattr(Omniglot, "download_url_prefix", server.url)
    assert sizes(load_dataset("omniglot", tmp_path)) == [883, 81, 659]


def test_fc100s_splits_share_no_superclass(tmp_path):
    listed = class_list("cifar100").set_index("class")
    fill(tmp_path / "cifar100", listed.index, 1, noise(tmp_path / "any", 0, 255))
    data = load_dataset("fc100", tmp_path)
    kinds = [set(listed.superclass[list(p.classes)]) for p in (data.base, data.val, data.test)]
    assert sizes(data) == [60, 20, 20] and list(map(len, kinds)) == [12, 4, 4]


def shortened(value):
    """One small step of each recipe, on narrow networks and small images."""
    if isinstance(value, Recipe):
        return replace(value, epochs=1, steps=1, batch=min(value.batch, 16))
    if hasattr(value, "width"):
        return replace(value, width=2, size=16)
    if is_dataclass(value):
        return replace(value, **{f.name: shortened(getattr(value, f.name)) for f in fields(value)})
    return value


@pytest.mark.parametrize("id", [id for id in EXPERIMENTS if id.startswith("meta")])
def test_each_paper_experiment_runs_and_fills_the_published_cells(id, root, monkeypatch):
    monkeypatch.setattr(tiered_imagenet, "CLASSES", {"train": 7, "val": 5, "test": 5})
    if not (root / "tiered-imagenet").exists():
        write(root / "tiered-imagenet", tiered_files("png", each=12))
    few = """tasks.episodes=2 tasks.queries=1 monitor.episodes=1 curves_held_out=6 small.classes=5
    sources.episodes=2 ladder.fewer_epochs=1"""
    study = Study.open("paper", root, device="cpu", overrides=few.split())
    record = reproduce(id, replace(study, profile=shortened(study.profile)))
    assert np.isfinite(record.table.value).all()
    assert ("standing in" in origin(record)) == (id == "meta-table-7")  # whose splits are ours
    paper = select(published(id), quoted="")
    key = ["dataset", "backbone", "method", "setting", "way", "shot", "metric"]
    assert len(paper.merge(record.as_published, on=key)) == len(paper)
    if len(paper):
        shown = comparison(record).xs("paper", axis=1, level=1).ne("").sum().sum()
        assert shown == (paper.metric != "accuracy_gain").sum()
    if id == "meta-figure-4":
        assert set(record.table.split) == {"base", "test"}


@pytest.mark.parametrize(
    "model, images",
    [
        (PAPER.model, 4 * 100),
        (PAPER.model, PAPER.from_scratch.chunk * 100),
        (replace(PAPER.model, name="resnet18", size=224), 200),
        (PAPER.deeper, max(PAPER.large.pretrain.chunk, 100 * PAPER.large.meta.chunk)),
        (PAPER.sources.model, 1000),
    ],
)
def test_what_a_step_keeps_for_its_backward_pass_fits_half_of_a_16_gb_card(model, images):
    network, kept = model.build().train(), {}

    def keep(tensor):
        if tensor.ndim == 4 and len(tensor) == 2:  # activations; a GPU holds them in 2 bytes
            kept[tensor.data_ptr()] = tensor.numel() * (2 if tensor.is_floating_point() else 8)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.zeros(2, 3, model.size, model.size))
    assert 1e9 < sum(kept.values()) / 2 * images < 8e9
