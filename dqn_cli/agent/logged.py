"""A log's steps in a replay, and the batches that are drawn from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dqn_cli.agent.learner import Learner
from dqn_cli.backends.eager import upload
from dqn_cli.config.schema import Config
from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.experience import Array, Batch
from dqn_cli.core.logs import Log
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.schedules import Exponential
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.imitation import imitation_weight
from dqn_cli.learning.loss import noisy_passes
from dqn_cli.replay.buffer import Replay
from dqn_cli.replay.filling import Filler

HELD_OUT_BATCHES, HELD_OUT_ROWS = 8, 128
# Of a continuous action's range.
AGREEMENT_TOLERANCE = 0.05
NO_SLOT = -1


def sized_for(config: Config, log: Log) -> Config:
    """For a replay that holds the whole log, and nothing else. It is one ring, whose end must not reach its start."""
    capacity = log.slots + config.env.frame_stack + config.learner.n_step + 2
    replay = config.replay.model_copy(update={"capacity": capacity})
    return config.model_copy(update={"replay": replay, "env": config.env.model_copy(update={"num_envs": 1})})


def uniform_replay(config: Config, spec: EnvSpec, rng: np.random.Generator) -> Replay:
    replay = config.replay.model_copy(update={"prioritized": False, "with_replacement": True})
    return Replay(config.model_copy(update={"replay": replay}), spec, rng)


def fill(replay: Replay, log: Log, held_out: Replay | None = None) -> None:
    fillers = [Filler(each, log.slots) for each in (replay, held_out) if each]
    count, goes_on_in = 0, -1
    for pieces in log.pieces():
        numbers = count + np.arange(len(pieces.lengths))
        targets = (log.grouping.held_out[numbers] & (held_out is not None)).astype(np.int64)
        open_in = np.append(goes_on_in, np.where(pieces.continues, targets, -1))
        follows = open_in[:-1] == targets
        for target, filler in enumerate(fillers):
            filler.add(pieces.select(targets == target), follows[targets == target])
        count, goes_on_in = numbers[-1] + 1, open_in[-1]


class Dataset:
    """A log that is kept for good: offline it is the agent's whole replay, and demonstrations lie beside that."""

    def __init__(self, config: Config, spec: EnvSpec, log: Log, own: Replay, ranks: Ranks) -> None:
        sized, weight = sized_for(config, log), imitation_weight(config, log.reward_scale)
        rng = generator(config.seed, Stream.DEMONSTRATIONS, *ranks.seed_index)
        self.replay = own if config.is_offline else uniform_replay(sized, spec, rng)
        self.held_out = None if config.env.exists else HeldOut(sized, spec)
        self._own, self._rows = own, config.learner.batch_size
        self._logged_rows = min(max(round(config.data.share * self._rows), 1), self._rows - 1)
        self._weight = weight
        self._fading = Exponential(1, 1 if config.is_offline else config.data.final_share, config.data.decay_steps or 0)
        fill(self.replay, log, self.held_out.replay if self.held_out else None)

    def sample(self, steps: Sequence[int], beta: float, n_step: int) -> Batch:
        """A batch for each step, of the agent's own rows, if any, and then the log's, which alone are imitated."""
        batches, is_mixed = len(steps), self.replay is not self._own and steps[0] > 0
        rows = self._logged_rows if is_mixed else self._rows
        # The term is a mean over the log's rows, however few they are.
        weight = self._weight * (self._fading.at(steps[0]) if steps[0] else 1) * self._rows / rows
        drawn = self.replay.sample(rows, beta, batches, n_step)
        slots = drawn.slots if self.replay is self._own else np.full_like(drawn.slots, NO_SLOT)
        drawn = replace(drawn, imitation=weight * drawn.weights, slots=slots)
        if not is_mixed:
            return drawn
        own = self._own.sample(self._rows - rows, beta, batches, n_step)
        own = replace(own, imitation=np.zeros_like(own.weights))

        def joined(*arrays: Array) -> Array:
            shape = arrays[0].shape[1:]
            return np.concatenate([array.reshape(batches, -1, *shape) for array in arrays], axis=1).reshape(-1, *shape)

        return Batch(*map(joined, vars(own).values(), vars(drawn).values()))


class HeldOut:
    """With no environment to score in, these are all that can be known."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._config, self._rng = config, np.random.default_rng(0)
        self._first_state = self._rng.bit_generator.state
        self.replay = uniform_replay(config, spec, self._rng)

    @torch.no_grad()
    def measure(self, learner: Learner) -> dict[str, float]:
        """On the same transitions each time, with no noise."""
        if not self.replay.transitions_seen:
            return {}
        self._rng.bit_generator.state = self._first_state
        online, errors, agreements = learner.online, [], []
        for batch in self.replay.sample(HELD_OUT_ROWS, beta=0, batches=HELD_OUT_BATCHES).split(HELD_OUT_BATCHES):
            no_noise: dict[str, dict[str, Array]] = {name: {} for name in noisy_passes(self._config)}
            loss = learner.td_loss(online, learner.target, *upload((batch, dict(no_noise)), online.spec, online.upload))
            errors.append(float((loss.td_targets - loss.q_values).abs().mean()))
            gaps, actions = np.abs(online.greedy(batch.observations) - batch.actions), online.spec.actions
            if isinstance(actions, ContinuousActions):
                gaps = gaps > AGREEMENT_TOLERANCE * np.subtract(actions.high, actions.low)
            agreements.append(np.mean(~gaps.reshape(len(gaps), -1).any(axis=1)))
        return {"held_out_td_error": float(np.mean(errors)), "held_out_agreement": float(np.mean(agreements))}
