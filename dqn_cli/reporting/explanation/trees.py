"""Small decision trees over the features: one that imitates the policy, and one that finds where it leaves the log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.reporting.explanation.features import Entry, Feature, values_of

LEAVES, DEPARTURE_LEAVES, MIN_LEAF_SHARE = 8, 12, 0.005
MAX_TREE_FEATURES, MAX_CATEGORIES, MAX_STEPS_BACK = 32, 32, 3
# Neighbouring steps are alike, so whole runs of them are held out.
RUNS, HELD_OUT_RUNS = 40, 10
# A threshold gets the fewest digits that move no more than this share of its states across it.
ROUNDING_SHARE = 0.003


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Array
    words: tuple[str, str] | None = None
    """For a flag: what follows the name when it is clear, and when it is set."""


@dataclass(frozen=True)
class Condition:
    column: Column
    threshold: float
    is_above: bool

    def __str__(self) -> str:
        if self.column.words:
            return f"{self.column.name} {self.column.words[self.is_above]}"
        return f"{self.column.name} {'>' if self.is_above else '≤'} {self.threshold:z.9g}"


@dataclass(frozen=True)
class Node:
    rows: Array
    """A flag for each state."""
    branches: tuple[tuple[Condition, "Node"], ...] = ()


@dataclass(frozen=True)
class Branch:
    """What the page shows of a node. `agreement` is None where no held-out state arrives."""

    condition: str
    share: float
    action: float | None = None
    agreement: float | None = None
    branches: tuple["Branch", ...] = ()


@dataclass(frozen=True)
class Imitation:
    root: Branch
    held_out: int
    agreement: float
    baseline: float
    """The agreement of always taking the typical action."""
    mean_error: float


@dataclass(frozen=True)
class Departure:
    conditions: list[str]
    share: float
    differs: float
    logged: float
    chosen: float


def columns_of(ranked: list[Feature], spec: EnvSpec, observations: Array) -> list[Column]:
    """What a tree may ask about: the features that matter most, their earlier values in a stack, and the mask."""
    columns = []
    for feature in [each for each in ranked if each.kind != "image"][:MAX_TREE_FEATURES]:
        frames = values_of(feature, spec, observations)
        for back in range(min(spec.frame_stack, MAX_STEPS_BACK + 1)):
            name = feature.name + f" {back} step{'s' * (back > 1)} ago" * (back > 0)
            columns += _columns(name, frames[:, -1 - back], feature.kind == "categories")
        if spec.frame_stack > 1 and feature.kind == "vector":
            columns.append(Column(f"the last change in {feature.name}", frames[:, -1].astype(float) - frames[:, -2]))
    if spec.is_masked and isinstance(spec.actions, DiscreteActions) and spec.actions.count <= MAX_CATEGORIES:
        flags = zip(spec.actions.names, spec.masks(observations).T, strict=True)
        columns += [Column(f"action {name}", allowed, ("is masked", "is allowed")) for name, allowed in flags]
    return columns


def _columns(name: str, values: Array, is_category: bool) -> list[Column]:
    if not is_category:
        return [Column(name, values.astype(float))]
    found, counts = np.unique(values, return_counts=True)
    common = found[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
    flags = [Column(name, values == value, (f"is not {value}", f"is {value}")) for value in common]
    # The numbers often have an order, as a player's total does.
    return flags + [Column(name, values.astype(float))] * (len(found) > 2)


def imitate(columns: list[Column], entry: Entry, chosen: Array) -> Imitation:
    runs = np.arange(len(chosen)) * RUNS // len(chosen)
    is_held_out = np.isin(runs, np.random.default_rng(0).permutation(np.unique(runs))[:: RUNS // HELD_OUT_RUNS])
    predicted = np.empty(len(chosen))

    def described(condition: str, node: Node) -> Branch:
        branches = tuple(described(str(each), child) for each, child in node.branches)
        if branches and (branches[0].action is None or branches[0].action != branches[1].action):
            return Branch(condition, node.rows.mean(), branches=branches)
        predicted[node.rows] = action = entry.typical(chosen[node.rows & ~is_held_out])
        agrees = entry.agree(chosen[node.rows & is_held_out], action)
        return Branch(condition, node.rows.mean(), action, agrees.mean() if len(agrees) else None)

    kind = DecisionTreeClassifier if entry.labels else DecisionTreeRegressor
    root = described("always", _grow(kind, LEAVES, columns, chosen, ~is_held_out))
    actual, predicted = chosen[is_held_out], predicted[is_held_out]
    baseline = entry.agree(actual, entry.typical(chosen[~is_held_out])).mean()
    return Imitation(root, len(actual), entry.agree(actual, predicted).mean(), baseline, abs(actual - predicted).mean())


def departures(columns: list[Column], entry: Entry, chosen: Array, logged: Array) -> list[Departure]:
    """The regions in which the policy mostly does something else than the log, with the most such steps first."""
    differs = ~entry.agree(chosen, logged)
    kinds = differs * (chosen + 1 if entry.labels else np.sign(chosen - logged).astype(int))
    root = _grow(DecisionTreeClassifier, DEPARTURE_LEAVES, columns, kinds, np.ones(len(kinds), np.bool_))

    def regions(node: Node, path: tuple[Condition, ...]) -> Iterator[Departure]:
        found = [each for condition, child in node.branches for each in regions(child, (*path, condition))]
        rows = node.rows & differs
        # Two halves that depart in the same way are one region.
        is_whole = np.isclose(sum(each.share for each in found), node.rows.mean(), rtol=0, atol=1e-9)
        if node.branches and not (is_whole and len({(each.logged, each.chosen) for each in found}) == 1):
            yield from found
        elif (share := differs[node.rows].mean()) > 0.5:
            typical = entry.typical(logged[rows]), entry.typical(chosen[rows])
            yield Departure(_summarised(path), node.rows.mean(), share, *typical)

    return sorted(regions(root, ()), key=lambda each: -each.share * each.differs)


def _summarised(path: tuple[Condition, ...]) -> list[str]:
    """One condition for each column. Of two on the same side, the later is the stricter."""
    sides: dict[Column, dict[bool, Condition]] = {}
    for condition in path:
        sides.setdefault(condition.column, {})[condition.is_above] = condition
    return [
        f"{each[True].threshold:z.9g} < {each[False]}" if len(each) == 2 else str(*each.values())
        for each in sides.values()
    ]


def _grow(kind: Any, leaves: int, columns: list[Column], targets: Array, is_fitted: Array) -> Node:
    """The states are sent down it by the rounded thresholds, so every figure is that of the tree as it is shown."""
    table = np.stack([column.values for column in columns], axis=1)
    model = kind(max_leaf_nodes=leaves, min_samples_leaf=MIN_LEAF_SHARE, random_state=0)
    tree = model.fit(table[is_fitted], targets[is_fitted]).tree_

    def node(index: int, rows: Array) -> Node:
        if tree.children_left[index] < 0:
            return Node(rows)
        column = columns[tree.feature[index]]
        threshold = _rounded(tree.threshold[index], column.values[rows & is_fitted])
        above = rows & (column.values > threshold)
        sides = (True, tree.children_right[index], above), (False, tree.children_left[index], rows & ~above)
        if not all((side & is_fitted).any() for *_, side in sides):
            return Node(rows)
        return Node(rows, tuple((Condition(column, threshold, up), node(child, side)) for up, child, side in sides))

    return node(0, np.ones(len(targets), np.bool_))


def _rounded(threshold: float, values: Array) -> float:
    candidates = (float(f"{threshold:.{digits}g}") for digits in range(1, 10))
    fitting = (each for each in candidates if ((values > each) != (values > threshold)).mean() <= ROUNDING_SHARE)
    return next(fitting, threshold)
