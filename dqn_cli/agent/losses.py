"""Targets and per-sample losses, as pure functions."""

from torch import Tensor
from torch.nn import functional


def next_state_value(selector_q: Tensor, target_q: Tensor) -> Tensor:
    """One network picks the action and the target network scores it.

    Picking with the online network is Double DQN (van Hasselt et al., 2016); with the target network, plain DQN.
    """
    return action_value(target_q, selector_q.argmax(dim=1))


def action_value(q_values: Tensor, actions: Tensor) -> Tensor:
    return q_values.gather(1, actions[:, None]).squeeze(1)


def huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """Its gradient is the TD error clipped to ±1 (Mnih et al., 2015)."""
    return functional.huber_loss(predictions, targets, reduction="none")


def squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(predictions, targets, reduction="none")


LOSSES = {"huber": huber, "mse": squared_error}
