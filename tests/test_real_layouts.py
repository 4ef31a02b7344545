"""The real data sets' loaders, on small generated copies of their layouts, served on loopback."""

import hashlib
import io
import pickle
import tarfile

import numpy as np
import pytest
from conftest import write_image
from PIL import Image

from fslib import UserError
from fslib.data import cub, mini_imagenet
from fslib.data.catalogue import load_dataset
from fslib.data.downloads import Download
from fslib.data.lists import class_list

BODY = bytes(range(256)) * 8192


def offer(server, name, body):
    server.files[name] = body
    return Download(f"{server.url}/{name}", "md5:" + hashlib.md5(body).hexdigest())


def sizes(data):
    return [len(part.classes) for part in (data.base, data.val, data.test)]


def test_a_download_is_checked_and_fetched_once(server, tmp_path):
    download = offer(server, "file.bin", BODY)
    assert download.fetch(tmp_path).read_bytes() == BODY
    server.files.clear()
    assert download.fetch(tmp_path).read_bytes() == BODY


@pytest.mark.parametrize(
    "served",
    [b"<html>Quota exceeded</html>", BODY[:1000], BODY[::-1], None],
    ids=["page", "half", "wrong", "absent"],
)
def test_a_bad_download_is_refused_with_advice_and_not_kept(served, server, tmp_path):
    download = offer(server, "file.bin", BODY)
    server.files["file.bin"] = served
    with pytest.raises(UserError, match="run again, or fetch the file yourself"):
        download.fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_broken_download_resumes_where_it_stopped(server, tmp_path):
    download, server.cut = offer(server, "file.bin", BODY), 1_200_000
    with pytest.raises(UserError, match="run again"):
        download.fetch(tmp_path)
    assert not (tmp_path / "file.bin").exists()
    assert download.fetch(tmp_path).read_bytes() == BODY
    assert server.starts[-1] > 0


def test_mini_imagenet_from_folders_and_its_modified_form(tmp_path):
    for row in class_list("mini_imagenet").itertuples():
        write_image(tmp_path / "mini-imagenet" / row.split / row.wnid / "1.jpg")
    assert sizes(load_dataset("mini-imagenet", tmp_path)) == [64, 16, 20]
    modified = load_dataset("modified-mini-imagenet", tmp_path)
    assert sizes(modified) == [61, 15, 18] and "n04146614" not in modified.test.classes
    (tmp_path / "mini-imagenet/test/n04146614").rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="n04146614 is missing"):
        load_dataset("mini-imagenet", tmp_path)


def test_mini_imagenet_at_224_from_an_ilsvrc_folder(tmp_path):
    with pytest.raises(UserError, match="registration"):
        load_dataset("mini-imagenet-224", tmp_path)
    for wnid in [*class_list("mini_imagenet").wnid, "n00000001"]:
        write_image(tmp_path / "ilsvrc/train" / wnid / f"{wnid}_1.JPEG", size=(300, 250))
    data = load_dataset("modified-mini-imagenet-224", tmp_path)
    assert sizes(data) == [61, 15, 18] and data.val.pixels().shape == (15, 224, 224, 3)


def test_mini_imagenet_from_downloaded_pickles(server, tmp_path, monkeypatch):
    listed = class_list("mini_imagenet")
    monkeypatch.setattr(mini_imagenet, "PER_CLASS", 2)
    for split in ("train", "val", "test"):
        wnids = listed.wnid[listed.split == split].tolist()[::-1]  # not in our order
        pixels = np.zeros((2 * len(wnids), 84, 84, 3), np.uint8)
        pixels[..., 0] = np.arange(len(pixels))[:, None, None]
        rows = {wnid: [2 * i, 2 * i + 1] for i, wnid in enumerate(wnids)}
        body = pickle.dumps({"image_data": pixels, "class_dict": rows}, 2)
        body = body.replace(b"numpy._core.", b"numpy.core.")  # as NumPy 1 wrote it
        monkeypatch.setitem(mini_imagenet.DOWNLOADS, split, offer(server, f"{split}.pkl", body))
    data = load_dataset("mini-imagenet", tmp_path)
    assert sizes(data) == [64, 16, 20]
    assert data.val.pixels()[data.val.labels == 0][:, 0, 0].tolist() == [[30, 0, 0], [31, 0, 0]]


def test_a_pickle_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "mini-imagenet-cache-train.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="is not miniImageNet"):
        load_dataset("mini-imagenet", tmp_path)
    assert not (tmp_path / "ran").exists()


def cub_archive():
    """Each image is black, but for a white box that runs off its right edge."""
    picture, image = np.zeros((40, 60), np.uint8), io.BytesIO()
    picture[8:24, 32:] = 255
    Image.fromarray(picture).save(image, "JPEG", quality=100)  # grey, as a few real ones are
    paths = [f"{name}/1.jpg" for name in class_list("cub")["class"]]
    paths += [path.split("/", 2)[2] for path in class_list("cub_uncropped_boxes").path]
    members = {f"CUB_200_2011/images/{path}": image.getvalue() for path in paths}
    lines = {"images": paths, "bounding_boxes": ["32.0 8.0 45.0 16.0"] * len(paths)}
    for name, rows in lines.items():
        text = "".join(f"{i} {row}\n" for i, row in enumerate(rows, 1))
        members[f"CUB_200_2011/{name}.txt"] = text.encode()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, body in {**members, "attributes.txt": b"stray"}.items():
            info = tarfile.TarInfo(name)
            info.size = len(body)
            tar.addfile(info, io.BytesIO(body))
    return archive.getvalue()


def test_cub_from_its_makers_archive(server, tmp_path, monkeypatch):
    monkeypatch.setattr(cub, "ARCHIVE", offer(server, "CUB_200_2011.tgz", cub_archive()))
    data = load_dataset("cub", tmp_path)
    assert sizes(data) == [100, 50, 50]
    assert data.test.pixels().min() > 250  # cut to the box, and the box clipped to the image
    assert sorted(p.name for p in tmp_path.iterdir()) == ["CUB_200_2011", "CUB_200_2011.tgz"]
    assert sizes(load_dataset("cub-subset", tmp_path)) == [46, 32, 22]
    whole = load_dataset("cub-uncropped", tmp_path).test
    # The first test photograph is 500 x 398, with a box of 210 x 201 at (149, 137).
    rows, columns = whole.masks[0].nonzero().T / 224
    corners = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert corners == pytest.approx([149 / 500, 137 / 398, 359 / 500, 338 / 398], abs=0.01)


def test_a_cut_off_archive_is_named_and_leaves_no_half_folder(tmp_path):
    (tmp_path / "CUB_200_2011.tgz").write_bytes(cub_archive()[:3000])
    with pytest.raises(UserError, match="tgz is cut off"):
        load_dataset("cub", tmp_path)
    assert [p.name for p in tmp_path.iterdir()] == ["CUB_200_2011.tgz"]


def test_the_cifar_prior_never_trains_on_a_look_alike(tmp_path):
    listed = class_list("cifar100")
    for name in listed["class"]:
        write_image(tmp_path / "cifar100" / name / "1.jpg")
    base = set(load_dataset("cifar100-prior", tmp_path).base.classes)
    assert len(base) == 69 and not base & {"lion", "bus", "crab", "bowl", "worm"}
    novel = class_list("mini_imagenet").query("split != 'train'")["name"]
    assert set(listed.resembles) - {""} <= set(novel)


def test_cifar_through_torchvision(server, tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR100

    names, archive, sums = class_list("cifar100")["class"].tolist(), io.BytesIO(), {}
    planes = np.repeat(np.array([[10, 20, 30]] * 100, np.uint8), 1024, axis=1)
    batch = {"data": planes, "fine_labels": list(range(100))}
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in (
            ("train", batch),
            ("test", batch),
            ("meta", {"fine_label_names": names}),
        ):
            body, info = pickle.dumps(content), tarfile.TarInfo(f"cifar-100-python/{name}")
            info.size, sums[name] = len(body), hashlib.md5(body).hexdigest()
            tar.addfile(info, io.BytesIO(body))
    download = offer(server, CIFAR100.filename, archive.getvalue())
    fake = {
        "url": download.url,
        "tgz_md5": download.checksum[4:],
        "train_list": [["train", sums["train"]]],
        "test_list": [["test", sums["test"]]],
        "meta": CIFAR100.meta | {"md5": sums["meta"]},
    }
    for name, value in fake.items():
        monkeypatch.setattr(CIFAR100, name, value)
    base = load_dataset("cifar100-prior", tmp_path).base
    assert len(base) == 69 and base.pixels()[0, 5, 5].tolist() == [10, 20, 30]
