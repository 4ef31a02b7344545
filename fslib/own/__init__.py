"""Few-shot classification of your own images, from folders."""

from fslib.own.assessment import Assessment, assess
from fslib.own.classifier import FewShotClassifier, Prediction, write_csv
from fslib.own.examples import DEFAULT_MODEL, open_model
from fslib.own.training import train_on

__all__ = [
    "DEFAULT_MODEL",
    "Assessment",
    "FewShotClassifier",
    "Prediction",
    "assess",
    "open_model",
    "train_on",
    "write_csv",
]
