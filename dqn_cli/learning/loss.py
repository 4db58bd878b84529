"""The one loss. It draws no random number, reads nothing back and starts no thread, so a back end can capture it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dqn_cli.config.schema import Config, LearnerConfig
from dqn_cli.learning.distances import distance
from dqn_cli.learning.imitation import Imitation
from dqn_cli.learning.targets import greedy_returns, munchausen_reward, soft_returns
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.values import ActionValues

Network = Callable[[Sequence[Tensor], Noise], ActionValues]


class TensorBatch(NamedTuple):
    """A `Batch` on the device. Observations have a tensor for each of their parts."""

    observations: Sequence[Tensor]
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_observations: Sequence[Tensor]
    weights: Tensor
    imitation: Tensor | None = None


class Loss(NamedTuple):
    total: Tensor
    losses: Tensor
    """Of each transition, before its weight."""
    q_values: Tensor
    """Of the actions taken."""
    td_targets: Tensor


def q_learning_loss(
    online: Network,
    target: Network,
    batch: TensorBatch,
    noise: dict[str, Noise],
    rule: LearnerConfig,
    imitation: Imitation | None = None,
) -> Loss:
    """The loss of the whole DQN family. A scalar Q-value is a distribution with one atom."""
    values = online(batch.observations, noise["online"])
    predicted = values.returns_of(batch.actions)
    with torch.no_grad():
        scorer = target(batch.next_observations, noise["target"])
        selecting = online if rule.double else target
        selector = selecting(batch.next_observations, noise["selector"]) if "selector" in noise else scorer
        if rule.munchausen:
            teacher = online if rule.munchausen_network == "online" else target
            taught = teacher(batch.observations, noise["munchausen"]) if "munchausen" in noise else values
            bonus = munchausen_reward(
                taught.q_values(), batch.actions, rule.munchausen_tau, rule.munchausen_alpha, rule.munchausen_floor
            )
            rewards, next_returns = batch.returns + bonus, soft_returns(selector, scorer, rule.munchausen_tau)
        else:
            rewards, next_returns = batch.returns, greedy_returns(selector, scorer)
        td_target = next_returns.backed_up(rewards, batch.discounts)
    losses, q_values = distance(predicted, td_target, rule.loss), predicted.mean()
    total = (losses * batch.weights).mean()
    if rule.value_bonus:
        total = total - rule.value_bonus * q_values.mean()
    if imitation and batch.imitation is not None:
        total = total + (imitation(values, batch.actions) * batch.imitation).mean()
    return Loss(total, losses.detach(), q_values.detach(), td_target.mean())


def noisy_passes(config: Config) -> dict[str, bool]:
    """The loss's passes, each of which needs noise of its own, and whether its images are shifted."""
    passes = {"online": True, "target": True}
    # An action that wins on IQN's random fractions would be overrated by the same ones.
    if config.learner.double or config.network.head == "implicit":
        passes["selector"] = True
    if config.learner.munchausen and not (config.learner.munchausen_network == "online" and _passes_agree(config)):
        passes["munchausen"] = False
    return passes


def _passes_agree(config: Config) -> bool:
    """Whether a second pass of the online network over the same observations would only repeat the first."""
    network = config.network
    is_random = config.learner.shift_pixels or network.noisy or network.head == "implicit"
    return not (is_random or network.spectral_norm or network.has_user_code)
