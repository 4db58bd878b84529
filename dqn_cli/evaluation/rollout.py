"""Playing whole episodes with a fixed policy."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from dqn_cli.agent.exploration import EpsilonGreedy
from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import make_envs, with_step_limit
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.experience import Array, Episode
from dqn_cli.schedules import Linear
from dqn_cli.seeding import Stream, env_seed, generator

QFunction = Callable[[Array], Array]


@dataclass(frozen=True)
class Seeds:
    """Each episode has its own generator, so it plays out the same however many others there are."""

    seed: int
    stream: Stream
    round: int = 0

    def generator(self, episode: int) -> np.random.Generator:
        return generator(self.seed, self.stream, self.round, episode)


class Game:
    """One episode in progress, on an environment of its own."""

    def __init__(self, env: Envs, epsilon: float, seeds: Seeds, number: int) -> None:
        rng = seeds.generator(number)
        self.env = env
        self.number = number
        env.reset([env_seed(rng, seeds.stream)])
        self.scorekeeper = Scorekeeper(1)
        self._explorer = EpsilonGreedy(Linear(epsilon, epsilon, 0), env.spec.num_actions, rng)

    def choose(self, q_values: Array) -> Array:
        return self._explorer.act(lambda _: q_values[None], self.env.observations, step=0)

    def recv(self) -> Episode | None:
        return next(iter(self.scorekeeper.add(self.env.recv())), None)


def play_episodes(
    q_function: QFunction,
    config: EnvConfig,
    numbers: range,
    epsilon: float,
    seeds: Seeds,
    cancelled: Callable[[], bool] = lambda: False,
) -> Iterator[tuple[int, Episode]]:
    """Yields episodes with their numbers as they end.

    Exactly these are begun and all are played out: keeping the first few to end would favour short ones.
    The environments are separate, not one vector, so that a long last episode does not keep the others running.
    """
    config = with_step_limit(config)
    unplayed = iter(numbers)
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(make_envs(config, 1))) for _ in range(min(len(numbers), config.num_envs))]
        games = [Game(env, epsilon, seeds, next(unplayed)) for env in envs]
        while games and not cancelled():
            q_values = q_function(np.concatenate([game.env.observations for game in games]))
            for game, row in zip(games, q_values, strict=True):
                game.env.send(game.choose(row))
            for game, episode in [(game, game.recv()) for game in games]:
                if episode:
                    games.remove(game)
                    if (number := next(unplayed, None)) is not None:
                        games.append(Game(game.env, epsilon, seeds, number))
                    yield game.number, episode
