"""What plug-ins are given. These are public: a field may be added, and none may change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dqn_cli.core.experience import Array

if TYPE_CHECKING:
    from torch import Generator, Tensor


@dataclass(frozen=True)
class TensorBatchView:
    """A row for each transition. Observations with several parts are a dict by the parts' names."""

    observations: "Tensor | dict[str, Tensor]"
    actions: "Tensor"
    returns: "Tensor"
    discounts: "Tensor"
    next_observations: "Tensor | dict[str, Tensor]"
    weights: "Tensor"


@dataclass(frozen=True)
class LossView:
    """Features are what the head takes. Each kind but `features` costs a pass, which is made when it is first read."""

    step: int
    rng: np.random.Generator
    batch: TensorBatchView
    q_values: "Tensor"
    """Batch × actions, with its gradient, and finite even where masked. For NAF, one column: the action taken."""
    targets: "Tensor"
    """The TD target of each transition."""
    features: "Tensor"
    _features_of: Callable[[str], "Tensor"] = field(repr=False)

    @cached_property
    def next_features(self) -> "Tensor":
        return self._features_of("next")

    @cached_property
    def target_features(self) -> "Tensor":
        return self._features_of("target")

    @cached_property
    def target_next_features(self) -> "Tensor":
        return self._features_of("target_next")

    @cached_property
    def generator(self) -> "Generator":
        """For torch's functions. It is seeded from `rng`, so a resume draws the same numbers."""
        import torch

        return torch.Generator(self.q_values.device).manual_seed(int(self.rng.integers(2**63)))


@dataclass(frozen=True)
class ExplorationView:
    """A row for each environment."""

    step: int
    rng: np.random.Generator
    q_values: Array
    """Environments × actions, and minus infinity where masked."""
    observations: Array | dict[str, Array]
    is_first: Array
    """Whether an episode begins with this observation."""
    epsilon: float
    """What the config's schedule gives for this step."""


@dataclass(frozen=True)
class SamplerView:
    """Its arrays have an entry for each transition that can be drawn, in no particular order."""

    step: int
    rng: np.random.Generator
    batch_size: int
    ages: Array
    """How many transitions have been stored since."""
    priorities: Array
    """As `replay.priority` defines them, from its last draw. Until its first, the highest yet seen."""
    beta: float
    """What the config's schedule gives for this step."""
