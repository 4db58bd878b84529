"""From fitted features to the policy's lead over the log, with its interval.

Gradient steps leave a small mean TD error, which a long horizon multiplies. So the last layer is solved exactly, by
least-squares TD (Bradtke and Barto, 1996). It is solved for the average reward of a process that starts afresh when an
episode ends, so nothing is discounted, and an episode earns the rewards per step over the endings per step.

The solution is a weighted mean of the logged rewards, whose weights show where the policy goes (Duan and Wang, 2020).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.estimation.fitting import Features
from dqn_cli.evaluation.estimation.steps import Steps
from dqn_cli.evaluation.estimation.transitions import Transitions

# Not quite 1, or sites that never mix would leave the solution open.
GAMMA = 1 - 1e-4
RIDGE, MIN_SPREAD = 1e-5, 0.1
# A step on which the log did something else says less about the policy.
WEIGHT_OF_OTHER_ACTIONS = 0.1
MAX_LINEAR_INPUTS, DRAWS = 128, 4_000


class Solution(NamedTuple):
    rates: Array
    """The policy's reward per step, its endings per step, and what the log earned."""
    without_folds: Array
    """The same, with each fold left out in turn."""
    weights: Array
    """Of each logged step. They add up to 1."""


class Lead(NamedTuple):
    mean: float
    ci95: tuple[float, float] | None
    weights: Array


class _Sums(NamedTuple):
    """Over some steps. Those of folds add up."""

    td: Array
    outcomes: Array
    starts: Array
    flow: Array
    totals: Array
    """Of the rewards, the endings and the steps."""


def solve(steps: Steps, transitions: Transitions, features: Features) -> Solution:
    logged, chosen, after = _bases(steps, transitions, features)
    after *= GAMMA * ~steps.ends[:, None]
    tests = logged * np.where(transitions.agrees, 1, WEIGHT_OF_OTHER_ACTIONS)[:, None]
    outcomes = np.column_stack([steps.rewards, steps.ends, np.ones(len(tests))])
    is_start = steps.is_episodic & (steps.ages[steps.rows] == 0)

    def sums(rows: Array) -> _Sums:
        td, flow = tests[rows].T @ (logged[rows] - after[rows]), (chosen[rows] - after[rows]).sum(axis=0)
        return _Sums(
            td, tests[rows].T @ outcomes[rows], chosen[rows & is_start].sum(axis=0), flow, outcomes[rows].sum(0)
        )

    def solved(of: _Sums) -> tuple[Array, Array]:
        reward, endings, count = of.totals
        restart = GAMMA * of.starts / max(endings, 1)
        ridge = RIDGE * count * np.diag(np.append(RIDGE**2, np.ones(len(restart) - 1)))
        td = of.td - np.outer(of.outcomes[:, 1], restart) + ridge
        dual = np.linalg.solve(td.T, (of.flow - endings * restart) / count)
        rates = dual @ of.outcomes
        return np.array(
            [rates[0], rates[1], reward / endings] if steps.is_episodic else [rates[0], 1, reward / count]
        ), dual

    folds = [sums(steps.folds == fold) for fold in range(steps.fold_count)]
    whole = _Sums(*(np.sum(each, axis=0) for each in zip(*folds, strict=True)))
    rates, dual = solved(whole)
    without = [solved(_Sums(*map(np.subtract, whole, fold)))[0] for fold in folds] if steps.has_enough_folds else []
    return Solution(rates, np.array(without), tests @ dual)


def _bases(steps: Steps, transitions: Transitions, features: Features) -> list[Array]:
    """What the last layer is linear in, for each of the three inputs. The first column is constant."""
    bases = []
    for inputs in (transitions.logged, transitions.chosen, transitions.after):
        learnt = features(inputs)
        # What a state is worth shrinks with the time that is left.
        timed = [learnt[:, -1:] * inputs[:, :1]] if steps.time_limit else []
        bases.append(np.hstack([learnt, inputs[:, :MAX_LINEAR_INPUTS], *timed], dtype=np.float64))
    middle, spread = bases[0].mean(axis=0), np.maximum(bases[0].std(axis=0), MIN_SPREAD)
    return [np.column_stack([np.ones(len(basis)), (basis - middle) / spread]) for basis in bases]


def lead_of(steps: Steps, solutions: Sequence[Solution]) -> Lead:
    """Joins several fits. The interval adds their spread to a jackknife over the folds, which has Student's tails."""
    # A fit whose equations are nearly singular has huge weights, and is worth little.
    shares = 1 / np.array([max(each.weights @ each.weights, 1e-300) for each in solutions])
    shares /= shares.sum()
    of_fits, of_folds, weights = (np.array(each) for each in zip(*solutions, strict=True))
    rates, of_folds, weights = (np.tensordot(shares, each, axes=1) for each in (of_fits, of_folds, weights))

    def lead(rates: Array) -> Array:
        # The log cannot show that an episode would last longer than any of its own.
        return np.asarray(rates[..., 0] / rates[..., 1].clip(1 / steps.horizon, 1) - rates[..., 2])

    if not steps.has_enough_folds:
        return Lead(float(lead(rates)), None, weights)
    rng, folds, fits = np.random.default_rng(0), len(of_folds), len(of_fits)
    of_sampling = rng.normal(size=(DRAWS, folds)) @ (of_folds - of_folds.mean(axis=0)) * (folds - 1)
    of_sampling /= np.sqrt(folds * rng.chisquare(folds - 1, (DRAWS, 1)))
    of_fitting = rng.normal(size=(DRAWS, fits)) * np.sqrt(shares * fits / max(fits - 1, 1)) @ (of_fits - rates)
    low, high = np.quantile(lead(rates + of_sampling + of_fitting), [0.025, 0.975]).tolist()
    return Lead(float(lead(rates)), (low, high), weights)
