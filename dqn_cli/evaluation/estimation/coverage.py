"""Whether a log shows what a policy does, and if not, where it falls short, in the user's own names."""

from typing import Any

import numpy as np

from dqn_cli.core.actions import Actions, DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import figure
from dqn_cli.core.spec import EnvSpec
from dqn_cli.evaluation.estimation.solving import Lead
from dqn_cli.evaluation.estimation.steps import Steps
from dqn_cli.evaluation.estimation.transitions import Transitions, action_columns

# A region is not covered if the log takes the policy's action there in less than this share of its steps.
MIN_AGREEMENT = 0.005
MAX_UNCOVERED_SHARE = 0.03
MIN_EFFECTIVE_STEPS = 25
# The networks fit rare steps worst, and all err alike there. A gain, which will be acted on, must rest on more.
MIN_SHARE_FOR_A_GAIN = 0.02
# A split must explain this many bits, which chance hardly ever does. Otherwise rare actions would pass for absent ones.
MIN_BITS, MAX_REGIONS, MIN_REGION_STEPS = 12, 64, 20
MAX_CONDITIONS = 3


def why_uncovered(steps: Steps, transitions: Transitions, spec: EnvSpec, lead: Lead) -> str | None:
    """None if it is covered."""
    weights = lead.weights
    is_thin = 1 / (weights @ weights) < max(MIN_EFFECTIVE_STEPS, MIN_SHARE_FOR_A_GAIN * len(weights) * (lead.mean > 0))
    if transitions.agrees.all() and not is_thin:
        return None
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    features, choices = _Features(steps, spec), transitions.choices
    inputs = np.hstack([features.values, action_columns(choices, spec.actions)], dtype=np.float32)
    limits = {"min_samples_leaf": MIN_REGION_STEPS, "random_state": 0}
    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=MAX_REGIONS, min_impurity_decrease=MIN_BITS / len(inputs), **limits
    )
    regions = tree.fit(inputs, transitions.agrees).apply(inputs)
    sizes, agreeing = np.bincount(regions), np.bincount(regions, transitions.agrees)
    is_uncovered = agreeing < MIN_AGREEMENT * sizes
    # The policy may go there more often than the log did. A step's weight is that of the state which it leads to.
    visits = np.average(np.roll(is_uncovered[regions], -1), weights=weights.clip(0))
    if max(is_uncovered[regions].mean(), visits) > MAX_UNCOVERED_SHARE:
        region = int((sizes * is_uncovered).argmax())
        rows = regions == region
        return (
            f"The log does not cover what the policy does. {features.where(tree, inputs, rows)}, the policy mostly "
            f"takes {_usual(choices[rows], spec.actions)}, and the log does as the policy would in "
            f"{agreeing[region]:,.0f} of {sizes[region]:,} steps. Log some steps that try this."
        )
    if is_thin:
        tree = DecisionTreeRegressor(max_depth=2, **limits).fit(inputs[:, : len(features.names)], np.abs(weights))
        heaviness = tree.predict(features.values)
        rows = heaviness == heaviness.max()
        return (
            f"The policy leads to states that the log hardly shows. {features.where(tree, features.values, rows)}, it "
            f"mostly takes {_usual(choices[rows], spec.actions)}, and the estimate rests on the log's "
            f"{rows.sum():,} steps there. Log more steps like those."
        )
    return None


class _Features:
    """The observations' entries in their own units, with a column for each."""

    def __init__(self, steps: Steps, spec: EnvSpec) -> None:
        parts = spec.split(steps.observations(steps.rows, spec.frame_stack))[: len(spec.observed_parts)]
        self.values = np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)
        self.names = [
            name + f" {back} step(s) ago" * (back > 0)
            for part in spec.observed_parts
            for back in reversed(range(spec.frame_stack))
            for name in part.entry_names
        ]

    def where(self, tree: Any, inputs: Array, rows: Array) -> str:
        """The range of these rows of one leaf, in the first features that lead to it."""
        path = tree.decision_path(inputs[rows][:1]).indices[:-1]
        columns = [column for column in dict.fromkeys(tree.tree_.feature[path].tolist()) if column < len(self.names)]
        ranges = [_range(self.names[column], self.values[rows, column]) for column in columns[:MAX_CONDITIONS]]
        return f"Where {' and '.join(ranges)}" if ranges else f"In {rows.mean():.0%} of the logged states"


def _range(name: str, values: Array) -> str:
    low, high = figure(float(values.min())), figure(float(values.max()))
    return f"{name} is {low}" if low == high else f"{name} is from {low} to {high}"


def _usual(choices: Array, space: Actions) -> str:
    if choices.dtype.kind == "f":
        return f"an action near {', '.join(map(figure, np.median(choices, axis=0).tolist()))}"
    actions, counts = np.unique(choices, axis=0, return_counts=True)
    action = actions[counts.argmax()]
    return f"the action {space.names[action] if isinstance(space, DiscreteActions) else space.decode(action).tolist()}"
