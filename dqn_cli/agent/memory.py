"""Carrying a recurrent network's state from each step of an episode to the next."""

from collections.abc import Callable, Sequence

import numpy as np

from dqn_cli.agent.exploration import Greedy
from dqn_cli.core.experience import Array
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.values import ActionValues

Rows = slice | Sequence[int] | Array
ALL = slice(None)


class Memory:
    """The states of episodes that are under way, with a row for each. A feed-forward network's have no columns."""

    def __init__(
        self, network: QNetwork, count: int, values: Callable[[Array, Array], ActionValues] | None = None
    ) -> None:
        """`values` takes observations and states, in place of the network's own method."""
        self._network, self._values = network, values or network.values
        self.states = np.zeros((count, network.config.state_size), np.float32)

    def advance(self, observations: Array, rows: Rows = ALL) -> ActionValues:
        """Shows each of these episodes its next observation."""
        values = self._values(observations, self.states[rows])
        if self._network.memory:
            self.states[rows] = self._network.next_states(values).cpu().numpy()
        return values

    def forget(self, rows: Rows = ALL) -> None:
        self.states[rows] = 0


class Actor:
    """The greedy actions of several episodes, from a function of the observations or from a recurrent network."""

    def __init__(self, policy: Greedy | QNetwork, count: int) -> None:
        self._policy = Memory(policy, count) if isinstance(policy, QNetwork) else policy

    def act(self, observations: Array, rows: Rows = ALL) -> Array:
        if isinstance(self._policy, Memory):
            return self._policy.advance(observations, rows).greedy().cpu().numpy()
        return self._policy(observations)

    def forget(self, rows: Rows = ALL) -> None:
        if isinstance(self._policy, Memory):
            self._policy.forget(rows)
