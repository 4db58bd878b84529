"""How much of a log shows what every action leads to, which decides how far a policy may leave the logged ones."""

import numpy as np

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Log
from dqn_cli.core.spec import EnvSpec

MAX_STEPS, MAX_INPUTS = 20_000, 200
# Like steps come in sets of this many or more. A small log has smaller sets, and so less variety.
STEPS_IN_A_SET, MIN_SETS = 100, 100
LEAST_WEIGHT = 0.02
# Of the rewards' root mean square.
MIN_REWARD_SPREAD = 0.1


def offline_defaults(log: Log, spec: EnvSpec) -> dict[str, dict[str, float]]:
    """The more varied the log, the less the policy is held to it, by the loss or by returns of several logged steps.

    That is safe only where a mistake is paid for in rewards that the log shows. Where it can end the episode, or the
    rewards are all alike, small errors in the values add up to a failure, so nothing is changed.
    """
    if log.ever_ends or log.mean_reward**2 >= (1 - MIN_REWARD_SPREAD**2) * log.reward_scale**2:
        return {}
    share = variety(log, spec)
    return {"data": {"weight": float(f"{LEAST_WEIGHT**share:.2g}")}} | (
        {"learner": {"n_step": 1}} if share > 0.5 else {}
    )


def variety(log: Log, spec: EnvSpec) -> float:
    """The share of the steps among whose like every allowed action was taken. It is 0 where that cannot be told.

    Like steps are those in one leaf of a tree that predicts the action, so a rule's own choices add no variety.
    """
    size = min(STEPS_IN_A_SET, log.steps // MIN_SETS)
    is_small = not spec.images and sum(part.size for part in spec.observed_parts) <= MAX_INPUTS
    if not (is_small and isinstance(spec.actions, DiscreteActions) and spec.actions.count <= size):
        return 0
    from sklearn.tree import DecisionTreeClassifier

    frames, actions = _sample(log)
    parts = spec.split(frames)
    inputs = np.hstack([part.reshape(len(frames), -1) for part in parts])
    tree = DecisionTreeClassifier(min_samples_leaf=size, random_state=0).fit(inputs, actions)
    leaves = tree.apply(inputs)
    is_taken = np.zeros((leaves.max() + 1, spec.actions.count), np.bool_)
    is_taken[leaves, actions] = True
    is_shown = is_taken[leaves] | (parts[-1] == 0) if spec.is_masked else is_taken[leaves]
    return float(is_shown.all(axis=1).mean())


def _sample(log: Log) -> tuple[Array, Array]:
    """The frames and actions of steps from all over the log."""
    rng, blocks = np.random.default_rng(0), []
    for pieces in log.pieces():
        chosen = np.flatnonzero(rng.random(len(pieces.actions)) < MAX_STEPS / log.steps)
        earlier_pieces = np.arange(len(pieces.lengths)).repeat(pieces.lengths)[chosen]
        blocks.append((pieces.frames[chosen + earlier_pieces], pieces.actions[chosen]))
    frames, actions = map(np.concatenate, zip(*blocks, strict=True))
    return frames, actions
