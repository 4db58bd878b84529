"""From batches to their losses and gradients, for any network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn_cli.agent.backpropagation import Backpropagation
from dqn_cli.agent.lanes import SideLane
from dqn_cli.backends.compute import Compute
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Batch
from dqn_cli.learning.distances import POINT_LOSSES
from dqn_cli.learning.targets import greedy_returns, munchausen_reward, soft_returns
from dqn_cli.networks.inputs import randomly_shifted, to_device
from dqn_cli.networks.layers import Rng
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.values import ActionValues, DiscreteValues, Returns


class Fit(NamedTuple):
    """How the online network did on a batch. All is still on the device."""

    loss: Tensor
    losses: Tensor
    """Of each transition, before its weight."""
    q_values: Tensor
    """Of the actions taken."""
    targets: Tensor


@dataclass(frozen=True)
class _Outlook:
    """The part of a batch's target that does not depend on the online network."""

    rewards: Tensor
    discounts: Tensor
    next_inputs: list[Tensor]
    next_values: ActionValues


class Fitter:
    def __init__(
        self, config: Config, online: QNetwork, target: QNetwork, compute: Compute, rng: np.random.Generator
    ) -> None:
        self._settings = config.learner
        self._online, self._target = online, target
        self._device, self._bfloat16 = compute.device, compute.bfloat16
        self._rng = rng
        self._loss = online.head.loss or POINT_LOSSES[config.learner.loss]
        self._has_state = config.network.spectral_norm or config.network.has_custom_torso
        self._is_random = config.network.noisy or config.network.head == "implicit" or config.learner.shift_pixels > 0
        self._lane = SideLane(compute.side_threads)
        self._backpropagation = Backpropagation(online, self._lane)

    def fits(self, drawn: Batch, count: int) -> Iterator[tuple[Fit, list[Tensor]]]:
        """For each of the `count` batches drawn: the fit and its gradients, at the online weights of that moment."""
        batches = drawn.split(count)
        outlooks = [self._look_ahead(batches[0])]
        for index, batch in enumerate(batches):
            outlooks += map(self._look_ahead, batches[index + 1 : index + 2])
            yield self._fit(batch, outlooks.pop(0))

    def _look_ahead(self, batch: Batch) -> Callable[[], _Outlook]:
        # A generator of its own, or the lanes would race for random numbers.
        rng = np.random.default_rng(self._rng.integers(2**63)) if self._is_random else None
        return self._lane.start(partial(self._outlook, batch, rng))

    def _outlook(self, batch: Batch, rng: Rng) -> _Outlook:
        settings, rewards = self._settings, to_device(batch.returns, self._device)
        next_inputs = self._target.inputs(batch.next_observations)
        next_values = self._pass(self._target, next_inputs, rng)
        if settings.munchausen:
            q_values = self._target.values(batch.observations, self._bfloat16, rng).q_values()
            shape = settings.munchausen_tau, settings.munchausen_alpha, settings.munchausen_floor
            rewards = rewards + munchausen_reward(q_values, to_device(batch.actions, self._device), *shape)
        return _Outlook(rewards, to_device(batch.discounts, self._device), next_inputs, next_values)

    def _fit(self, batch: Batch, outlook: Callable[[], _Outlook]) -> tuple[Fit, list[Tensor]]:
        predicted = self._predict(batch)
        with torch.no_grad():
            target = self._aim(outlook())
        losses, q_values = self._loss(predicted, target), predicted.mean()
        loss = (losses * to_device(batch.weights, self._device)).mean()
        if self._settings.value_bonus:
            loss = loss - self._settings.value_bonus * q_values.mean()
        gradients = self._backpropagation.gradients(loss)
        return Fit(loss.detach(), losses.detach(), q_values.detach(), target.mean()), gradients

    def _predict(self, batch: Batch) -> Returns:
        inputs = self._online.inputs(batch.observations)
        # Only this pass may move a spectral norm's estimate or a user's batch statistics.
        if self._has_state:
            self._online.torso.train()
        values = self._pass(self._online, inputs, self._rng)
        if self._has_state:
            self._online.torso.eval()
        return values.returns_of(to_device(batch.actions, self._device))

    def _pass(self, network: QNetwork, inputs: list[Tensor], rng: Rng) -> ActionValues:
        max_pixels = self._settings.shift_pixels
        augment = partial(randomly_shifted, max_pixels=max_pixels, rng=rng) if max_pixels and rng else None
        return network.forward(inputs, self._bfloat16, rng, augment)

    def _aim(self, outlook: _Outlook) -> Returns:
        selector = target = outlook.next_values
        if self._settings.double:
            selector = self._pass(self._online, outlook.next_inputs, self._rng)
        if self._settings.munchausen:
            assert isinstance(selector, DiscreteValues) and isinstance(target, DiscreteValues), "the config was checked"
            returns = soft_returns(selector, target, self._settings.munchausen_tau)
        else:
            returns = greedy_returns(selector, target)
        return returns.backed_up(outlook.rewards, outlook.discounts)
