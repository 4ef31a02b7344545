"""Labelled images as bytes, and the data sets that come as such."""

from fslib.data.folders import load_folder
from fslib.data.images import ImageSet, Splits

__all__ = ["ImageSet", "Splits", "load_folder"]
