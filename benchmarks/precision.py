"""python -m benchmarks.precision DATA: does half precision cost any accuracy on miniImageNet?"""

from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness import Row, publish
from fslib.devices import describe
from fslib.episodes import EpisodeSpec, sample_episodes
from fslib.evaluation import evaluate
from fslib.experiments import Study
from fslib.models import load_network
from fslib.scores import Scores
from fslib.storage import RESULTS

# Small enough to train three times in each precision, since seeds set the scale of the noise.
SHORT = [
    "model.size=32",
    "model.width=16",
    "pretrain.epochs=2",
    "monitor.episodes=2",
    "monitor.images=20",
]


def main(data: Path, device: str = "auto") -> None:
    open_study = partial(Study.open, "laptop", data, device=device)
    study = open_study()
    val = study.splits().val
    episodes = sample_episodes(val, EpisodeSpec(), 8000)
    committed = load_network(RESULTS / "laptop" / "meta-baseline-seed0.pt").to(study.device)

    def trained(seed: int, precision: str) -> Scores:
        run = open_study(
            seed=seed, overrides=[*SHORT, f"precision={precision}"]
        ).classifier_baseline()
        return evaluate(run.network, val, episodes, precision)

    def row(name: str, fast: float, exact: float) -> Row:
        values = {"default": round(fast, 2), "float32": round(exact, 2)}
        return {"name": name, **values, "hardware": describe(study.device)}

    precisions = ("auto", "float32")
    means = np.array([[trained(seed, p).mean for p in precisions] for seed in range(3)])
    rows = [row(f"Short pre-training, seed {seed}", *pair) for seed, pair in enumerate(means)]
    rows.append(row("Mean of those", *means.mean(0)))
    rows.append(row("Standard deviation of those", *means.std(0, ddof=1)))
    scored = (evaluate(committed, val, episodes, p).mean for p in precisions)
    rows.append(row("The committed Meta-Baseline, only evaluated", *scored))
    publish(
        "precision",
        rows,
        lambda r: {
            "Network": r["name"],
            "Default": f"{r['default']:.2f}",
            "float32": f"{r['float32']:.2f}",
        },
    )


if __name__ == "__main__":
    typer.run(main)
