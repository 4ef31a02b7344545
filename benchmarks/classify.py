"""From two folders to labels with the default encoder, on small images and on large photographs."""

import io
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks.harness import Bench, Row, agree
from benchmarks.peers import WORKERS
from fslib.data.folders import find_classes
from fslib.data.photos import photographs
from fslib.own import DEFAULT_MODEL, FewShotClassifier, open_model


def plain_script(root: Path, device: torch.device) -> list[tuple[str, float]]:
    """What timm's documentation leads to: its transform, a DataLoader, and nearest prototypes."""
    model: Any = timm.create_model(DEFAULT_MODEL, pretrained=True, num_classes=0, img_size=224)
    config = timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=model)
    transform, model = timm.data.create_transform(**config), model.eval().to(device)
    support, queries = (ImageFolder(root / name, transform) for name in ("support", "queries"))

    @torch.inference_mode()
    def embed(images: ImageFolder) -> Tensor:
        loader = DataLoader(images, batch_size=32, num_workers=WORKERS)
        return torch.cat([model(batch.to(device)) for batch, _ in loader]).cpu()

    shots, labels = embed(support), torch.tensor(support.targets)
    centres = torch.stack([shots[labels == c].mean(0) for c in range(len(support.classes))])
    best = (F.normalize(embed(queries)) @ F.normalize(centres).T).max(1)
    return [(support.classes[i], value) for value, i in zip(*best, strict=True)]


def _small(bench: Bench, root: Path) -> None:
    for name, paths in list(find_classes(bench.folder).items())[:10]:
        for i, path in enumerate(paths[:40]):
            folder = root / ("support" if i < 5 else "queries") / name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder)


def _large(root: Path) -> None:
    """Enlarged photographs, with grain so that their files are as big as a camera's."""
    photos, grain = photographs(400), Image.effect_noise((4000, 3000), 40).convert("RGB")
    for name, pixels in zip(photos.classes, photos.pixels(), strict=True):
        file = io.BytesIO()
        large = Image.fromarray(pixels.numpy()).resize(grain.size)
        Image.blend(large, grain, 0.12).save(file, "JPEG", quality=90)
        for i in range(16):
            path = root / ("queries" if i else "support") / name / f"{i}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.getvalue())


def _race(bench: Bench, name: str, root: Path, work: str) -> Row:
    found: dict[str, Any] = {}

    def ours() -> None:
        with tempfile.TemporaryDirectory() as cold, patch.dict(os.environ, FSLIB_CACHE=cold):
            classifier = FewShotClassifier.fit(root / "support", device=str(bench.device))
            found["ours"] = [(p.label, p.similarity) for p in classifier.predict(root / "queries")]

    sides = {"ours": ours, "peer": lambda: found.update(peer=plain_script(root, bench.device))}
    times = bench.race(sides, rounds=2, warm_up=False)
    pairs = list(zip(found["ours"], found["peer"], strict=True))
    agree("the share of labels", sum(a[0] != b[0] for a, b in pairs) / len(pairs), 0.02)
    agree("the similarities", max(abs(a[1] - float(b[1])) for a, b in pairs), 0.05)
    return bench.row(name, times["ours"], times["peer"], work)


def classify(bench: Bench) -> list[Row]:
    open_model()  # any download happens before the clock starts
    small, large = bench.scratch / "small", bench.scratch / "large"
    _small(bench, small)
    _large(large)
    return [
        _race(bench, "classify", small, "400 images of 84 px, loading the model included"),
        _race(bench, "classify-photos", large, "96 JPEGs of 12 megapixels, likewise"),
    ]
