"""What the predicted returns are moved towards, as pure functions.

The selector picks the next action and the target network scores it. With the online network as the selector that is
Double DQN (van Hasselt et al., 2016); with the target network, plain DQN.
"""

from dataclasses import replace

import torch
from torch import Tensor

from dqn_cli.networks.values import ActionValues, DiscreteValues, Returns


def greedy_returns(selector: ActionValues, target: ActionValues) -> Returns:
    return target.returns_of(selector.greedy())


def soft_returns(selector: ActionValues, target: ActionValues, temperature: float) -> Returns:
    """The returns of the softmax policy, plus its entropy times the temperature (Vieillard et al., 2020)."""
    assert isinstance(target, DiscreteValues), "the config was checked"
    log_policy = (selector.q_values() / temperature).log_softmax(dim=1)
    returns = target.returns_under(log_policy)
    entropy = torch.special.entr(log_policy.exp()).sum(dim=1, keepdim=True)
    return replace(returns, atoms=returns.atoms + temperature * entropy)


def munchausen_reward(q_values: Tensor, actions: Tensor, temperature: float, alpha: float, floor: float) -> Tensor:
    """What is added to the reward: the scaled log-probability of the action taken (Vieillard et al., 2020)."""
    log_policy = (q_values / temperature).log_softmax(dim=1)
    return alpha * (temperature * log_policy.gather(1, actions[:, None]).squeeze(1)).clamp(floor, 0)
