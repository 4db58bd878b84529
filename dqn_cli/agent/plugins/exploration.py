"""`exploration.rule`: the user's choice of actions, in place of epsilon-greedy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dqn_cli.agent.exploration import Greedy, decay
from dqn_cli.agent.plugins.views import ExplorationView
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, State, read_only
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import seeded_torch
from dqn_cli.user_code import load_plugin


class RuleExplorer:
    def __init__(
        self, config: Config, spec: EnvSpec, rng: np.random.Generator, q_values: Callable[[Array], Array]
    ) -> None:
        settings, num_envs = config.exploration, config.env.num_envs
        assert settings.rule, "the config names one"
        with seeded_torch(generator(config.seed, Stream.RULE_WEIGHTS)):
            self.plugin = load_plugin("exploration.rule", settings.rule, actions=spec.actions.count, num_envs=num_envs)
        self._epsilon = decay(config, settings.epsilon_start, settings.epsilon_end)
        self._spec, self._rng, self._q_values = spec, rng, q_values
        self._is_first = np.ones(num_envs, np.bool_)

    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        shown = self._spec.by_name(list(map(read_only, self._spec.unstacked(observations))))
        is_first, self._is_first = self._is_first, np.zeros_like(self._is_first)
        view = ExplorationView(step, self._rng, self._q_values(observations), shown, is_first, self._epsilon.at(step))
        return self._checked(np.asarray(self.plugin.call(view)), observations)

    def _checked(self, actions: Array, observations: Array) -> Array:
        """An action that is out of range would hang the Atari emulator."""
        rows, count = len(observations), self._spec.actions.count
        if actions.shape != (rows,) or actions.dtype.kind not in "iu":
            raise self.plugin.wrong_result(
                f"returned {actions.dtype} of shape {actions.shape}. "
                f"Return a whole number for each environment, of shape ({rows},)."
            )
        if not 0 <= actions.min() <= actions.max() < count:
            raise self.plugin.wrong_result(f"returned the actions {actions}. They count from 0 to {count - 1}.")
        if self._spec.is_masked and not self._spec.allows(observations, actions).all():
            raise self.plugin.wrong_result("chose a masked action. Avoid those whose view.q_values are -inf.")
        return actions.astype(np.int64)

    def end_episodes(self, ended: NDArray[np.bool_]) -> None:
        self._is_first |= ended

    def scalars(self, step: int) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "is_first": self._is_first}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._is_first[:] = state["is_first"]
