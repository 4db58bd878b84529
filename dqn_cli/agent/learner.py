"""The online and target networks, and their updates."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dqn_cli.agent.calibration import Calibration
from dqn_cli.agent.plugins.losses import ExtraLosses
from dqn_cli.backends.choice import BACKENDS
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import Objective, Sample, start_download, upload_noise
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array, Batch, SequenceBatch, State
from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.learning.imitation import imitation_of
from dqn_cli.learning.loss import Loss, noisy_passes, q_learning_loss
from dqn_cli.learning.optimizer import Optimizer
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.values import ActionValues

STATISTICS = ("loss", "q_mean", "td_error", "grad_norm")
DIVERGED = "Learning diverged: the loss or its gradient is NaN or infinite. Lower optimizer.lr, or scale the rewards."

LatePriorities = Callable[[], Array]
"""Waits for the device to deliver them."""


class Watcher(Protocol):
    def update_start(self, step: int, batch: Batch) -> None: ...

    def update_end(self, step: int, batch: Batch, loss: Loss) -> None: ...


class Learner:
    def __init__(
        self,
        config: Config,
        network: QNetwork,
        compute: Compute,
        rng: np.random.Generator,
        ranks: Ranks = ALONE,
        reward_scale: float = 1,
    ) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.updates = 0
        self.compute = compute
        self.backend = BACKENDS[compute.backend](network, compute)
        self.td_loss: Objective = partial(q_learning_loss, rule=config.learner)
        self.objective: Objective = self.td_loss
        if imitation := imitation_of(config, reward_scale, network):
            self.objective = partial(q_learning_loss, rule=config.learner, imitation=imitation)
        self.extra_losses: ExtraLosses | None = None
        if config.learner.extra_losses:
            self.objective = self.extra_losses = ExtraLosses(config, self.objective, network, ranks.seed_index)
            self.backend.parameters += self.extra_losses.parameters
        self.optimizer = Optimizer(
            config.optimizer, self.backend.parameters, self.backend.capture, self.backend.RUNS_AHEAD
        )
        self.calibration = Calibration(config.network, (self.online, self.target), ranks)
        self._config, self._rng, self._ranks = config, rng, ranks
        self._passes = noisy_passes(config)
        # Batches of sequences differ in length, and a recording is of one shape.
        self._record = self._add_statistics if network.memory else self.backend.capture(self._add_statistics)
        self.refresh_target = self.backend.capture(self._move_target)
        # Summed on the device, so that an update never waits for it.
        self._statistic_sums = torch.zeros(len(STATISTICS), device=compute.device)
        self._updates_summed = 0

    def greedy(self, observations: Array) -> Array:
        """With whatever noise the network has."""
        return self.backend.greedy(observations, self.online.draw_noise(len(observations), self._rng))

    @torch.no_grad()
    def q_values(self, observations: Array) -> Array:
        """With whatever noise the network has."""
        online = self.online
        noise = upload_noise(online.draw_noise(len(observations), self._rng), online.upload)
        return self.backend.forward(online, online.inputs(observations), noise).q_values().cpu().numpy()

    def recurrent_values(self, observations: Array, states: Array) -> ActionValues:
        """With whatever noise the network has."""
        return self.backend.recurrent_values(observations, states, self.online.draw_noise(len(states), self._rng))

    def with_noise(self, batch: Batch) -> Sample:
        if isinstance(batch, SequenceBatch):
            draw = partial(self.online.draw_sequence_noise, batch, self._rng)
        else:
            draw = partial(self.online.draw_noise, len(batch.actions), self._rng)
        return batch, {name: draw(shifts) for name, shifts in self._passes.items()}

    def update(
        self, drawn: Batch, steps: Sequence[int], watcher: Watcher | None = None
    ) -> Array | LatePriorities | None:
        """Takes an update for each step, from its share of `drawn`. Returns new priorities if the replay has them."""
        batches, priorities = drawn.split(len(steps)), []
        pending = self.backend.gradients(self.objective, self.target, list(map(self.with_noise, batches)))
        for step, batch in zip(steps, batches, strict=True):
            if watcher:
                watcher.update_start(step, batch)
            if self.extra_losses:
                self.extra_losses.step = step
            loss, gradients = next(pending)
            self._ranks.average(gradients)
            priority = self._record(loss, self.optimizer.step(gradients, step))
            if self._config.replay.uses_priorities:
                priorities.append(priority.clone())
            if self.optimizer.soap and self.optimizer.soap.refreshes:
                # Unlike processors round differently, and finding the axes magnifies that until the ranks part ways.
                self._ranks.copy_from_first(self.optimizer.parameters + self.optimizer.tensors())
            if watcher:
                watcher.update_end(step, batch, loss)
        self._updates_summed += len(steps)
        self.updates += len(steps)
        if priorities and self.backend.RUNS_AHEAD:
            return partial(_finite, start_download(torch.cat(priorities)))
        # Looking makes the host wait for a GPU, which only priorities have to do anyway.
        if (priorities or self._statistic_sums.is_cpu) and not all(map(math.isfinite, self._statistic_sums.tolist())):
            raise RunError(DIVERGED)
        return torch.cat(priorities).cpu().numpy() if priorities else None

    @torch.no_grad()
    def _add_statistics(self, loss: Loss, grad_norm: Tensor) -> Tensor:
        """Returns each transition's priority."""
        td_errors = (loss.td_targets - loss.q_values).abs()
        self._statistic_sums += torch.stack([loss.total, loss.q_values.mean(), td_errors.mean(), grad_norm])
        return loss.losses if self._config.replay.priority == "loss" else td_errors

    @torch.no_grad()
    def _move_target(self) -> None:
        tau = self._config.learner.target_tau
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.copy_(online) if tau == 1 else target.lerp_(online, tau)
        if self.online.has_state:
            for target_buffer, buffer in zip(self.target.buffers(), self.online.buffers(), strict=True):
                target_buffer.copy_(buffer)

    def take_statistics(self) -> dict[str, float]:
        """The means over the updates since the last call; nothing if there were none."""
        if not self._updates_summed:
            return {}
        self.check_finite()
        means = (self._statistic_sums / self._updates_summed).tolist()
        extra = self.extra_losses.take_means(self._updates_summed) if self.extra_losses else {}
        self._statistic_sums.zero_()
        self._updates_summed = 0
        return dict(zip(STATISTICS, means, strict=True)) | extra

    def check_finite(self) -> None:
        """Raises unless all that would be saved is finite."""
        weights = (*self.online.state_dict().values(), *self.target.parameters())
        tensors = (self._statistic_sums, *weights, *self.optimizer.tensors())
        # Stacked, so that the host waits for a GPU once.
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise RunError(DIVERGED)

    def state_dict(self) -> State:
        return {
            "online": self.online.weights(),
            "target": self.target.weights(),
            "optimizer": self.optimizer.state_dict(),
            "calibration": self.calibration.state_dict(),
            "rng": self._rng.bit_generator.state,
            "updates": self.updates,
            "statistic_sums": self._statistic_sums.cpu().numpy(),
            "updates_summed": self._updates_summed,
            **({"extra_losses": self.extra_losses.state_dict()} if self.extra_losses else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self.online.load_weights(state["online"])
        self.target.load_weights(state["target"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.calibration.load_state_dict(state["calibration"])
        self._rng.bit_generator.state = state["rng"]
        self.updates = state["updates"]
        self._statistic_sums.copy_(torch.tensor(state["statistic_sums"]))
        self._updates_summed = state["updates_summed"]
        if self.extra_losses:
            self.extra_losses.load_state_dict(state["extra_losses"])


def _finite(download: LatePriorities) -> Array:
    priorities = download()
    if not np.isfinite(priorities).all():
        raise RunError(DIVERGED)
    return priorities
