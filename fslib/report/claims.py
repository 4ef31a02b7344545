"""The claims' effects as a table."""

from collections.abc import Mapping
from itertools import product

import pandas as pd

from fslib.experiments.claims import ATTENTION_CLAIMS, DATA
from fslib.experiments.priors import PLACES
from fslib.records import Record


def attention_effects(records: Mapping[str, Record]) -> pd.DataFrame:
    """A row for each claim, data set and number of shots, from the three tables' records."""
    rows = []
    for claim in ATTENTION_CLAIMS:
        for table, shot in product(claim.tables, claim.shots):
            effect = claim.effect(records, table, shot)
            if claim.needs_places and records[table].notes["prior"] != PLACES:
                sign = "not tested"
            elif abs(effect.ours) > effect.ci95:
                sign = "as claimed" if effect.ours > 0 else "opposite"
            else:
                sign = "unclear"
            rows.append(
                {
                    "claim": f"{claim.id}. {claim.text}",
                    "data": DATA[table],
                    "shots": shot,
                    "ours": f"{effect.ours:+.2f} ± {effect.ci95:.2f}" + " *" * (not effect.paired),
                    "paper": f"{effect.paper:+.2f}",
                    "sign": sign,
                }
            )
    return pd.DataFrame(rows).set_index(["claim", "data", "shots"])
