"""python -m benchmarks.encoders FOLDER: the candidates for the commands' default encoder."""

import time
from pathlib import Path

import typer

from benchmarks.harness import publish
from fslib.data import load_folder
from fslib.devices import describe
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import encode, score
from fslib.own import DEFAULT_MODEL, open_model


def main(folder: Path, device: str = "auto") -> None:
    rows = []
    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k", DEFAULT_MODEL):
        network = open_model(name, device=device)
        images = load_folder(folder, network.framing).per_class(20)[0]
        began = time.perf_counter()
        features = encode(network, images).cpu()
        speed = round(len(images) / (time.perf_counter() - began))
        episodes = sample_episodes(images, EpisodeSpec(len(images.classes), 5), 500)
        scores = {f"{k}-shot": f"{score(features, episodes.with_shots(k))}" for k in (1, 5)}
        rows.append(
            {"name": name, **scores, "images/s": speed, "hardware": describe(network.device)}
        )
    publish(
        "encoders",
        rows,
        lambda row: (
            {"Model": f"`{row['name']}`"} | {k: row[k] for k in ("1-shot", "5-shot", "images/s")}
        ),
    )


if __name__ == "__main__":
    typer.run(main)
