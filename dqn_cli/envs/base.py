"""The interface that every kind of environment has."""

from collections.abc import Sequence
from typing import Protocol

from dqn_cli.experience import Array, EnvSpec, Step


class Envs(Protocol):
    """Environments that step together. One that ends starts its next episode within the same step."""

    spec: EnvSpec

    def reset(self, seeds: Sequence[int]) -> Array:
        """Starts an episode in each environment, and returns the observations."""

    def send(self, actions: Array) -> None:
        """Starts a step, with actions counted from 0. It may go on in the background until `recv`."""

    def recv(self) -> Step: ...

    def close(self) -> None: ...
