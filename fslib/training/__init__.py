"""One training engine, and the stages that run on it."""

from fslib.training.engine import Run
from fslib.training.recipe import Recipe
from fslib.training.stages import Monitor, metatrain, pretrain

__all__ = ["Monitor", "Recipe", "Run", "metatrain", "pretrain"]
