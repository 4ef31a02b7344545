"""Prototypes from a few examples of each class, and labels for any number of files."""

import csv
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import torch
from torch import Tensor

from fslib import UserError, checkpoints
from fslib.data.decoding import read_image
from fslib.data.folders import find_images
from fslib.devices import find_device, reusing_memory
from fslib.evaluation import Encoder, encode
from fslib.models import Network, prototypes
from fslib.models.heads import cosine
from fslib.own.examples import DEFAULT_MODEL, Model, list_examples, open_model, read_examples
from fslib.progress import progress


class Prediction(NamedTuple):
    """One query's answer; one that could not be read has only a ``path`` and an ``error``.

    Attributes:
        score: the softmax over your classes. It ranks the answers by how clear the win was,
            but is no probability of being right, and is high for anything that fits no rival.
        similarity: the cosine with the winning prototype; low for an image of none of them.
    """

    path: str
    label: str | None = None
    score: float | None = None
    similarity: float | None = None
    runner_up: str | None = None
    runner_up_score: float | None = None
    error: str | None = None


def list_queries(queries: str | os.PathLike) -> dict[str, str]:
    """The path of one file, or of each image under a folder, by its name relative to that."""
    root = Path(queries).expanduser().absolute()
    if root.is_file():
        return {root.name: str(root)}
    if not root.is_dir():
        raise UserError(f"There is no file or folder at {queries}.")
    if not (paths := find_images(root)):
        raise UserError(f"{queries} holds no images.")
    return {Path(path).relative_to(root).as_posix(): path for path in paths}


@dataclass(frozen=True, eq=False)
class FewShotClassifier:
    """An encoder, and for each of ``classes`` a row of ``prototypes``."""

    network: Network
    classes: tuple[str, ...]
    prototypes: Tensor

    @classmethod
    def fit(
        cls,
        support: str | os.PathLike,
        model: Model = DEFAULT_MODEL,
        size: int | None = None,
        device: str = "auto",
    ) -> "FewShotClassifier":
        """Average the embeddings in each sub-folder of ``support``. Nothing is trained."""
        files = list_examples(support)
        network = open_model(model, size, device)
        images = read_examples(files, network.framing)
        labels = images.labels.to(network.device)
        return cls(network, images.classes, prototypes(encode(network, images), labels, len(files)))

    def predict(self, queries: str | os.PathLike) -> Iterator[Prediction]:
        """Label a file, or every image under a folder, each alone and a batch at a time."""
        return self._predict(list_queries(queries))

    def _predict(self, files: dict[str, str]) -> Iterator[Prediction]:
        encoder, names = Encoder(self.network), list(files)

        def read(name: str) -> np.ndarray | UserError:
            try:
                return read_image(files[name], self.network.framing, name=name)
            except UserError as error:
                return error

        with (
            progress(None, "Classifying", total=len(names), unit="image") as bar,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
            reusing_memory(self.network.device),
        ):
            for first in range(0, len(names), 256):
                batch = names[first : first + 256]
                decoded = dict(zip(batch, pool.map(read, batch), strict=True))
                pixels = {k: v for k, v in decoded.items() if isinstance(v, np.ndarray)}
                answers = self._label(encoder, pixels) if pixels else {}
                yield from (answers.get(k) or Prediction(k, error=str(decoded[k])) for k in batch)
                bar.update(len(batch))

    @torch.no_grad()
    def _label(self, encoder: Encoder, pixels: dict[str, np.ndarray]) -> dict[str, Prediction]:
        batches = torch.from_numpy(np.stack(list(pixels.values()))).split(encoder.batch)
        features, head = torch.cat([encoder(batch) for batch in batches]), self.network.head
        logits = head.scale * head.similarity(features, self.prototypes)
        best = logits.topk(2).indices
        scores = logits.softmax(1).gather(1, best).tolist()
        cosines = cosine(features, self.prototypes).gather(1, best)[:, 0].tolist()
        rows = zip(pixels, best.tolist(), scores, cosines, strict=True)
        return {
            name: Prediction(name, self.classes[a], score, similarity, self.classes[b], second)
            for name, (a, b), (score, second), similarity in rows
        }

    def save(self, path: str | os.PathLike) -> None:
        """Write one file that holds the encoder too, and so needs no images and no download."""
        content = {"classes": self.classes, "prototypes": self.prototypes.cpu()}
        checkpoints.write(
            Path(path), "fitted classifier", content | {"network": self.network.pack()}
        )

    @classmethod
    def load(cls, path: str | os.PathLike, device: str = "auto") -> "FewShotClassifier":
        saved = checkpoints.read(Path(path), "fitted classifier")
        network = Network.unpack(saved["network"]).to(find_device(device))
        return cls(network, saved["classes"], saved["prototypes"].to(network.device))


def write_csv(predictions: Iterable[Prediction], file: TextIO) -> tuple[int, int]:
    """Write rows as they come. Returns how many were labelled, and how many were not."""
    writer, counts = csv.writer(file), [0, 0]
    writer.writerow(Prediction._fields)
    for prediction in predictions:
        writer.writerow(map(_cell, prediction))
        counts[prediction.error is not None] += 1
    return counts[0], counts[1]


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}"
    if not isinstance(value, str):
        return value
    text = value.encode(errors="backslashreplace").decode()  # a file name that is not UTF-8
    # A spreadsheet would run these as formulas; it takes a leading apostrophe to mean text.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text
