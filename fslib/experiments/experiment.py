"""What an experiment is, and how running one fills its record."""

import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass
from importlib import metadata
from json import dumps, loads
from pathlib import Path
from platform import python_version
from typing import Any

from fslib import NUMERICS, UserError, __version__
from fslib.devices import compute_dtype, describe, is_first_process, join_processes, processes
from fslib.experiments.study import Study
from fslib.models import Architecture
from fslib.profiles import PROFILES
from fslib.records import Record
from fslib.scores import Scores
from fslib.settings import Profile
from fslib.storage import PROJECT, cache_folder, digest


@dataclass(frozen=True)
class Plan:
    """What an experiment needs at a profile, known without running it.

    Attributes:
        settings: the profile's fields that it reads.
        data: the data sets that it reads.
        work: about how many images each architecture trains on; encoding one counts a third.
        files: any other files that it reads from the data folder.
    """

    settings: tuple[str, ...]
    data: tuple[str, ...]
    work: tuple[tuple[Architecture, float], ...]
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Experiment:
    """One table or figure.

    Attributes:
        check: refuses what cannot work, before any training, and returns the fingerprints of
            any inputs besides the plan's data sets.
        run: fills a sheet's cells.
    """

    id: str
    title: str
    plan: Callable[[Profile], Plan]
    check: Callable[[Study], dict[str, str] | None]
    run: Callable[[Study, "Sheet"], None]

    def open(self, study: Study, out: Path | None = None, replace: bool = False) -> "Sheet":
        """Check the inputs, and find the record to go on with: in ``out``, or else the cache."""
        profile, plan = study.profile, self.plan(study.profile)
        data = {name: study.dataset(name).fingerprint for name in plan.data}
        data |= self.check(study) or {}
        recipes = {name: _as_json(getattr(profile, name)) for name in plan.settings}
        dtype = str(compute_dtype(study.device, profile.precision)).removeprefix("torch.")
        identity = {"numerics": NUMERICS, "recipes": recipes, "data": data, "precision": dtype}
        key = digest(identity, study.seed, study.device.type, processes())
        folder = out / profile.name if out else cache_folder("records", f"{profile.name}-{key}")
        record = Record(self.id, folder, {"id": self.id, "profile": profile.name, **identity})
        if Record.exists(folder, self.id) and not replace:
            record = Record.load(folder, self.id)
            stored = record.about | {
                "recipes": _filled(record.about["recipes"], profile, plan.settings),
                "data": data | record.about["data"],
            }
            if changed := [name for name, value in identity.items() if stored[name] != value]:
                raise UserError(
                    f"{folder / self.id}.csv was made with other {' and '.join(changed)}: "
                    "choose another --out, or pass --replace to overwrite it."
                )
            record.about.update(identity)
        if out:
            folder.mkdir(parents=True, exist_ok=True)  # fail now, rather than after training
        join_processes(study.device).wait_for_everyone()  # all must see the same cells as finished
        return Sheet(self, study, record)


def refuse_repeats(names: list[str]) -> None:
    """A record tells cells apart by these names, so a second would pass for finished."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{repeated[0]} comes twice in one experiment: change one of the two.")


def _filled(stored: Any, now: Any, names: Sequence[str] = ()) -> Any:
    """``stored`` settings, with those added since at the defaults that its cells were made under.

    One with no default is for cells that the record cannot have yet, so any value agrees.
    """
    if not (is_dataclass(now) and isinstance(stored, dict)):
        return stored
    filled = {}
    for field in (field for field in fields(now) if field.name in names or not names):
        value = getattr(now, field.name)
        added = _as_json(value if field.default is MISSING else field.default)
        filled[field.name] = _filled(stored.get(field.name, added), value)
    return filled


def _as_json(value: Any) -> Any:
    return loads(dumps(value, default=asdict))


class Sheet:
    """A record being filled in. It is saved after every cell, and finished cells are skipped."""

    def __init__(self, experiment: Experiment, study: Study, record: Record) -> None:
        self.experiment, self.study, self.record = experiment, study, record
        paper, _, table = experiment.id.partition("-")
        self.common: dict[str, Any] = {
            "paper": {"meta": "meta-baseline", "attention": "spatial-attention"}.get(paper, paper),
            "table": table.removeprefix("table-"),
            "setting": "",
            "metric": "accuracy",
            "split": "test",
            "seed": study.seed,
        }
        self._clock = time.perf_counter()

    def complete(self) -> Record:
        self.study.runs.clear()
        self._clock = time.perf_counter()
        self.experiment.run(self.study, self)
        return self.record

    def lacks(self, **cell: Any) -> bool:
        return not self.record.has(self.common | cell)

    @property
    def is_empty(self) -> bool:
        """Whether this seed has no cell yet."""
        return all(row["seed"] != self.study.seed for row in self.record.rows)

    def chose(self, what: str, choice: dict[str, Any]) -> None:
        """Note what the validation classes chose."""
        chosen = self.record.notes.setdefault("chosen", {})
        chosen.setdefault(f"seed {self.study.seed}", {})[what] = _as_json(choice)

    def stands_for(self, ours: str, papers: str) -> None:
        """Note which of the paper's data sets one of ours plays the part of."""
        self.record.notes.setdefault("stands_for", {})[ours] = papers

    def add(self, scores: Scores, **cell: Any) -> None:
        """Enter a cell without saving, for cells that come in a group."""
        self.record.add(self.common | cell, scores)

    def put(self, scores: Scores, **cell: Any) -> None:
        self.add(scores, **cell)
        self.save()

    def save(self) -> None:
        study, about, now = self.study, self.record.about, time.perf_counter()
        runs = about.setdefault("runs", {})
        for name, run in study.runs.items():
            seconds = round(float(run.history.seconds.sum()), 1)
            runs[f"{name}, seed {study.seed}"] = {"epoch": run.epoch, "seconds": seconds}
        about.update(
            seeds=sorted({*about.get("seeds", []), study.seed}),
            wall_seconds=round(about.get("wall_seconds", 0) + now - self._clock, 1),
            hardware=describe(study.device),
            processes=processes(),
            commit=_commit(),
            versions={"python": python_version(), "fslib": __version__}
            | {name: metadata.version(name) for name in ("torch", "timm", "numpy", "pillow")},
            command=self._command(),
        )
        self._clock = now
        if self.is_writer:
            self.record.save()

    @property
    def is_writer(self) -> bool:
        return is_first_process()

    def _command(self) -> str:
        profile = self.study.profile
        words = ["fslib", "reproduce", self.experiment.id, "--profile", profile.name]
        words += ["--data", "DIR"] * (self.study.data is not None)
        for override in _changes(PROFILES[profile.name], profile):
            words += ["--set", override]
        seeds = self.record.about.get("seeds", [])
        return " && ".join(
            shlex.join([*words, "--seed", str(seed)]) for seed in sorted({*seeds, self.study.seed})
        )


def _changes(old: Any, new: Any, prefix: str = "") -> list[str]:
    if is_dataclass(old):
        pairs = ((name, value, getattr(new, name)) for name, value in vars(old).items())
        return [line for name, a, b in pairs for line in _changes(a, b, f"{prefix}{name}.")]
    text = ",".join(map(str, new)) if isinstance(new, tuple) else new
    return [] if old == new else [f"{prefix[:-1]}={text}"]


def _commit() -> str | None:
    """The checkout's commit, marked if the package differs from it; None once installed."""
    if not ((PROJECT / ".git").exists() and shutil.which("git")):
        return None
    commit, changed = (
        subprocess.run(["git", *words], cwd=PROJECT, capture_output=True, text=True).stdout.strip()
        for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "fslib"])
    )
    return commit + "-dirty" * bool(changed)
