"""Playing whole episodes with a fixed policy."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from dqn_cli.agent.exploration import EpsilonGreedy, Greedy
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core import kept_code
from dqn_cli.core.experience import Array, Episode
from dqn_cli.core.schedules import Linear
from dqn_cli.core.seeding import Stream, env_seed, generator
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import for_scoring, make_one
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.evaluation.progress import EvaluationProgress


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

    def __init__(self, env: Envs, epsilon: float, seeds: Seeds, number: int, info_keys: Sequence[str] = ()) -> None:
        rng = seeds.generator(number)
        self.env = env
        self.number = number
        env.reset([env_seed(rng, seeds.stream)])
        self.scorekeeper = Scorekeeper(1, info_keys)
        self._explorer = EpsilonGreedy(Linear(epsilon, epsilon, 0), env.spec, rng)

    def choose(self, greedy_action: Array) -> Array:
        return self._explorer.act(lambda _: greedy_action[None], self.env.observations, step=0)

    def recv(self) -> Episode | None:
        return next(iter(self.scorekeeper.add(self.env.recv())), None)


def play_episodes(
    greedy: Greedy | None,
    config: EnvConfig,
    numbers: range,
    epsilon: float,
    seeds: Seeds,
    cancelled: Callable[[], bool] = lambda: False,
) -> Generator[tuple[int, Episode], None, None]:
    """Yields episodes with their numbers as they end. With no `greedy`, `epsilon` must be 1, and nothing is shown.

    Exactly these are begun and all are played out: keeping the first few to end would favour short ones.
    The environments are separate, not one vector, so that a long last episode does not keep the others running.
    """
    unplayed = iter(numbers)
    with kept_code.in_force(), ExitStack() as stack:
        progress = stack.enter_context(closing(EvaluationProgress(config, len(numbers)))) if greedy else None
        config = for_scoring(config)
        envs = [stack.enter_context(closing(make_one(config))) for _ in range(min(len(numbers), config.num_envs))]
        games = [Game(env, epsilon, seeds, next(unplayed), config.log_info) for env in envs]
        while games and not cancelled():
            observations = np.concatenate([game.env.observations for game in games])
            actions = greedy(observations) if greedy else envs[0].spec.actions.blank(len(games))
            for game, action in zip(games, actions, strict=True):
                game.env.send(game.choose(action))
            outcomes = [(game, game.recv()) for game in games]
            if progress:
                # The first game is the oldest.
                longest = int(games[0].scorekeeper.lengths[0])
                progress.advance(len(games), sum(episode is not None for _, episode in outcomes), longest)
            for game, episode in outcomes:
                if episode:
                    games.remove(game)
                    if (number := next(unplayed, None)) is not None:
                        games.append(Game(game.env, epsilon, seeds, number, config.log_info))
                    yield game.number, episode
