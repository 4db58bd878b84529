"""Scoring the episodes of an environment that has no time limit, which may be long or may never end."""

import json

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import say
from dqn_cli.envs import factory
from dqn_cli.envs.ids import find_registration

# A run's own evaluations give up sooner, to leave its time to training. This holds a year in steps of five minutes.
LONGEST_IN_TRAINING = 110_000
# What a run's evaluations have found to be endless, so that only the first of them spends the steps to find it out.
_found_in_training: set[tuple[object, ...]] = set()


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
        self.is_endless = self._run in _found_in_training

    def begins_at(self, length: int) -> bool:
        return self._applies and length == factory.ENDLESS_SCORED_STEPS

    def runs_out_at(self, length: int) -> bool:
        return self._applies and length >= self._longest

    def is_cut_off(self, episode: Episode) -> bool:
        return episode.capped and self.runs_out_at(episode.length)

    def give_up(self) -> None:
        self.is_endless = True
        if self._run:
            _found_in_training.add(self._run)
        say(
            f"An episode of {self._id} did not end in {self._longest:,} steps, so endless episodes are "
            f"scored on their first {factory.ENDLESS_SCORED_STEPS:,}. Set env.max_episode_steps to choose that."
        )
