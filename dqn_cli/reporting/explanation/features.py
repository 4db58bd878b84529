"""An observation as named features, and an action as named entries."""

from dataclasses import dataclass

import numpy as np

from dqn_cli.agent.logged import AGREEMENT_TOLERANCE
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.evaluation.action_names import entry_names

# Each costs three passes over the states.
MAX_FEATURES = 2_000


@dataclass(frozen=True, eq=False)
class Feature:
    """One entry of a vector or of categories, or a whole image. In a stack, it is that of every frame."""

    name: str
    kind: str
    part: int
    entry: int
    place: slice
    """Among a frame's bytes."""


def features_of(spec: EnvSpec) -> list[Feature]:
    count = sum(1 if part.kind == "image" else part.size for part in spec.observed_parts)
    if count > MAX_FEATURES:
        raise InputError(f"This policy has {count:,} features, and dqn explain takes up to {MAX_FEATURES:,}.")
    features, start = [], 0
    for index, part in enumerate(spec.observed_parts):
        names = (".".join(map(str, part.path)) or "observation",) if part.kind == "image" else part.entry_names
        width = np.dtype(part.dtype).itemsize * part.size // len(names)
        for entry, name in enumerate(names):
            features.append(Feature(name, part.kind, index, entry, slice(start, start := start + width)))
    return features


def as_bytes(observations: Array) -> Array:
    """A view, as rows × frames × bytes."""
    return observations.reshape(*observations.shape[:2], -1).view(np.uint8)


def values_of(feature: Feature, spec: EnvSpec, observations: Array) -> Array:
    """Rows × frames, for a feature that is no image."""
    return as_bytes(observations)[..., feature.place].copy().view(spec.parts[feature.part].dtype)[..., 0]


@dataclass(frozen=True)
class Entry:
    """One entry of the action. Most policies have only one."""

    name: str
    labels: tuple[str, ...]
    """Of its values, which count from 0. A continuous entry has none."""
    tolerance: float
    """Two values agree if they are no further apart."""

    def agree(self, values: Array, others: Array | float) -> Array:
        return np.asarray(np.abs(values - others) <= self.tolerance)

    def typical(self, values: Array) -> float:
        return float(np.bincount(values).argmax() if self.labels else np.median(values))

    def describe(self, value: float) -> str:
        return self.labels[int(value)] if self.labels else f"{value:z.3g}"


def entries_of(space: Actions) -> list[Entry]:
    names = entry_names(space)
    if isinstance(space, ContinuousActions):
        spans = np.subtract(space.high, space.low).tolist()
        return [Entry(name, (), AGREEMENT_TOLERANCE * span) for name, span in zip(names, spans, strict=True)]
    if isinstance(space, DiscreteActions) and len(space.sizes) == 1:
        return [Entry(names[0], space.names, 0)]
    ranges = zip(names, space.starts, space.sizes, strict=True)
    return [Entry(name, tuple(map(str, range(start, start + size))), 0) for name, start, size in ranges]


def by_entry(space: Actions, actions: Array) -> Array:
    """Entries × rows."""
    return np.array(np.unravel_index(actions, space.sizes)) if isinstance(space, DiscreteActions) else actions.T
