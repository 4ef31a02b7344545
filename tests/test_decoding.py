"""Images and folders as people really save them give the same pixels as clean ones."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
import torch
from conftest import write_image
from PIL import Image, features

from fslib import UserError
from fslib.data import load_folder
from fslib.data.decoding import Framing, read_image

FRAME = Framing(16)
COLOURS = np.array([[[250, 20, 20], [20, 200, 40]], [[30, 40, 220], [255, 255, 255]]], np.uint8)
CLEAN = Image.fromarray(COLOURS).resize((96, 64), Image.Resampling.NEAREST)


def error_against(clean, path):
    return np.abs(read_image(path, FRAME).astype(int) - np.asarray(FRAME.apply(clean))).mean()


@pytest.mark.parametrize(
    "suffix",
    [
        "jpg",
        "JPG",
        "jpeg",
        "jfif",
        "png",
        "PNG",
        "webp",
        "tif",
        "TIFF",
        "bmp",
        "gif",
        "HEIC",
        pytest.param(
            "avif",
            marks=pytest.mark.skipif(not features.check("avif"), reason="this Pillow lacks AVIF"),
        ),
    ],
)
def test_every_format_is_found_and_read(suffix, tmp_path, cache):
    path = tmp_path / "images" / "a" / f"picture.{suffix}"
    path.parent.mkdir(parents=True)
    CLEAN.save(path, quality=95) if suffix.lower()[:3] != "tif" else CLEAN.save(path)
    assert error_against(CLEAN, path) < 3
    assert len(load_folder(tmp_path / "images", 16)) == 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
@pytest.mark.parametrize(
    "tag, stored", [(6, "ROTATE_90"), (3, "ROTATE_180"), (2, "FLIP_LEFT_RIGHT")]
)
def test_exif_rotation_is_applied_once(suffix, tag, stored, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = tag
    CLEAN.transpose(Image.Transpose[stored]).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert error_against(CLEAN, tmp_path / f"a.{suffix}") < 5


@pytest.mark.parametrize(
    "mode, suffix", [("P", "png"), ("RGBA", "png"), ("CMYK", "jpg"), ("CMYK", "tiff")]
)
def test_colour_modes(mode, suffix, tmp_path):
    CLEAN.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}")
    assert error_against(CLEAN, tmp_path / f"a.{suffix}") < 3


@pytest.mark.parametrize(
    "form, suffix", [("L", "png"), ("LA", "png"), ("<u2", "png"), ("<u2", "tiff"), (">u2", "tiff")]
)
def test_grey_in_8_and_16_bits(form, suffix, tmp_path):
    grey = CLEAN.convert("L")
    wide = np.asarray(grey).astype(np.uint16) * 257
    image = Image.fromarray(wide.astype(form)) if "u2" in form else grey.convert(form)
    image.save(tmp_path / f"a.{suffix}")
    assert error_against(grey.convert("RGB"), tmp_path / f"a.{suffix}") == 0


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_transparency_is_white_whatever_lies_beneath(suffix, tmp_path):
    pixels = np.array(CLEAN.convert("RGBA"))
    pixels[32:, 48:] = 0  # the white corner, as transparent black
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}")
    assert error_against(CLEAN, tmp_path / f"a.{suffix}") == 0


def test_floating_point_pixels_are_refused_and_not_guessed(tmp_path):
    Image.fromarray(np.full((4, 4), 0.5, np.float32)).save(tmp_path / "a.tiff")
    with pytest.raises(UserError, match="save it with 8 or 16 bits"):
        read_image(tmp_path / "a.tiff", FRAME)


def test_a_large_jpeg_is_decoded_at_reduced_size(tmp_path, monkeypatch):
    CLEAN.resize((4000, 3000), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    assert error_against(CLEAN, tmp_path / "a.jpg") < 3
    monkeypatch.setattr(Framing, "apply", lambda _, image: image.size)
    assert tuple(read_image(tmp_path / "a.jpg", Framing(224, crop=1.0))) == (500, 375)


def test_a_central_crop_matches_timms_transform(tmp_path):
    from timm.data import create_transform

    CLEAN.save(tmp_path / "a.png")
    theirs = create_transform(28, crop_pct=0.875, interpolation="bicubic", mean=(0,), std=(1,))(
        CLEAN
    )
    ours = torch.tensor(read_image(tmp_path / "a.png", Framing(28, 0.875, "bicubic")))
    assert (ours.movedim(-1, 0) - 255 * theirs).abs().max() < 2


@pytest.mark.parametrize(
    "side, message",
    [(16_001, "limit of 256"), (60_000, "limit of 256"), (15_999, "cannot be read")],
)
def test_the_size_limit_is_checked_from_the_header(side, message, tmp_path):
    file = io.BytesIO()
    Image.new("1", (1, 1)).save(file, "PNG")
    body = file.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + body[24:29]
    path = tmp_path / "a.png"  # only the header claims that size, so decoding cannot succeed
    path.write_bytes(body[:12] + header + struct.pack(">I", zlib.crc32(header)) + body[33:45])
    with pytest.raises(UserError, match=message):
        read_image(path, FRAME)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_half_a_file_is_refused(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"a.{suffix} cannot be read"):
        read_image(path, FRAME)


def test_clutter_nesting_links_and_mixed_sizes_change_nothing(tmp_path, cache):
    clean, messy = tmp_path / "clean", tmp_path / "messy"
    for i, name in enumerate(("a/1.png", "a/2.png", "a/3.png", "b/1.png")):
        write_image(clean / name, (i, 9, 9))
    write_image(messy / "a/1.png", (0, 9, 9), size=(300, 7))
    write_image(messy / "a/2/deeper/x.png", (1, 9, 9), size=(1, 1))
    (messy / "a/3.png").symlink_to(clean / "a/3.png")
    (messy / "b").symlink_to(clean / "b")
    (messy / "a/loop").symlink_to(messy)
    os.mkfifo(messy / "a/pipe.png")
    for name in (".DS_Store", "a/._1.png", "a/Thumbs.db", "a/notes.txt", "README.md"):
        (messy / name).write_text("not an image")
    for name in ("__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "a/.ipynb_checkpoints/1.png"):
        write_image(messy / name)
    assert load_folder(messy, 8).fingerprint == load_folder(clean, 8).fingerprint
