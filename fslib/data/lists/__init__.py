"""The lists of classes and splits that ship with the package; the Data page credits them."""

from pathlib import Path

import pandas as pd

SPLITS = ("train", "val", "test")


def class_list(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"), keep_default_na=False)
