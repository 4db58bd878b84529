"""A little random play, for what a log leaves open and its environment can tell."""

from contextlib import closing
from functools import cached_property

import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.logs import Trajectory
from dqn_cli.envs.factory import make_one, step_limit

STEPS, EPISODES_AT_THE_LIMIT = 1_000, 3


class Trial:
    """Nothing is played until it is asked for. The seed is fixed, so a log is read the same way each time."""

    def __init__(self, env: EnvConfig) -> None:
        self._env, self.has_env = env, env.exists
        self.step_limit = step_limit(env) if env.exists else None

    @cached_property
    def episodes(self) -> list[Trajectory]:
        return play_at_random(self._env, STEPS) if self._env.exists else []

    @cached_property
    def ends_at_the_limit(self) -> bool | None:
        """Whether episodes end for good on the step that the time limit would cut off. None if none got so far."""
        if not self.step_limit:
            return None
        played = play_at_random(self._env, EPISODES_AT_THE_LIMIT * self.step_limit)
        endings = [episode.terminal for episode in played if len(episode.rewards) == self.step_limit]
        return all(endings) if endings else None


def play_at_random(config: EnvConfig, steps: int) -> list[Trajectory]:
    """The last episode may be cut short."""
    rng, episodes = np.random.default_rng(0), []
    with closing(make_one(config)) as env:
        env.reset([0])
        frames, actions, rewards = [env.observations[0, -1].copy()], [], []
        for left in reversed(range(steps)):
            chosen = env.spec.random_actions(env.observations, rng)
            env.send(chosen)
            step = env.recv()
            if step.idle is not None and step.idle[0]:
                frames = [step.observations[0, -1].copy()]
                continue
            # A long episode's images would fill the memory, and nobody looks at more than these.
            frames += [step.next_observations[0, -1].copy()] if left >= steps - STEPS else []
            actions.append(chosen[0])
            rewards.append(float(step.rewards[0]))
            if step.ended[0] or not left:
                arrays = np.array(frames), np.array(actions), np.array(rewards)
                episodes.append(Trajectory(*arrays, terminal=bool(step.terminated[0])))
                frames, actions, rewards = [step.observations[0, -1].copy()] * (left >= steps - STEPS), [], []
    return episodes
