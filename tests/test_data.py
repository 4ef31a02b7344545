import os
from dataclasses import replace

import pytest
import torch
from conftest import blobs, write_image

from fslib import UserError
from fslib.data import ImageSet, Splits, load_folder
from fslib.data.catalogue import load_dataset
from fslib.data.letters import KINDS, _generate, alphabet
from fslib.data.lists import class_list


@pytest.fixture
def folder(tmp_path, cache):
    for name, colour in (("b/1.png", (1, 2, 3)), ("a/2.png", (4, 5, 6)), ("a/1.png", (7, 8, 9))):
        write_image(tmp_path / "images" / name, colour, compress_level=0)
    return tmp_path / "images"


@pytest.mark.parametrize("stored", [True, False])
def test_a_folder_loads_in_name_order(folder, stored):
    images = load_folder(folder, 4, cache=stored)
    assert (images.classes, images.labels.tolist()) == (("a", "b"), [0, 0, 1])
    assert images.pixels()[:, 0, 0].tolist() == [[7, 8, 9], [4, 5, 6], [1, 2, 3]]
    batches = images.stream([torch.tensor([2]), torch.tensor([1, 0])], torch.device("cpu"))
    assert [batch[:, 0, 0, 0].tolist() for batch in batches] == [[1], [4, 7]]


def test_images_are_decoded_only_once(folder, monkeypatch):
    first = load_folder(folder, 4)
    monkeypatch.setattr("fslib.data.decoding.read_image", None)
    assert load_folder(folder, 4).fingerprint == first.fingerprint


def test_the_cache_hides_no_edit_even_of_the_same_size_and_date(folder):
    path, before = folder / "b/1.png", load_folder(folder, 4)
    stat = path.stat()
    write_image(path, (3, 2, 1), compress_level=0)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    after = load_folder(folder, 4)
    assert after.pixels()[2, 0, 0].tolist() == [3, 2, 1]
    assert after.fingerprint != before.fingerprint
    write_image(folder / "b/2.png")
    assert len(load_folder(folder, 4)) == 4


def test_a_cut_off_cache_file_is_named_and_made_again(folder, cache, caplog):
    expected = load_folder(folder, 4).pixels()
    (stored,) = (cache / "images").iterdir()
    stored.write_bytes(stored.read_bytes()[:50])
    assert torch.equal(load_folder(folder, 4).pixels(), expected)
    assert f"{stored} were cut off" in caplog.text


def test_an_unreadable_image_is_named_and_nothing_is_cached(folder, cache):
    (folder / "a/3.jpg").write_text("not an image")
    with pytest.raises(UserError, match="3.jpg cannot be read"):
        load_folder(folder, 4)
    assert not list((cache / "images").iterdir())
    with pytest.raises(UserError, match="3.jpg cannot be read"):
        list(load_folder(folder, 4, cache=False).stream([torch.arange(4)], torch.device("cpu")))


def test_subsets_of_each_class_are_nested_and_complementary():
    images = blobs([5, 9, 7])
    (few, _), (more, rest) = images.per_class(2), images.per_class(4)
    assert few.counts.tolist() == [2, 2, 2] and rest.counts.tolist() == [1, 5, 3]
    assert set(few.rows.tolist()) < set(more.rows.tolist())
    assert sorted([*more.rows.tolist(), *rest.rows.tolist()]) == list(range(21))


def test_choosing_classes_renumbers_them():
    images = blobs([5, 9, 7])
    chosen = images.of_classes(["c2", "c0"])
    assert chosen.counts.tolist() == [7, 5]
    assert torch.equal(images.labels[chosen.rows], torch.tensor([2, 0])[chosen.labels])


def test_splits_that_share_a_class_are_refused(splits):
    with pytest.raises(UserError, match="Class 'b0' is in both the base and the test split"):
        Splits("leaky", splits.base, splits.val, splits.base)


def test_held_out_images_are_not_trained_on(splits):
    divided = splits.hold_out(3)
    assert divided.held_out.counts.tolist() == [3] * 6 and len(divided.base) == 54
    assert not set(divided.held_out.rows.tolist()) & set(divided.base.rows.tolist())
    with pytest.raises(UserError, match="has 12 images, but holding out 12"):
        splits.hold_out(12)


def test_the_fingerprint_follows_pixels_and_labels():
    images = blobs([3, 3])
    assert images.fingerprint == blobs([3, 3]).fingerprint
    assert images.fingerprint != replace(images, labels=1 - images.labels).fingerprint
    brighter = ImageSet.from_tensors(images.pixels() + 1, images.labels, images.classes)
    assert images.fingerprint != brighter.fingerprint


@pytest.mark.parametrize(
    "name, key, sizes", [("mini_imagenet", "wnid", [64, 16, 20]), ("cub", "class", [100, 50, 50])]
)
def test_the_shipped_splits_share_no_class(name, key, sizes):
    listed = class_list(name)
    assert listed[key].is_unique
    assert listed.split.value_counts()[["train", "val", "test"]].tolist() == sizes


def test_the_letters_splits_and_the_priors_share_no_class():
    target, prior = load_dataset("tiny-letters"), load_dataset("tiny-smooth-letters")
    names = [
        c for data in (target, prior) for s in (data.base, data.val, data.test) for c in s.classes
    ]
    assert len(names) == len(set(names)) == 36
    assert not set(KINDS["letters"][0]) & set(KINDS["smooth letters"][0])


def test_look_alike_letters_are_dropped():
    assert "A" in alphabet()
    assert not {"\N{GREEK CAPITAL LETTER ALPHA}", "\N{CYRILLIC CAPITAL LETTER A}"} & set(alphabet())


def test_letters_repeat_and_their_masks_mark_the_ink():
    (pixels, _, _, masks), again = (
        _generate("letters", (3, 1, 1), (40, 1, 1), False)[0] for _ in range(2)
    )
    assert torch.equal(pixels, again[0])
    contrast = (pixels.float().mean(-1) - 128).abs()
    assert contrast[masks].mean() > contrast[~masks].mean() + 40


def test_a_real_data_set_without_a_folder_says_how_to_get_it():
    with pytest.raises(UserError, match="mini-imagenet needs a data folder: name one with --data"):
        load_dataset("mini-imagenet")
