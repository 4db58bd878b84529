"""What `dqn play --human` does with a game for two."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.boards import move_maps
from dqn_cli.core.experience import Array
from dqn_cli.core.seeding import Stream, env_seed
from dqn_cli.envs.factory import for_scoring
from dqn_cli.envs.games.boards import find_move_places
from dqn_cli.envs.games.turns import Turns
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.making import make_env
from dqn_cli.envs.masks import KEY
from dqn_cli.envs.preprocessing import StepResult, Wrapper
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.human.boards import board_of, board_text
from dqn_cli.evaluation.opening import Opened
from dqn_cli.evaluation.rollout import Seeds
from dqn_cli.evaluation.screens import ScreenReader


@dataclass(frozen=True)
class Position:
    """What the person is shown."""

    text: str
    picture: Array | None
    board: Array | None
    moves_by_cell: Array | None
    moves: dict[int, str]
    """The person's legal moves, with their names. None are left once the game is over."""
    values: Array | None = None
    """The agent's value of each move, for the person. A function has none."""


class Screen(Protocol):
    def ask(self, position: Position) -> int | None:
        """A legal move, or None if the person has left."""

    def tell(self, news: str) -> None: ...

    def end(self, position: Position, result: str) -> bool:
        """Whether the person is still there."""


def duel(
    policy: Opened, screen: Screen, games: int, seed: int, agent_first: bool, with_pictures: bool
) -> Iterator[float]:
    """Yields the person's score in each game that is played to its end. They take turns to begin."""
    with closing(_Table(for_scoring(policy.config.env), with_pictures)) as table:
        envs, game = table.envs, table.game
        for number in range(games):
            envs.reset([env_seed(Seeds(seed, Stream.FINAL_EVALUATION).generator(number), Stream.FINAL_EVALUATION)])
            table.person, score = game.waiter if (number + agent_first) % 2 else game.mover, 0.0
            while True:
                if is_persons := game.mover == table.person:
                    action = screen.ask(replace(table.position(), values=_values(policy, envs.observations)))
                    if action is None:
                        return
                else:
                    action = int(policy.greedy(envs.observations)[0])
                    screen.tell(f"The agent plays {table.names[action]}.")
                envs.send(np.array([action]))
                step = envs.recv()
                score += float(step.rewards[0]) * (1 if is_persons else -1)
                if step.ended[0]:
                    break
            yield score
            result = "You win." if score > 0 else "The agent wins." if score else "It is a draw."
            if not screen.end(table.final, result):
                return


def _values(policy: Opened, observations: Array) -> Array | None:
    return None if isinstance(policy, OpenFunction) else policy.network.values(observations).q_values()[0].numpy()


class _Table(Wrapper):
    """Describes the game as the person sees it, and keeps its final position, which the next reset would wipe."""

    final: Position

    def __init__(self, config: EnvConfig, with_pictures: bool) -> None:
        with closing(make_env(config)) as plain:
            modes = plain.metadata.get("render_modes") or []
        self._mode = next((mode for mode in ["rgb_array"] * with_pictures + ["ansi"] if mode in modes), None)
        kwargs = config.kwargs | ({"render_mode": self._mode} if self._mode else {})
        super().__init__(make_env(config.model_copy(update={"kwargs": kwargs})))
        self.envs, game = GymEnvs([self], config), self.unwrapped
        assert isinstance(game, Turns) and isinstance(self.envs.spec.actions, DiscreteActions), "it is a game"
        self.game, self.names = game, self.envs.spec.actions.names
        self.person: Any = None
        places, board = find_move_places(self.envs, game), board_of(game, game.mover)
        self._moves_by_cell = move_maps(board.shape, len(self.names))[places] if places and board is not None else None

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if (result[2] or result[3]) and self.person is not None:
            self.final = self._position({})
        return result

    def position(self) -> Position:
        spec = self.envs.spec
        is_legal = spec.masks(self.envs.observations)[0] if spec.is_masked else np.ones(len(self.names))
        return self._position({move: self.names[move] for move in np.flatnonzero(is_legal).tolist()})

    def _position(self, moves: dict[int, str]) -> Position:
        board, cells = board_of(self.game, self.person), self._moves_by_cell
        # The game's own picture does not say where a click has landed.
        picture = ScreenReader().read(self.render()) if self._mode == "rgb_array" and cells is None else None
        if self._mode == "ansi":
            text = str(self.render())
        elif board is not None:
            text = board_text(board, cells if self.names[0] == "0" else None, list(moves))
        else:
            seen = self.game.game.observe(self.person)
            parts = seen.items() if isinstance(seen, dict) else [("observation", seen)]
            text = "\n".join(f"{key}: {value}" for key, value in parts if key != KEY)
        return Position(text, picture, board, cells, moves)
