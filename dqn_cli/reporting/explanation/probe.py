"""Asks a network or a function what it would do, for many observations at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dqn_cli.agent.exploration import Greedy
from dqn_cli.agent.memory import Memory
from dqn_cli.core.actions import ContinuousActions, FactoredActions
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.values import FactoredValues

MAX_BATCH_ROWS, MAX_BATCH_BYTES = 2_048, 2**22


class Response(NamedTuple):
    actions: Array
    scores: Array
    """Rows × entries × values: the Q-values, or for a function 1 at its choice. Continuous actions have none."""
    values: Array
    """The Q-value of the chosen action, or 0 for a function."""


class Probe:
    def __init__(self, policy: Greedy | QNetwork, spec: EnvSpec) -> None:
        self.policy, self.spec = policy, spec
        self.has_memory = isinstance(policy, QNetwork) and policy.memory is not None
        self.row_bytes = spec.frame_bytes * spec.frame_stack + 4 * spec.actions.count
        self._batch_rows = min(MAX_BATCH_ROWS, MAX_BATCH_BYTES // self.row_bytes + 1)

    def memory_states(self, observations: Array, ages: Array) -> Array:
        """What the policy remembers before each step. The steps must be those of whole episodes, in order."""
        if not (isinstance(self.policy, QNetwork) and self.has_memory):
            return np.zeros((len(observations), 0), np.float32)
        memory, episodes = Memory(self.policy, int((ages == 0).sum())), np.cumsum(ages == 0) - 1
        states = np.empty((len(observations), memory.states.shape[1]), np.float32)
        for rows in np.split(np.argsort(ages, kind="stable"), np.cumsum(np.bincount(ages))[:-1]):
            states[rows] = memory.states[episodes[rows]]
            memory.advance(observations[rows], episodes[rows])
        return states

    def actions(self, observations: Array, states: Array) -> Array:
        return np.concatenate([response.actions for response in self._batches(observations, states)])

    def respond(self, observations: Array, states: Array) -> Response:
        return Response(*map(np.concatenate, zip(*self._batches(observations, states), strict=True)))

    def preferences(self, response: Response, temperature: float) -> Array:
        """A row of numbers that moves smoothly with the choice: a softmax of the scores, or the scaled action."""
        if isinstance(actions := self.spec.actions, ContinuousActions):
            spans = np.subtract(actions.high, actions.low)
            return np.asarray(response.actions / np.where(spans > 0, spans, 1))
        weights = np.exp((response.scores - response.scores.max(axis=2, keepdims=True)) / temperature)
        return np.asarray(weights / weights.sum(axis=2, keepdims=True)).reshape(len(weights), -1)

    def _batches(self, observations: Array, states: Array) -> Iterator[Response]:
        for first in range(0, len(observations), self._batch_rows):
            rows = slice(first, first + self._batch_rows)
            if isinstance(self.policy, QNetwork):
                yield self._of_network(self.policy, observations[rows], states[rows])
            else:
                yield self._of_function(self.policy(observations[rows]))

    def _of_network(self, network: QNetwork, observations: Array, states: Array) -> Response:
        values = network.values(observations, states)
        actions = values.greedy()
        scores = values.by_entry() if isinstance(values, FactoredValues) else values.q_values()[:, None]
        return Response(actions.numpy(), scores.numpy(), values.returns_of(actions).mean().numpy())

    def _of_function(self, actions: Array) -> Response:
        space, count = self.spec.actions, len(actions)
        if isinstance(space, ContinuousActions):
            return Response(actions, np.zeros((count, 1, 1)), np.zeros(count))
        width = max(space.sizes) if isinstance(space, FactoredActions) else space.count
        return Response(
            actions, (actions.reshape(count, -1, 1) == np.arange(width)).astype(np.float32), np.zeros(count)
        )


def leads(response: Response) -> Array:
    """For each row: by how much the chosen action's score exceeds the mean of the others that are allowed."""
    allowed = np.isfinite(response.scores)
    gaps = np.where(allowed, response.scores.max(axis=2, keepdims=True) - response.scores, 0)
    return np.asarray((gaps.sum(axis=2) / np.maximum(allowed.sum(axis=2) - 1, 1)).mean(axis=1))


def typical_lead(response: Response) -> float:
    """A temperature that makes `Probe.preferences` independent of the rewards' unit."""
    return float(leads(response).mean()) or 1.0
