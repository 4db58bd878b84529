"""A policy from a table numbers its words alphabetically. In an environment, its outputs take that one's order."""

from dataclasses import replace

import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.table import word_key
from dqn_cli.data.tables.words import in_order_of
from dqn_cli.data.trial import Trial
from dqn_cli.runs.policy_file import StoredPolicy


def in_env_order(stored: StoredPolicy, env: EnvConfig, spec: EnvSpec) -> StoredPolicy:
    """`spec` is the environment's, or a log's. Any other policy, and one that does not fit it, is returned as it is."""
    words, actions, network = stored.spec.actions, spec.actions, stored.config.network
    if not (isinstance(words, DiscreteActions) and words.effects and isinstance(actions, DiscreteActions)):
        return stored
    sizes = [[part.size for part in each.observed_parts] for each in (stored.spec, spec)]
    if words.sizes != actions.sizes or sizes[0] != sizes[1]:
        return stored
    if env.exists:
        actions = in_order_of(words, spec, Trial(env), "the policy")
    elif set(map(word_key, words.names)) == set(map(word_key, actions.names)):
        return stored
    else:
        raise InputError(f"The policy's actions are {listed(words.names)}, and the log's are {listed(actions.names)}.")
    order = np.array([words.names.index(name) for name in actions.names])
    if network.custom_head and (order != np.arange(len(order))).any():
        raise InputError(
            f"{env.id} has the policy's actions in another order, and dqn cannot reorder a head of your own. Train "
            "with that environment and data.use: offline."
        )
    atoms = (network.atoms or 1) if network.head in ("categorical", "quantile") else 1
    rows = (order[:, None] * atoms + np.arange(atoms)).ravel()

    def reordered(name: str, array: Array) -> Array:
        # A dueling head's state value comes first, or has a layer of its own, which is too short.
        if network.custom_head or not name.startswith("head.") or ".output." not in name or len(array) < len(rows):
            return array
        return np.concatenate([array[: -len(rows)], array[-len(rows) :][rows]])

    weights = {name: reordered(name, array) for name, array in stored.weights.items()}
    return replace(stored, spec=replace(stored.spec, actions=actions), weights=weights)
