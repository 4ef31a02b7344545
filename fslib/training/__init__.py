"""One training engine, and the stages that run on it."""

from fslib.training.adaptation import Adapter
from fslib.training.dense import dense_train
from fslib.training.engine import Run
from fslib.training.recipe import Recipe
from fslib.training.stages import Monitor, metatrain, pretrain

__all__ = ["Adapter", "Monitor", "Recipe", "Run", "dense_train", "metatrain", "pretrain"]
