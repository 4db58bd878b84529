"""The interface that every kind of environment has."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.spec import EnvSpec


class Envs(Protocol):
    """Environments that step together. One that ends starts its next episode within the same step."""

    spec: EnvSpec
    observations: Array
    """What to act on now."""

    def reset(self, seeds: Sequence[int]) -> Array:
        """Starts an episode in each environment, and returns the observations."""

    def send(self, actions: Array) -> None:
        """Starts a step, with discrete actions counted from 0. It may go on in the background until `recv`."""

    def recv(self) -> Step: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        """Replays each environment to where it was. Returns those that went elsewhere, and began a new episode."""

    def close(self) -> None: ...
