"""timm's Muon, for a run that does not compute in bfloat16."""

from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from timm.optim import muon

_ORTHOGONALISE = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)


class Float32Muon(muon.Muon):
    """timm has no option for this, and emulating its bfloat16 can make a step ten times slower."""

    def step(self, closure: Any = None) -> Any:
        with patch.object(muon, "zeropower_via_newtonschulz", _ORTHOGONALISE):
            return super().step(closure)
