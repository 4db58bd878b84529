"""Each switch's effect on the scores of a screen, by least squares with a level for each block."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, stdtrit

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.intervals import ROUNDING

LEAST_DEGREES = 3
POWER = 0.8


@dataclass(frozen=True)
class Effect:
    """The gain from a switch's first value to its second, averaged over the values of the others."""

    value: float | None
    ci95: tuple[float, float] | None = None
    detectable: float | None = None
    """The size of an effect whose interval would leave 0 out with a chance of `POWER`."""
    why_none: str | None = None


def estimate_effects(levels: Array, scores: Array, blocks: Array) -> list[Effect]:
    """For each run: a row of `levels`, with 0 or 1 for each switch, its score, and the number of its block.

    Runs may be missing. One that is alone in its block tells nothing, and changes nothing.
    """
    centred = _centred(levels, blocks)
    squares, degrees = _residual(levels, scores, blocks)
    inverse = np.linalg.pinv(centred.T @ centred, rcond=1e-9, hermitian=True)
    values = inverse @ centred.T @ scores
    is_estimable = np.isclose(np.diag(inverse @ centred.T @ centred), 1)
    effects = []
    for switch, value in enumerate(values.tolist()):
        if not is_estimable[switch]:
            effects.append(Effect(None, why_none="the finished runs cannot tell it from other switches"))
        elif degrees < LEAST_DEGREES or len(np.unique(blocks[centred[:, switch] != 0])) < 2:
            effects.append(Effect(value, why_none="too few runs and seeds have finished to measure the noise"))
        elif squares <= len(scores) * (ROUNDING * np.abs(scores).max()) ** 2:
            effects.append(
                Effect(value, why_none="the scores show no noise, which does not rule out a rare other score")
            )
        else:
            variance, its_degrees = _noise(squares, degrees, *_residual(levels, scores, 2 * blocks + levels[:, switch]))
            error = float(np.sqrt(inverse[switch, switch] * variance))
            half_width, margin = (error * stdtrit(its_degrees, [0.975, POWER])).tolist()
            effects.append(Effect(value, (value - half_width, value + half_width), half_width + margin))
    return effects


def _noise(squares: float, degrees: int, own_squares: float, own_degrees: int) -> tuple[float, int]:
    """The variance to judge a switch by, with its degrees of freedom. The `own` residual is what is left if the switch
    has an effect of its own in each block.

    Runs of one seed may be nearly alike, when the other switches do little. They then count as one, and only the way
    in which the effect differs between blocks measures the noise. Its few degrees would hide most effects,
    so they are taken only where an F test shows that the blocks differ.
    """
    pooled, between_degrees = squares / degrees, degrees - own_degrees
    if not (own_degrees and between_degrees):
        return pooled, degrees
    between, within = (squares - own_squares) / between_degrees, own_squares / own_degrees
    differs = between > 0 and fdtrc(between_degrees, own_degrees, between / max(within, ROUNDING * between)) < 0.05
    return max(pooled, between), between_degrees if differs else degrees


def _residual(levels: Array, scores: Array, blocks: Array) -> tuple[float, int]:
    """The sum of squares that neither the switches nor the blocks explain, and its degrees of freedom."""
    x, y = _centred(levels, blocks), _centred(scores[:, None], blocks)
    values, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-9)
    return float(((y - x @ values) ** 2).sum()), len(y) - len(np.unique(blocks)) - int(rank)


def _centred(columns: Array, blocks: Array) -> Array:
    _, block, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    return np.stack([column - (np.bincount(block, column) / counts)[block] for column in columns.T], axis=1)
