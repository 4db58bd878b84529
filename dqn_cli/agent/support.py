"""Widens a categorical head's support as training meets larger returns, at the ends that the config leaves open."""

import math

import numpy as np
import torch

from dqn_cli.agent.learner import Learner
from dqn_cli.backends.eager import upload
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, Batch
from dqn_cli.core.ranks import Ranks
from dqn_cli.learning.loss import noisy_passes
from dqn_cli.networks.heads import CategoricalHead

UPDATES_BETWEEN_CHECKS = 64
# An end moves once a return has come this share of the way to it, and then to this multiple of that return.
CROWDED, GROWTH = 0.8, 2
# Returns that vary widely are cut off long before their mean comes near an end. They then pile up on its atom.
MAX_END_PROBABILITY = 0.05


class GrowingSupport:
    """It has no state of its own: the support is stored with the weights."""

    def __init__(self, config: Config, learner: Learner, ranks: Ranks) -> None:
        self._config, self._learner, self._ranks = config, learner, ranks

    def is_due(self, updates: int) -> bool:
        """Before this many more updates."""
        return -self._learner.updates % UPDATES_BETWEEN_CHECKS < updates

    @torch.no_grad()
    def widen(self, batch: Batch, lowest_reward: float, highest_reward: float) -> None:
        """Arrays have a value for each end: the lower one's counts downwards from the head's origin."""
        learner, network = self._learner, self._config.network
        online, target = learner.online.head, learner.target.head
        assert isinstance(online, CategoricalHead) and isinstance(target, CategoricalHead), "only it has a support"
        signs, rewards = np.array([-1, 1]), np.array([-lowest_reward, highest_reward])
        rewards, targets, piled = self._ranks.pool(np.array([[rewards, *self._measure(batch)]])).max(axis=0)
        origin, atoms = signs * online.origin, len(online.support)
        ends = signs * online.support[[0, -1]].cpu().numpy().astype(float) - origin
        reach = np.maximum(rewards, targets) - origin
        is_piled_up = piled > max(MAX_END_PROBABILITY, 2 / atoms)
        reach = np.where(is_piled_up, np.maximum(reach, np.maximum(ends, ends.sum() / atoms)), reach)
        wanted = np.minimum(GROWTH * reach, self._possible(rewards) - origin)
        moves = (reach > CROWDED * ends) & (wanted > 1.01 * ends) & [network.v_min is None, network.v_max is None]
        if moves.any() and np.isfinite(wanted).all():
            low, high = signs * (origin + np.where(moves, wanted, ends))
            for head in (online, target):
                head.move_support(low, high)
            self._ranks.copy_from_first([*online.parameters(), *target.parameters()])

    def _measure(self, batch: Batch) -> tuple[Array, Array]:
        """For each end: the furthest TD target, and the mean probability of its atom."""
        online, target = self._learner.online, self._learner.target
        tensors, noise = upload((batch, {name: {} for name in noisy_passes(self._config)}), online.spec, online.upload)
        targets = self._learner.td_loss(online, target, tensors, noise).td_targets
        log_probabilities = online(tensors.observations).returns_of(tensors.actions).log_probabilities
        piled = log_probabilities[:, [0, -1]].exp().mean(dim=0)
        return np.array([-float(targets.min()), float(targets.max())]), piled.cpu().numpy()

    def _possible(self, rewards: Array) -> Array:
        """The returns if every step paid these. It keeps overestimates from pushing the ends outwards for ever."""
        rule = self._config.learner
        return np.full(2, math.inf) if rule.gamma == 1 or rule.munchausen else rewards / (1 - rule.gamma)
