"""The claims' effects and verdicts, as tables and as a forest plot."""

import math
from collections import Counter
from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fslib.claims import CLAIMS, Effect, Records
from fslib.claims.verdicts import (
    HOLDS,
    INCONCLUSIVE,
    REVERSED,
    VERDICTS,
    margin,
    of_claim,
    of_effect,
    spread_of,
)
from fslib.report.display import show
from fslib.report.style import PALETTE, panels, styled

_LOOKS = {HOLDS: (PALETTE[2], "o"), REVERSED: (PALETTE[3], "s"), INCONCLUSIVE: (PALETTE[7], "D")}


def _cells(effect: Effect) -> dict[str, str]:
    return {
        "paper": "" if math.isnan(effect.paper) else f"{effect.paper:+.2f}",
        "ours": f"{effect.ours:+.2f} ± {effect.ci95:.2f}" + " *" * (not effect.paired),
    }


def _place(effect: Effect) -> str:
    return effect.data + (f", {effect.shot}-shot" if effect.shot else "")


def effects(records: Records, ids: Iterable[str]) -> pd.DataFrame:
    """A row for each measurement of each of these claims."""
    spread = spread_of(records)
    rows = [
        {"claim": f"{id}. {effect.part.text}", "measured on": _place(effect)}
        | _cells(effect)
        | {"verdict": of_effect(effect, spread)}
        for id in ids
        for effect in CLAIMS[id].effects(records)
    ]
    columns = ["claim", "measured on", "paper", "ours", "verdict"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:2])


def show_effects(records: Records, *ids: str) -> None:
    """Show :func:`effects`, for the committed ``laptop`` records."""
    table = effects(records, ids)
    caption = (
        "Effects in points, positive where they go the claim's way. 'ours' is read from the "
        "committed laptop records (reduced recipes, on the stand-ins named), with a paired 95% "
        "interval over episodes; 'paper' is worked out from the published tables. "
        "Chapter 10 gives the rule for the verdicts."
    )
    show(table, caption + " * Unpaired." * any(cell.endswith("*") for cell in table.ours))


def scoreboard(records: Records) -> pd.DataFrame:
    """A row for each claim: its first effect, the verdict, and how many of all its effects
    hold, are reversed and are inconclusive."""
    spread, rows = spread_of(records), {}
    for id, claim in CLAIMS.items():
        found = claim.effects(records)
        row = rows[id] = {"claim": claim.text}
        if found:
            counts = Counter(of_effect(effect, spread) for effect in found)
            profile = records[found[0].table].about["profile"]
            row |= _cells(found[0]) | {"measured on": f"{_place(found[0])} ({profile})"}
            row["effects"] = " / ".join(str(counts[v]) for v in VERDICTS[:3])
        row["verdict"] = of_claim(claim, found, spread)
    columns = ["claim", "verdict", "paper", "ours", "measured on", "effects"]
    return (
        pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows), columns=columns).fillna("")
    )


def tally(board: pd.DataFrame) -> str:
    """A scoreboard in a sentence."""
    n = board.verdict.value_counts().reindex(VERDICTS, fill_value=0).tolist()
    return (
        f"Of the papers' {len(board)} claims, the verdict is *holds* for {n[0]}, *reversed* for "
        f"{n[1]}, *inconclusive* for {n[2]} and *not testable at this scale* for {n[3]}."
    )


@styled
def forest(records: Records) -> Figure:
    """Every effect with the margin that it has to clear, in a band for each claim."""
    spread = spread_of(records)
    found = {id: claim.effects(records) for id, claim in CLAIMS.items()}
    figure, [[ax]] = panels(size=(7, 1.2 + 0.085 * sum(2 + len(e) for e in found.values())))
    top, ticks = 0.0, {}
    for i, (id, measured) in enumerate(found.items()):
        for y, effect in enumerate(measured, round(top) + 1):
            colour, marker = _LOOKS[of_effect(effect, spread)]
            style = {"color": colour, "marker": marker, "markersize": 3.5, "linewidth": 1}
            ax.errorbar(effect.ours, y + 0.5, xerr=min(margin(effect, spread), 99), **style)
            ax.plot(effect.paper, y + 0.5, "x", color="0.1", markersize=3.5, markeredgewidth=0.8)
        bottom = top + 2 + len(measured)
        ax.axhspan(top, bottom, color="0.5", alpha=0.08 * (i % 2), linewidth=0)
        ticks[(top + bottom) / 2] = (
            f"{id}: {of_claim(CLAIMS[id], measured, spread).split(' at')[0]}"
        )
        top = bottom
    ax.axvline(0, color="0.3", linestyle=":")
    ax.set_xscale("symlog", linthresh=1)
    marks = [-30, -10, -3, -1, 0, 1, 3, 10, 30]
    ax.set_xticks(marks, map(str, marks))
    ax.set_yticks(list(ticks), ticks.values(), fontsize=8)
    ax.set(xlim=(-50, 50), ylim=(top, 0), xlabel="effect in the claimed direction (points)")
    ax.tick_params(labeltop=True)
    ax.grid(axis="y", visible=False)
    keys = [Line2D([], [], color=c, marker=m, label=name) for name, (c, m) in _LOOKS.items()]
    keys.append(Line2D([], [], color="0.1", marker="x", linestyle="", label="paper (quoted)"))
    figure.legend(handles=keys, loc="outside upper center", ncols=4)
    return figure
