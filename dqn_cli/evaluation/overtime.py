"""Scoring the episodes of an environment that has no time limit, which may be long or may never end."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import say
from dqn_cli.envs import factory
from dqn_cli.envs.ids import find_registration
from dqn_cli.envs.scores import Scorekeeper

# A run's own evaluations give up sooner, to leave its time to training. This holds a year in steps of five minutes.
LONGEST_IN_TRAINING = 110_000
# What a run's evaluations have found to be endless, so that only the first of them spends the steps to find it out.
_found_in_training: set[tuple[object, ...]] = set()


class Turn(NamedTuple):
    """One step of one episode."""

    row: int
    ended: Episode | None
    scorekeeper: Scorekeeper
    place: int
    """Its row in the scorekeeper."""


class Overtime:
    """An episode that passes `ENDLESS_SCORED_STEPS` is played on, and counts whole if it ends.

    One that reaches `LONGEST_EPISODE`, or `LONGEST_IN_TRAINING`, is taken to be endless. It counts as it stood when it
    passed the first mark, and from then on the others are cut there.
    """

    def __init__(self, config: EnvConfig, run_seed: int | None) -> None:
        """`run_seed` is given for the evaluations of a run that is training."""
        self._id, self._applies = config.id, factory.step_limit(config) is None
        registration = find_registration(config.id)
        creator = registration.entry_point or registration.vector_entry_point
        self._run = None if run_seed is None else (run_seed, creator, json.dumps(factory.protocol(config)))
        self._longest = min(factory.LONGEST_EPISODE, LONGEST_IN_TRAINING) if self._run else factory.LONGEST_EPISODE
        self._is_endless = self._run in _found_in_training
        self._marks: dict[int, Episode] = {}
        """The episodes in overtime, as they stood when it began."""

    @property
    def waiting(self) -> list[int]:
        """The rows that need not play on yet. One in overtime is enough to find out whether all are endless."""
        return list(self._marks)[1:]

    def ended(self, turns: Iterable[Turn]) -> dict[int, Episode]:
        """By row: the episodes that these steps have ended, and those that now count as endless."""
        ended = {}
        for row, episode, scorekeeper, place in turns:
            length = episode.length if episode else int(scorekeeper.lengths[place])
            if episode and not (self._applies and episode.capped and length >= self._longest):
                ended[row] = episode
            elif self._applies and length >= self._longest:
                self._give_up()
            elif self._applies and length == factory.ENDLESS_SCORED_STEPS:
                self._marks[row] = scorekeeper.so_far(place)
        ended = (self._marks if self._is_endless else {}) | ended
        self._marks = {row: mark for row, mark in self._marks.items() if row not in ended}
        return ended

    def _give_up(self) -> None:
        if self._is_endless:
            return
        self._is_endless = True
        if self._run:
            _found_in_training.add(self._run)
        say(
            f"An episode of {self._id} did not end in {self._longest:,} steps, so endless episodes are "
            f"scored on their first {factory.ENDLESS_SCORED_STEPS:,}. Set env.max_episode_steps to choose that."
        )
