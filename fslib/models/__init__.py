"""Encoders, heads, and the network that joins them."""

from fslib.models.heads import CosineHead, PrototypeHead, prototypes
from fslib.models.network import Architecture, Network, load_network

__all__ = ["Architecture", "CosineHead", "Network", "PrototypeHead", "load_network", "prototypes"]
