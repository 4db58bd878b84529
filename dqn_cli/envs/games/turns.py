"""A game for two as one Gymnasium environment, in which each step is a move of whoever is to move."""

import math
from typing import Any

import gymnasium
import numpy as np

from dqn_cli.core.errors import InputError, RunError

PASSES = "turn_passes"
"""The key of a step's `info` that says whether the other player moves next."""

# Rewards that are float32 cancel only this well.
_ROUNDING = 1e-5
_SET_BY_RESET = ("agents", "agent_selection", "rewards", "terminations", "truncations", "infos")


class Turns(gymnasium.Env[Any, Any]):
    """An observation is that of the player to move. A reward is what the player who moved has gained on the other."""

    def __init__(self, game: Any, name: str) -> None:
        """`game` is an `AECEnv`."""
        self.game, self._name = game, name
        if not hasattr(game, "possible_agents"):
            raise InputError(f"{name} has no possible_agents. Set it in __init__, to a list of the two players.")
        self.players = list(game.possible_agents)
        if len(self.players) != 2:
            raise InputError(f"{name} has {len(self.players)} player(s), and self-play is for games with two players.")
        self.observation_space = self._shared_space("observation_space")
        self.action_space = self._shared_space("action_space")
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game.unwrapped, "render_mode", None)
        self.mover = self.players[0]
        self.moves = 0
        self.paid = np.zeros(2)
        """What the last move paid each player."""
        self._totals = np.zeros(2)

    @property
    def is_built_in(self) -> bool:
        return type(self.game).__module__.startswith("pettingzoo.classic.")

    @property
    def waiter(self) -> Any:
        return self.players[self.mover == self.players[0]]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.game.reset(seed=seed)
        if missing := [name for name in _SET_BY_RESET if not hasattr(self.game, name)]:
            raise InputError(f"{self._name} has no {' or '.join(missing)}, which an AECEnv must set in reset().")
        self.mover, self._totals = self.game.agent_selection, np.zeros(2)
        return self.game.observe(self.mover), dict(self.game.infos.get(self.mover, {}))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, moved = self.game, self.mover
        game.step(action)
        rewards = np.array([game.rewards.get(player, 0) for player in self.players], float).ravel()
        self._totals += rewards
        self.moves, self.paid = self.moves + 1, rewards
        is_over = all(map(self._is_out, game.agents))
        if not is_over and self._is_out(game.agent_selection):
            # The other plays on alone.
            game.step(None)
        if is_over:
            self._require_zero_sum()
        terminated = is_over and (not game.agents or any(game.terminations.values()))
        self.mover = game.agent_selection if game.agent_selection in self.players else moved
        # Half the difference is right also where the other player's loss is booked a move later.
        gain = float(rewards[0] - rewards[1]) / (2 if moved == self.players[0] else -2)
        info = {**game.infos.get(self.mover, {}), PASSES: self.mover != moved}
        return game.observe(self.mover), gain + 0.0, terminated, is_over and not terminated, info

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _is_out(self, player: Any) -> bool:
        return bool(self.game.terminations[player] or self.game.truncations[player])

    def _shared_space(self, kind: str) -> Any:
        try:
            first, second = (getattr(self.game, kind)(player) for player in self.players)
        except (AttributeError, LookupError, TypeError):
            first = second = None
        if not isinstance(first, gymnasium.Space):
            raise InputError(f"{self._name} needs a method {kind}(agent) that returns a space of gymnasium.spaces.")
        if first != second:
            raise InputError(
                f"The players of {self._name} differ in their {kind}, and one network plays both. "
                "Give them the same space, with a mask for the moves that only one of them has."
            )
        return first

    def _require_zero_sum(self) -> None:
        first, second = self._totals.tolist()
        if math.isfinite(first + second) and not math.isclose(first, -second, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
            raise RunError(
                f"{self._name} is not zero-sum: a game paid {self.players[0]} {first:g} and {self.players[1]} "
                f"{second:g}. In self-play one player's gain must be the other's loss, such as 1 and -1 for a win."
            )
