"""The one training loop. It names no algorithm: the parts that it is given decide that."""

from collections.abc import Iterator

import numpy as np

from dqn_cli.agent.exploration import EpsilonGreedy
from dqn_cli.agent.learner import Learner
from dqn_cli.config.schema import Config
from dqn_cli.envs.base import Envs
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.errors import RunError
from dqn_cli.experience import Episode
from dqn_cli.replay.buffer import Replay
from dqn_cli.schedules import Every, Linear
from dqn_cli.seeding import Stream, env_seed, generator

DIVERGED = "Learning diverged: the loss is NaN or infinite. Lower optimizer.lr, or scale the rewards down."


class Loop:
    def __init__(self, config: Config, envs: Envs, explorer: EpsilonGreedy, replay: Replay, learner: Learner) -> None:
        self.config = config
        self.envs = envs
        self.explorer = explorer
        self.replay = replay
        self.learner = learner
        self.beta = Linear(config.replay.beta_start, config.replay.beta_end, config.replay.beta_steps or 0)
        self.step = 0
        self._scorekeeper = Scorekeeper(config.env.num_envs)
        self._updates = Every(config.learner.update_every)
        self._target_refreshes = Every(config.learner.target_every)

    def run(self) -> Iterator[list[Episode]]:
        """Trains to the end of the budget. After each step of all environments, yields the episodes that it ended."""
        num_envs = self.config.env.num_envs
        rng = generator(self.config.seed, Stream.TRAINING_ENVS)
        observations = self.envs.reset([env_seed(rng, Stream.TRAINING_ENVS) for _ in range(num_envs)])
        self.replay.start(observations)
        while self.step < self.config.steps:
            actions = self.explorer.act(self.learner.q_values, observations, self.step)
            self.envs.send(actions)
            # The emulator works meanwhile. Counting one step at a time keeps the schedule free of `num_envs`.
            for _ in range(num_envs):
                self.step += 1
                self._learn_what_is_due()
            outcome = self.envs.recv()
            self.replay.add(actions, outcome)
            observations = outcome.observations
            yield self._scorekeeper.add(outcome)

    def _learn_what_is_due(self) -> None:
        settings = self.config.learner
        if self.step > settings.learning_starts and self.replay.transitions_seen >= settings.batch_size:
            for _ in range(self._updates.due(self.step - 1, self.step)):
                self._update()
        if self._target_refreshes.due(self.step - 1, self.step):
            self.learner.refresh_target()

    def _update(self) -> None:
        if self.learner.awaits_mean_frame:
            self.learner.center_on(self.replay.mean_frame())
        batch = self.replay.sample(self.config.learner.batch_size, self.beta.at(self.step))
        td_errors = self.learner.update(batch, self.step)
        # Reading the errors makes the host wait for a GPU, so only priorities do it.
        if self.config.replay.prioritized:
            errors = td_errors.cpu().numpy()
            if not np.isfinite(errors).all():
                raise RunError(DIVERGED)
            self.replay.prioritize(batch.slots, errors)
