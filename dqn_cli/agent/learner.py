"""The online and target networks, and the gradient step."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from dqn_cli.agent.compute import Compute
from dqn_cli.agent.losses import LOSSES, action_value, next_state_value
from dqn_cli.agent.network import QNetwork, to_device
from dqn_cli.config.schema import Config, OptimizerConfig
from dqn_cli.errors import RunError
from dqn_cli.experience import Array, Batch, State
from dqn_cli.schedules import Linear

STATISTICS = ("loss", "q_mean", "td_error", "grad_norm")
DIVERGED = "Learning diverged: the loss or its gradient is NaN or infinite. Lower optimizer.lr, or scale the rewards."


class Learner:
    def __init__(self, config: Config, network: QNetwork, compute: Compute) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.updates = 0
        self.awaits_mean_frame = config.network.center_pixels
        optimizer = config.optimizer
        final_rate = optimizer.lr if optimizer.lr_end is None else optimizer.lr_end
        self.learning_rate = Linear(optimizer.lr, final_rate, optimizer.decay_steps or 0)
        self._config = config
        self._compute = compute
        self._parameters = list(network.parameters())
        self._optimizer = _make_optimizer(optimizer, self._parameters)
        # Summed on the device, so that an update never waits for it.
        self._statistic_sums = torch.zeros(len(STATISTICS), device=compute.device)
        self._updates_summed = 0

    def q_values(self, observations: Array) -> Array:
        return self.online.q_values(observations, self._compute.bfloat16)

    def center_on(self, mean_frame: Array) -> None:
        for network in (self.online, self.target):
            assert network.torso.pixels, "only a network with pixels awaits their mean"
            network.torso.pixels.center_on(mean_frame)
        self.awaits_mean_frame = False

    def update(self, batch: Batch, step: int) -> Tensor:
        """Takes one gradient step. Returns the absolute TD errors from before it, still on the device."""
        device, bfloat16 = self._compute.device, self._compute.bfloat16
        with torch.no_grad():
            next_observations = to_device(batch.next_observations, device)
            target_q = self.target(next_observations, bfloat16)
            selector_q = self.online(next_observations, bfloat16) if self._config.learner.double else target_q
            next_values = next_state_value(selector_q, target_q)
            targets = to_device(batch.returns, device) + to_device(batch.discounts, device) * next_values
        q_values = self.online(to_device(batch.observations, device), bfloat16)
        predictions = action_value(q_values, to_device(batch.actions, device))
        loss = (LOSSES[self._config.learner.loss](predictions, targets) * to_device(batch.weights, device)).mean()
        grad_norm = self._descend(loss, self.learning_rate.at(step))
        with torch.no_grad():
            td_errors = (targets - predictions).abs()
            self._statistic_sums += torch.stack([loss, predictions.mean(), td_errors.mean(), grad_norm])
        # Looking makes the host wait for a GPU, which priorities are about to do anyway.
        if (device.type == "cpu" or self._config.replay.prioritized) and not self._statistic_sums.isfinite().all():
            raise RunError(DIVERGED)
        self._updates_summed += 1
        self.updates += 1
        return td_errors

    def refresh_target(self) -> None:
        tau = self._config.learner.target_tau
        with torch.no_grad():
            for target, online in zip(self.target.parameters(), self._parameters, strict=True):
                if tau == 1:
                    target.copy_(online)
                else:
                    target.lerp_(online, tau)

    def take_statistics(self) -> dict[str, float]:
        """The means over the updates since the last call; nothing if there were none."""
        if not self._updates_summed:
            return {}
        self.check_finite()
        means = (self._statistic_sums / self._updates_summed).tolist()
        self._statistic_sums.zero_()
        self._updates_summed = 0
        return dict(zip(STATISTICS, means, strict=True))

    def _descend(self, loss: Tensor, learning_rate: float) -> Tensor:
        """Returns the gradient's norm from before any clipping."""
        config = self._config.optimizer
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = raw_norm = torch.nn.utils.get_total_norm(gradients)
        if config.clip_value is not None:
            torch.nn.utils.clip_grad_value_(self._parameters, config.clip_value)
            if config.clip_norm is not None:
                norm = torch.nn.utils.get_total_norm(gradients)
        if config.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, config.clip_norm, norm)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return raw_norm

    def check_finite(self) -> None:
        """Raises unless all that would be saved is finite."""
        moments = (value for state in self._optimizer.state.values() for value in state.values())
        tensors = (self._statistic_sums, *self._parameters, *self.target.parameters(), *moments)
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise RunError(DIVERGED)

    def state_dict(self) -> State:
        return {
            "online": self.online.weights(),
            "target": self.target.weights(),
            "optimizer": {
                str(index): {name: value.cpu().numpy() for name, value in values.items()}
                for index, values in self._optimizer.state_dict()["state"].items()
            },
            "updates": self.updates,
            "awaits_mean_frame": self.awaits_mean_frame,
            "statistic_sums": self._statistic_sums.cpu().numpy(),
            "updates_summed": self._updates_summed,
        }

    def load_state_dict(self, state: State) -> None:
        self.online.load_weights(state["online"])
        self.target.load_weights(state["target"])
        moments = {
            # The fused step walks raw memory, so each moment must be laid out as its parameter is.
            int(index): {name: _laid_out_as(self._parameters[int(index)], value) for name, value in values.items()}
            for index, values in state["optimizer"].items()
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.updates = state["updates"]
        self.awaits_mean_frame = state["awaits_mean_frame"]
        self._statistic_sums.copy_(torch.tensor(state["statistic_sums"]))
        self._updates_summed = state["updates_summed"]


def _laid_out_as(parameter: Tensor, array: Array) -> Tensor:
    value = torch.tensor(array)
    return torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value


def _make_optimizer(config: OptimizerConfig, parameters: Sequence[Tensor]) -> torch.optim.Optimizer:
    if config.name == "adam":
        return torch.optim.Adam(parameters, config.lr, eps=config.eps, fused=True)
    # Torch has no fused RMSProp.
    return torch.optim.RMSprop(parameters, config.lr, alpha=0.95, eps=config.eps, centered=True, foreach=True)
