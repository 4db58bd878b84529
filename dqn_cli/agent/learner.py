"""The online and target networks, and their updates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dqn_cli.agent.calibration import Calibration
from dqn_cli.agent.fitting import Fit, Fitter
from dqn_cli.agent.mlp_fitting import MlpFitter, is_plain_mlp
from dqn_cli.backends.compute import Compute
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array, Batch, State
from dqn_cli.learning.optimizer import Optimizer
from dqn_cli.networks.network import QNetwork

STATISTICS = ("loss", "q_mean", "td_error", "grad_norm")
DIVERGED = "Learning diverged: the loss or its gradient is NaN or infinite. Lower optimizer.lr, or scale the rewards."


@dataclass(frozen=True)
class Updates:
    """What the gradient steps saw, each from before it, with a row for each transition. All is still on the device."""

    q_values: Tensor
    """Of the actions taken."""
    targets: Tensor
    priorities: Tensor


class Watcher(Protocol):
    def update_start(self, step: int, batch: Batch) -> None: ...

    def update_end(self, step: int, batch: Batch, fit: Fit) -> None: ...


class Learner:
    def __init__(self, config: Config, network: QNetwork, compute: Compute, rng: np.random.Generator) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.updates = 0
        self.optimizer = Optimizer(config.optimizer, network.learnt_parameters())
        self.calibration = Calibration(config.network, (self.online, self.target))
        self.fitter = (
            MlpFitter(config, network, self.target)
            if is_plain_mlp(config, network.spec, compute)
            else Fitter(config, network, self.target, compute, rng)
        )
        self._config = config
        self._compute = compute
        self._rng = rng
        self._weight_pairs = list(zip(self.target.parameters(), network.parameters(), strict=True))
        # Summed on the device, so that an update never waits for it.
        self._statistic_sums = torch.zeros(len(STATISTICS), device=compute.device)
        self._updates_summed = 0

    def greedy(self, observations: Array) -> Array:
        """With whatever noise the network has."""
        return self.online.greedy(observations, self._compute.bfloat16, self._rng)

    def update(self, drawn: Batch, *steps: int, watcher: Watcher | None = None) -> Updates:
        """Takes an update for each step. `drawn` holds their batches, one after another."""
        pending = self.fitter.fits(drawn, len(steps))
        batches = drawn.split(len(steps)) if watcher else []
        fits, grad_norms = [], []
        for index, step in enumerate(steps):
            if watcher:
                watcher.update_start(step, batches[index])
            fit, gradients = next(pending)
            fits.append(fit)
            grad_norms.append(self.optimizer.step(gradients, step))
            if watcher:
                watcher.update_end(step, batches[index], fit)
        return self._sum_up(fits, grad_norms)

    def _sum_up(self, fits: Sequence[Fit], grad_norms: list[Tensor]) -> Updates:
        loss, losses, q_values, targets = map(torch.stack, zip(*fits, strict=True))
        td_errors = (targets - q_values).abs()
        columns = [loss, q_values.mean(dim=1), td_errors.mean(dim=1), torch.stack(grad_norms)]
        self._statistic_sums += torch.stack(columns).sum(dim=1)
        # Looking makes the host wait for a GPU, which priorities are about to do anyway.
        looks = self._compute.device.type == "cpu" or self._config.replay.prioritized
        if looks and not all(map(math.isfinite, self._statistic_sums.tolist())):
            raise RunError(DIVERGED)
        self._updates_summed += len(fits)
        self.updates += len(fits)
        priorities = losses if self._config.replay.priority == "loss" else td_errors
        return Updates(q_values.flatten(), targets.flatten(), priorities.flatten())

    def refresh_target(self) -> None:
        tau = self._config.learner.target_tau
        with torch.no_grad():
            for target, online in self._weight_pairs:
                if tau == 1:
                    target.copy_(online)
                else:
                    target.lerp_(online, tau)
            for target_buffer, buffer in zip(self.target.torso.buffers(), self.online.torso.buffers(), strict=True):
                target_buffer.copy_(buffer)

    def take_statistics(self) -> dict[str, float]:
        """The means over the updates since the last call; nothing if there were none."""
        if not self._updates_summed:
            return {}
        self.check_finite()
        means = (self._statistic_sums / self._updates_summed).tolist()
        self._statistic_sums.zero_()
        self._updates_summed = 0
        return dict(zip(STATISTICS, means, strict=True))

    def check_finite(self) -> None:
        """Raises unless all that would be saved is finite."""
        weights = (*self.online.state_dict().values(), *self.target.parameters())
        if not all(tensor.isfinite().all() for tensor in (self._statistic_sums, *weights, *self.optimizer.tensors())):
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
