"""The claims' effects as a table."""

from collections.abc import Mapping
from itertools import product

import pandas as pd

from fslib.experiments.claims import ATTENTION_CLAIMS, DATA
from fslib.records import Record


def attention_effects(records: Mapping[str, Record]) -> pd.DataFrame:
    """A row for each claim, data set and number of shots, from the three tables' records."""
    rows = []
    for claim in ATTENTION_CLAIMS:
        for table, shot in product(claim.tables, claim.shots):
            effect = claim.effect(records, table, shot)
            clear = abs(effect.ours) > effect.ci95
            rows.append(
                {
                    "claim": f"{claim.id}. {claim.text}",
                    "data": DATA[table],
                    "shots": shot,
                    "ours": f"{effect.ours:+.2f} ± {effect.ci95:.2f}" + " *" * (not effect.paired),
                    "paper": f"{effect.paper:+.2f}",
                    "sign": ("as claimed" if effect.ours > 0 else "opposite")
                    if clear
                    else "unclear",
                }
            )
    return pd.DataFrame(rows).set_index(["claim", "data", "shots"])
