"""Few-shot image classification, small enough to read in an evening.

Data flows one way, and imports point only to the left:

    data -> models -> attention, episodes -> evaluation -> readout, variable_episodes
         -> training -> own, profiles, records -> experiments -> claims -> report
         -> notebook, book, cli

This file imports nothing, so that the command line starts without loading PyTorch.
"""

__version__ = "0.3.1"

# Raise this when a change alters what training or evaluation computes, beyond rounding.
# Cache keys and records carry it, and tests/test_numerics.py pins it.
NUMERICS = 1


class UserError(Exception):
    """Something the user can put right. The message is one sentence, fit to show as it is."""
