"""How far the predicted returns are from their target, for each transition."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dqn_cli.networks.values import Returns


def huber(predicted: Returns, target: Returns) -> Tensor:
    """Its gradient is the TD error clipped to ±1 (Mnih et al., 2015)."""
    return functional.huber_loss(predicted.mean(), target.mean(), reduction="none")


def squared_error(predicted: Returns, target: Returns) -> Tensor:
    return functional.mse_loss(predicted.mean(), target.mean(), reduction="none")


def project(target: Returns, support: Tensor) -> Tensor:
    """Probabilities on an evenly spaced support: each atom's goes to its two neighbours (Bellemare et al., 2017)."""
    assert target.log_probabilities is not None, "the target is categorical too"
    last = len(support) - 1
    # A NaN would be an index out of range. The loss still shows it, through the shares.
    places = ((target.atoms - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    below = places.nan_to_num().floor().clamp(max=last - 1)
    probabilities = target.log_probabilities.exp()
    upper_shares = probabilities * (places - below)
    projected = probabilities.new_zeros(len(places), len(support))
    projected.scatter_add_(1, below.long(), probabilities - upper_shares)
    return projected.scatter_add_(1, below.long() + 1, upper_shares)


def categorical_divergence(predicted: Returns, target: Returns) -> Tensor:
    """KL divergence from the projected target. Unlike cross-entropy it is 0 for a perfect fit, as priorities need."""
    assert predicted.log_probabilities is not None, "the prediction is categorical"
    wanted = project(target, predicted.atoms[0])
    return (torch.xlogy(wanted, wanted) - wanted * predicted.log_probabilities).sum(dim=1)


def quantile_huber(predicted: Returns, target: Returns) -> Tensor:
    """Summed over the predicted quantiles and averaged over the target's, with kappa 1 (Dabney et al., 2018)."""
    assert predicted.fractions is not None, "the prediction is of quantiles"
    pairs = (*predicted.atoms.shape, target.atoms.shape[1])
    guesses, samples = predicted.atoms[:, :, None].expand(pairs), target.atoms[:, None, :].expand(pairs)
    fractions = predicted.fractions[..., None]
    tilts = torch.where(samples < guesses, 1 - fractions, fractions)
    return (tilts * functional.huber_loss(guesses, samples, reduction="none")).mean(dim=2).sum(dim=1)


POINT_LOSSES: dict[str, Callable[[Returns, Returns], Tensor]] = {"huber": huber, "mse": squared_error}


def distance(predicted: Returns, target: Returns, point_loss: str) -> Tensor:
    """The form of the prediction decides, so a head need not name its loss."""
    if predicted.own_loss:
        return predicted.own_loss(target.mean())
    if predicted.log_probabilities is not None:
        return categorical_divergence(predicted, target)
    if predicted.fractions is not None:
        return quantile_huber(predicted, target)
    return POINT_LOSSES[point_loss](predicted, target)
