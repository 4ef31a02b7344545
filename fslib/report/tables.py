"""A record beside the paper's numbers, and the words that say where its numbers come from."""

import pandas as pd

from fslib.data.lists import class_list
from fslib.records import Record, published, select
from fslib.scores import Scores

# The laptop and demo priors are not the Places365 network, so its name would mislead.
_NAMES = {"Places pre-trained": "Prior"}


def origin(record: Record) -> str:
    """Who made a record's numbers, on what, and how that differs from the paper."""
    about, table = record.about, record.table
    profile, seeds = about["profile"], ", ".join(map(str, about["seeds"]))
    maker = "Read from the committed record" if record.is_committed else "Computed by this run"
    parts = [
        f"{maker} ({record.id}, {profile} profile): "
        f"{', '.join(table.dataset.unique())}; {', '.join(table.backbone.unique())}; seed {seeds}."
    ]
    if prior := record.notes.get("prior"):
        parts.append(f"The prior is {prior}.")
    if table.dataset.str.contains("letters").any():
        parts.append("The letters are a synthetic stand-in, built to show the papers' effects.")
    if profile != "paper" and table.metric.eq("accuracy").any():
        parts.append("The recipe is reduced, so compare effects with the paper's, not levels.")
    if "--set" in about["command"]:
        parts.append(f"Some settings were changed: {about['command']}")
    if record.is_outdated:
        parts.append("OUTDATED: fslib has computed differently since this record was made.")
    return " ".join(parts)


def _label(method: str, setting: str) -> str:
    pairs = [pair for pair in setting.split(";") if pair and pair != "quoted=yes"]
    # "attention=yes" reads better as "+ attention", and "attention=no" as nothing.
    words = [f"+ {p[:-4]}" if p.endswith("=yes") else p for p in pairs if not p.endswith("=no")]
    return ", ".join([_NAMES.get(method, method), *words]).replace(", +", " +")


def _quoted(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    value, ci95 = rows.iloc[0][["value", "ci95"]]
    return f"{value:.2f}" + (f" ± {ci95:.2f}" if pd.notna(ci95) else "")


def comparison(record: Record, **where: object) -> pd.DataFrame:
    """Our test cells, their paired gain over the first row, and the paper's cells."""
    paper = published(record.id)
    rows: dict[str, dict[tuple[str, str], str]] = {}
    first: dict[int, Scores] = {}
    cells = record.select(split="test", **where).drop_duplicates(["method", "setting", "shot"])
    for cell in cells.sort_values("shot", kind="stable").itertuples():
        key = {"method": cell.method, "setting": cell.setting, "shot": cell.shot}
        scores: Scores = record.scores(split="test", **key)
        baseline = first.setdefault(cell.shot, scores)
        rows.setdefault(_label(cell.method, cell.setting), {}).update(
            {
                (f"{cell.shot}-shot", "ours"): f"{scores}",
                (f"{cell.shot}-shot", "gain"): ""
                if baseline is scores
                else f"{scores - baseline:+}",
                (f"{cell.shot}-shot", "paper"): _quoted(select(paper, **key)),
            }
        )
    table = pd.DataFrame.from_dict(rows, orient="index").fillna("")
    return table.loc[:, table.ne("").any()]


def paper_table(experiment: str) -> pd.DataFrame:
    """The published table, with the rows that the paper quotes from other work."""
    rows: dict[str, dict[str, str]] = {}
    for (method, setting, backbone, shot), cell in published(experiment).groupby(
        ["method", "setting", "backbone", "shot"], sort=False
    ):
        row = rows.setdefault(_label(method, setting), {"encoder": backbone})
        row[f"{shot}-shot"] = _quoted(cell)
    return pd.DataFrame.from_dict(rows, orient="index")


def legend(record: Record, **where: object) -> str:
    """How to read :func:`comparison`."""
    cells = record.select(split="test", **where)
    counts = " or ".join(f"{count:,}" for count in cells.episodes.unique())
    text = f"{cells.way.iloc[0]}-way accuracy (%) on test classes, with 95% intervals over {counts}"
    text += " episodes."
    if len(cells) > cells.shot.nunique():
        text += " 'gain' is the paired difference from the first row."
    if len(published(record.id)):
        text += f" 'paper' is quoted, and is for {published(record.id).dataset.iloc[0]}."
    return text


def overlap(record: Record) -> pd.DataFrame:
    """Table 3's ranking: each class, the prior's favourite for it, and what the paper found."""
    rows = record.select(metric="share").sort_values("value", ascending=False, kind="stable")
    listed = class_list("mini_imagenet").set_index("wnid").reindex(rows["class"])
    table = {
        "class": listed["name"].fillna(listed.index.to_series()).tolist(),
        "split": rows.split.tolist(),
        "prior's favourite": rows.prior_class.tolist(),
        "share (%)": rows.value.tolist(),
        "paper's Places class": listed.places_class.fillna("").tolist(),
    }
    return pd.DataFrame(table, index=pd.RangeIndex(1, len(rows) + 1, name="rank"))


def as_text(record: Record) -> str:
    """A record for the terminal."""
    test = record.select(split="test")
    if test.epoch.notna().any():
        index = ["method", "shot", "epoch"]
        body = record.table.pivot_table("value", index, "split", sort=False).round(2).to_string()
    elif test.metric.eq("accuracy").any():
        body = f"{comparison(record).to_string()}\n{legend(record)}"
    elif test.metric.eq("share").any():
        ranked = overlap(record).round(1)
        body = ranked[(ranked.index <= 10) | (ranked.iloc[:, -1] != "")].to_string()
    else:
        body = test[["setting", "metric", "value"]].round(2).to_string(index=False)
    return f"{record.id}\n{body}\n{origin(record)}"
