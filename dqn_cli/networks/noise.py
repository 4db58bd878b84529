"""A network draws no random number. What a pass needs is drawn beforehand, and handed to it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor, nn

from dqn_cli.core.experience import Array

Noise = Mapping[str, Tensor]
"""By the name of the module that takes it. A module that finds none is deterministic."""

NO_NOISE: Mapping[str, Any] = MappingProxyType({})


class Stochastic(nn.Module):
    noise_key = ""
    """The network sets it to the module's name."""

    def draw_noise(self, rows: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError
