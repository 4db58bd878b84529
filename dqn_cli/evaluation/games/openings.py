"""First moves that make the games of two deterministic players differ."""

import numpy as np

from dqn_cli.envs.base import Envs

Opening = tuple[int, ...]


def distinct_openings(env: Envs, seed: int, count: int, longest: int, rng: np.random.Generator) -> list[Opening]:
    """Up to `count`, drawn evenly from the shortest that are numerous enough. None is the start of another, so no two
    lead to the same game.
    """
    openings: list[Opening] = [()]
    for _ in range(longest):
        if len(openings) >= count:
            break
        openings = [longer for opening in openings for longer in _continuations(env, seed, opening)]
    return [openings[index] for index in rng.permutation(len(openings))[:count]]


def _continuations(env: Envs, seed: int, opening: Opening) -> list[Opening]:
    """The opening itself, if it ends the game."""
    env.reset([seed])
    for action in opening:
        env.send(np.array([action]))
        if env.recv().ended[0]:
            return [opening]
    spec = env.spec
    allowed = np.flatnonzero(spec.masks(env.observations)[0]).tolist() if spec.is_masked else range(spec.actions.count)
    return [(*opening, action) for action in allowed]
