"""Names for the entries of an action that has several, or is continuous."""

import numpy as np

from dqn_cli.core.actions import Actions, ContinuousActions


def entry_names(actions: Actions) -> tuple[str, ...]:
    """In C order: a table's columns, or else names such as `action[2]`."""
    if isinstance(actions, ContinuousActions) and actions.names:
        return actions.names
    names = tuple(f"action{list(place)}" for place in np.ndindex(actions.shape))
    return names if len(names) > 1 else ("action",)
