"""Finding the board in a game's observations, and which of its cells each move stands for."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from dqn_cli.core.boards import MovePlaces, move_maps
from dqn_cli.core.experience import Array
from dqn_cli.envs.base import Envs
from dqn_cli.envs.games.turns import Turns
from dqn_cli.envs.spaces import leaves, looks_channels_first

TRIAL_MOVES = 60


def planes_of(game: Turns, player: Any) -> Array | None:
    """The first array of two or three axes that this player sees, as planes × rows × columns."""
    for path, space in leaves(game.observation_space):
        if len(space.shape or ()) in (2, 3):
            values = np.array(reduce(getitem, path, game.game.observe(player)))
            if values.ndim == 2:
                return values[None]
            return values if looks_channels_first(values.shape) else np.moveaxis(values, -1, 0)
    return None


def find_move_places(envs: Envs, game: Turns) -> MovePlaces | None:
    """The first way in which every move of some random games changed the board at its own place."""
    rng = np.random.default_rng(0)
    envs.reset([0])
    board = planes_of(game, game.mover)
    ways = {} if board is None else move_maps(board.shape[1:], envs.spec.actions.count)
    for _ in range(TRIAL_MOVES if ways else 0):
        before = planes_of(game, player := game.mover)
        envs.send(actions := envs.spec.random_actions(envs.observations, rng))
        if not envs.recv().ended[0]:
            changes = np.asarray(planes_of(game, player) != before)
            # A plane that changes as a whole says something else, such as whose turn it is.
            changed = changes[~changes.all(axis=(1, 2))].any(axis=0)
            ways = {
                way: moves for way, moves in ways.items() if actions[0] > moves.max() or actions[0] in moves[changed]
            }
    return next(iter(ways), None)
