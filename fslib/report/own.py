"""An assessment of a user's folder, for the terminal."""

import pandas as pd

from fslib.own.assessment import Assessment, row_shares


def assessment_text(result: Assessment) -> str:
    scores, (low, high), counts = result.scores, result.on_new_images, result.confusion
    curve = pd.Series({f"{k}-shot": f"{s}" for k, s in result.by_shots.items()})
    shares = row_shares(counts)
    if len(counts) <= 25:
        numbered = shares.round().astype(int).set_axis(range(1, len(counts) + 1), axis=1)
        numbered.index = [f"{counts.index.get_loc(name) + 1:2} {name}" for name in shares.index]
        heading = "Where each class's queries went (%), by the number of the label given"
        mistakes = numbered.to_string()
    else:
        pairs = shares.stack().loc[lambda s: [a != b for a, b in s.index]]
        heading = "The commonest confusions (true class, label given, % of its queries)"
        mistakes = pairs.nlargest(15).round(1).to_string()
    return "\n".join(
        [
            f"{len(counts)} classes, {result.images:,} images; each test is {result.spec}.",
            f"Accuracy: {scores}% on these images (95% interval over {len(scores):,} episodes).",
            f"On new images of the same kind, expect {low:.0f}% to {high:.0f}%.",
            "\nAccuracy (%) by examples a class:",
            curve.to_string(),
            "\nAccuracy (%) by class, worst first:",
            result.per_class.sort_values(kind="stable").round(1).to_string(),
            f"\n{heading}:",
            mistakes,
        ]
    )
