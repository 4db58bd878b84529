"""The defaults of an offline run that follow from its log: how far to leave it, and with how large a network."""

from typing import Any, NamedTuple

import numpy as np

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Log
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.sequence import unexplained_shares

MAX_STEPS, MAX_INPUTS = 20_000, 200
# Like steps come in sets of this many or more. A small log has smaller sets, and so less variety.
STEPS_IN_A_SET, MIN_SETS = 100, 100
LEAST_WEIGHT = 0.02
# Of the rewards' root mean square.
MIN_REWARD_SPREAD = 0.1
# A log is noisy if this share of some feature's variance cannot be predicted from the step before.
MIN_NOISE = 0.05
# The width of the hidden layers for a noisy log with fewer steps than this. Wider ones learn the noise by heart.
WIDTHS = {25_000: 32, 100_000: 64}


class _Steps(NamedTuple):
    observations: Array
    actions: Array
    next_observations: Array
    masks: Array | None


def offline_defaults(log: Log, spec: EnvSpec) -> dict[str, Any]:
    """The more varied the log, the less the policy is held to it, by the loss or by returns of several logged steps.

    That is safe only where a mistake is paid for in rewards that the log shows. Where it can end the episode, or the
    rewards are all alike, small errors in the values add up to a failure, so nothing is changed.
    """
    is_unsafe = log.ever_ends or log.mean_reward**2 >= (1 - MIN_REWARD_SPREAD**2) * log.reward_scale**2
    is_small = not spec.images and sum(part.size for part in spec.observed_parts) <= MAX_INPUTS
    set_size, count = min(STEPS_IN_A_SET, log.steps // MIN_SETS), spec.actions.count
    if is_unsafe or not is_small or not isinstance(spec.actions, DiscreteActions) or count > set_size:
        return {}
    steps = _sample(log, spec)
    variety = _variety(steps, count, set_size)
    values: dict[str, Any] = {"data": {"weight": float(f"{LEAST_WEIGHT**variety:.2g}")}}
    if variety > 0.5:
        values["learner"] = {"n_step": 1}
        width = next((width for most, width in WIDTHS.items() if log.steps < most), None)
        if width and _is_noisy(steps, count):
            values["network"] = {"hidden": [width, width]}
    return values


def _variety(steps: _Steps, count: int, set_size: int) -> float:
    """The share of the steps among whose like every allowed action was taken.

    Like steps are those in one leaf of a tree that predicts the action, so a rule's own choices add no variety.
    """
    from sklearn.tree import DecisionTreeClassifier

    inputs = steps.observations if steps.masks is None else np.hstack([steps.observations, steps.masks])
    leaves = DecisionTreeClassifier(min_samples_leaf=set_size, random_state=0).fit(inputs, steps.actions).apply(inputs)
    is_taken = np.zeros((leaves.max() + 1, count), np.bool_)
    is_taken[leaves, steps.actions] = True
    is_shown = is_taken[leaves] if steps.masks is None else is_taken[leaves] | (steps.masks == 0)
    return float(is_shown.all(axis=1).mean())


def _is_noisy(steps: _Steps, count: int) -> bool:
    inputs = np.hstack([steps.observations, np.eye(count)[steps.actions]])
    return bool(unexplained_shares(inputs, steps.next_observations).max(initial=0) > MIN_NOISE)


def _sample(log: Log, spec: EnvSpec) -> _Steps:
    """From all over the log, in its order."""
    rng, blocks = np.random.default_rng(0), []
    for pieces in log.pieces():
        chosen = np.flatnonzero(rng.random(len(pieces.actions)) < MAX_STEPS / log.steps)
        # Each earlier piece has one more frame than steps.
        frames = chosen + np.arange(len(pieces.lengths)).repeat(pieces.lengths)[chosen]
        blocks.append((pieces.frames[frames], pieces.actions[chosen], pieces.frames[frames + 1]))
    before, actions, after = map(np.concatenate, zip(*blocks, strict=True))

    def flat(frames: Array) -> Array:
        return np.hstack([part.reshape(len(frames), -1) for part in spec.split(frames)[: len(spec.observed_parts)]])

    return _Steps(flat(before), actions, flat(after), spec.split(before)[-1] if spec.is_masked else None)
