"""Games between two players, who take turns to move first.

If the first 16 games show that both players are deterministic, the match begins again, and each pair of games opens
with as few random moves as make all the games differ. Such an opening may be lost already, but it is lost once for each
player.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dqn_cli import user_code
from dqn_cli.agent.exploration import Greedy
from dqn_cli.agent.memory import Actor
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Array, Episode
from dqn_cli.core.global_generators import GlobalStates, preserving_globals
from dqn_cli.core.seeding import Stream, env_seed, generator
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import for_scoring, make_one
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.evaluation.games.openings import Opening, distinct_openings
from dqn_cli.evaluation.progress import EvaluationProgress
from dqn_cli.networks.network import QNetwork

if TYPE_CHECKING:
    from dqn_cli.evaluation.rollout import Seeds

# If this many games are the same two, neither the players nor the game leave anything to chance.
GAMES_THAT_SHOW_CHANCE = 16


class Side(NamedTuple):
    greedy: Greedy | QNetwork | None
    """None for random play, whose `epsilon` is 1."""
    epsilon: float = 0.0


RANDOM = Side(None, 1.0)


class Played(NamedTuple):
    episode: Episode
    """With our score."""
    we_began: bool
    moves: tuple[int, ...]


class Match(NamedTuple):
    games: list[Played]
    opening_moves: int = 0
    """How many moves at the start of each game were not the players' own."""

    @property
    def distinct(self) -> int:
        return len({(game.we_began, game.moves, game.episode.score) for game in self.games})


def play_match(
    ours: Side,
    theirs: Side,
    config: EnvConfig,
    count: int,
    seeds: "Seeds",
    cancelled: Callable[[], bool] = lambda: False,
) -> Match | None:
    """None if it was cancelled. Players who would repeat one game from each side are given a different opening for
    each pair of games. A small game may have too few of those, and then fewer than `count` games are played.
    """

    def play(numbers: range, openings: Sequence[Opening] | None = None) -> list[Played]:
        return list(play_games(ours, theirs, config, numbers, seeds, cancelled, openings))

    games, openings = play(range(min(count, GAMES_THAT_SHOW_CHANCE))), [Opening()]
    if cancelled() or len(games) <= 2 or Match(games).distinct > 2:
        games += play(range(len(games), count))
    else:
        rng = seeds.generator(0)
        with user_code.using_snapshot(), closing(make_one(for_scoring(config))) as env:
            # The players keep at least half of their game to themselves.
            longest = min(len(game.moves) for game in games) // 2
            openings = distinct_openings(env, _seed_of_pair(seeds, 0), (count + 1) // 2, longest, rng)
        games = play(range(min(count, 2 * len(openings))), openings)
    return None if cancelled() else Match(games, max(map(len, openings)))


def play_games(
    ours: Side,
    theirs: Side,
    config: EnvConfig,
    numbers: range,
    seeds: "Seeds",
    cancelled: Callable[[], bool] = lambda: False,
    openings: Sequence[Opening] | None = None,
) -> Generator[Played, None, None]:
    """In the order of their numbers. We begin the even ones. Games 2n and 2n + 1 have one seed, and opening n."""
    count = min(len(numbers), config.num_envs)
    if not count:
        return
    with user_code.using_snapshot(), ExitStack() as stack:
        progress = stack.enter_context(closing(EvaluationProgress(config, len(numbers)))) if ours.greedy else None
        key = (seeds.stream, seeds.round, numbers.start)
        seed = int(generator(seeds.seed, Stream.GLOBAL_GENERATORS, *key).integers(2**62))
        envs = [stack.enter_context(closing(make_one(for_scoring(config), seed + row))) for row in range(count)]
        # A function may draw from the global generators, as a search does to break its ties.
        own_globals = GlobalStates(seed + count)
        for first in range(0, len(numbers), count):
            games = [
                _Game(env, number, config, seeds, openings) for env, number in zip(envs, numbers[first:], strict=False)
            ]
            with preserving_globals(), own_globals:
                for under_way in _turns(games, ours, theirs):
                    if cancelled():
                        return
                    if progress:
                        ended = sum(game.result is not None for game in under_way)
                        progress.advance(len(under_way), ended, len(under_way[0].moves))
            yield from (game.result for game in games if game.result)


def _seed_of_pair(seeds: "Seeds", pair: int) -> int:
    return env_seed(seeds.generator(2 * pair), seeds.stream)


class _Game:
    def __init__(
        self, env: Envs, number: int, config: EnvConfig, seeds: "Seeds", openings: Sequence[Opening] | None
    ) -> None:
        self.env, self._rng = env, seeds.generator(number).spawn(1)[0]
        self.is_our_move = self._we_began = number % 2 == 0
        self.moves: list[int] = []
        self.result: Played | None = None
        env.reset([_seed_of_pair(seeds, 0 if openings else number // 2)])
        self._scorekeeper = Scorekeeper(1, config.log_info, is_game=True)
        for action in openings[number // 2] if openings else ():
            self._move(np.array([action]))

    def move(self, greedy_action: Array, epsilon: float) -> None:
        explores = epsilon and self._rng.random() < epsilon
        self._move(self.env.spec.random_actions(self.env.observations, self._rng) if explores else greedy_action[None])

    def _move(self, actions: Array) -> None:
        self.env.send(actions)
        step = self.env.recv()
        assert step.passes is not None, "it is a game"
        self.moves.append(int(actions[0]))
        self.is_our_move ^= bool(step.passes[0])
        for episode in self._scorekeeper.add(step):
            score = episode.score if self._we_began else 0.0 - episode.score
            self.result = Played(replace(episode, score=score), self._we_began, tuple(self.moves))


def _turns(games: Sequence[_Game], ours: Side, theirs: Side) -> Iterator[list[_Game]]:
    """Plays them out, and yields those in which a move has just been made."""
    while any(game.result is None for game in games):
        for side, is_ours in ((ours, True), (theirs, False)):
            rows = [row for row, game in enumerate(games) if game.result is None and game.is_our_move == is_ours]
            if not rows:
                continue
            # All rows go in, since each new batch size would be recorded afresh. A function has only one row.
            observations = np.concatenate([game.env.observations for game in games])
            actions = Actor(side.greedy, len(games)).act(observations) if side.greedy else np.zeros(len(games), int)
            for row in rows:
                games[row].move(actions[row], side.epsilon)
            yield [games[row] for row in rows]
