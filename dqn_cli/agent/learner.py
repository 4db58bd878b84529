"""The online and target networks, and one update of them."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dqn_cli.agent.calibration import Calibration
from dqn_cli.agent.compute import Compute
from dqn_cli.agent.inputs import to_device
from dqn_cli.agent.losses import POINT_LOSSES
from dqn_cli.agent.network import QNetwork
from dqn_cli.agent.optimizer import Optimizer
from dqn_cli.agent.targets import greedy_returns, munchausen_reward, soft_returns
from dqn_cli.agent.values import DiscreteValues, Returns
from dqn_cli.config.schema import Config
from dqn_cli.errors import RunError
from dqn_cli.experience import Array, Batch, State

STATISTICS = ("loss", "q_mean", "td_error", "grad_norm")
DIVERGED = "Learning diverged: the loss or its gradient is NaN or infinite. Lower optimizer.lr, or scale the rewards."


@dataclass(frozen=True)
class Update:
    """What a gradient step saw, from before it. All is still on the device."""

    loss: Tensor
    q_values: Tensor
    """Of the actions taken."""
    targets: Tensor
    priorities: Tensor


class Learner:
    def __init__(self, config: Config, network: QNetwork, compute: Compute, rng: np.random.Generator) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.updates = 0
        self.optimizer = Optimizer(
            config.optimizer, [weight for weight in network.parameters() if weight.requires_grad]
        )
        self.calibration = Calibration(config.network, (self.online, self.target))
        self._config = config
        self._compute = compute
        self._rng = rng
        self._loss = network.head.loss or POINT_LOSSES[config.learner.loss]
        self._weight_pairs = list(zip(self.target.parameters(), network.parameters(), strict=True))
        # Summed on the device, so that an update never waits for it.
        self._statistic_sums = torch.zeros(len(STATISTICS), device=compute.device)
        self._updates_summed = 0

    def greedy(self, observations: Array) -> Array:
        """With whatever noise the network has."""
        return self.online.greedy(observations, self._compute.bfloat16, self._rng)

    def update(self, batch: Batch, step: int) -> Update:
        settings, device = self._config.learner, self._compute.device
        inputs = self.online.inputs(batch.observations, settings.shift_pixels, self._rng)
        actions = to_device(batch.actions, device)
        with torch.no_grad():
            target = self._target(batch, inputs, actions)
        predicted = self._predict(inputs, actions)
        losses = self._loss(predicted, target)
        loss = (losses * to_device(batch.weights, device)).mean()
        if settings.value_bonus:
            loss = loss - settings.value_bonus * predicted.mean().mean()
        grad_norm = self.optimizer.descend(loss, step)
        with torch.no_grad():
            q_values, targets = predicted.mean().detach(), target.mean()
            td_errors = (targets - q_values).abs()
            self._statistic_sums += torch.stack([loss, q_values.mean(), td_errors.mean(), grad_norm])
        # Looking makes the host wait for a GPU, which priorities are about to do anyway.
        if (device.type == "cpu" or self._config.replay.prioritized) and not self._statistic_sums.isfinite().all():
            raise RunError(DIVERGED)
        self._updates_summed += 1
        self.updates += 1
        priorities = losses.detach() if self._config.replay.priority == "loss" else td_errors
        return Update(loss.detach(), q_values, targets, priorities)

    def _predict(self, inputs: list[Tensor], actions: Tensor) -> Returns:
        # Only this pass may move a spectral norm's estimate or a user's batch statistics.
        has_state = self._config.network.spectral_norm or self._config.network.has_custom_torso
        if has_state:
            self.online.torso.train()
        values = self.online.forward(inputs, self._compute.bfloat16, self._rng)
        if has_state:
            self.online.torso.eval()
        return values.returns_of(actions)

    def _target(self, batch: Batch, inputs: list[Tensor], actions: Tensor) -> Returns:
        settings, bfloat16, rng = self._config.learner, self._compute.bfloat16, self._rng
        rewards, discounts = (to_device(array, self._compute.device) for array in (batch.returns, batch.discounts))
        next_inputs = self.online.inputs(batch.next_observations, settings.shift_pixels, rng)
        target = self.target.forward(next_inputs, bfloat16, rng)
        selector = self.online.forward(next_inputs, bfloat16, rng) if settings.double else target
        if not settings.munchausen:
            return greedy_returns(selector, target).backed_up(rewards, discounts)
        assert isinstance(selector, DiscreteValues) and isinstance(target, DiscreteValues), "the config was checked"
        q_values, temperature = self.target.forward(inputs, bfloat16, rng).q_values(), settings.munchausen_tau
        bonus = munchausen_reward(q_values, actions, temperature, settings.munchausen_alpha, settings.munchausen_floor)
        return soft_returns(selector, target, temperature).backed_up(rewards + bonus, discounts)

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
        if not all(tensor.isfinite().all() for tensor in (self._statistic_sums, *weights, *self.optimizer.moments())):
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
