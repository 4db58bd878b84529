"""`--init-from`: a policy's weights, carried over to an environment that may have gained observations or actions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import say
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.data.tables.table import refuse_other_order
from dqn_cli.evaluation.action_words import in_env_order
from dqn_cli.evaluation.loading import check_fit
from dqn_cli.networks.network import QNetwork, build_network
from dqn_cli.runs.policy_file import StoredPolicy, read_policy

Weights = dict[str, Array]


def first_weights(path: Path, config: Config, spec: EnvSpec) -> Weights:
    """Those of a new part of the observation are left out. Its inputs to the next layer are 0, so no Q-value moves."""
    stored = in_env_order(read_policy(path), config.env, spec)
    refuse_other_order(stored.spec.parts[0].names, spec.parts[0].names)
    parts, outputs = _places_of_parts(stored.spec, spec), _places_of_outputs(stored, config, spec.actions)
    new_parts = [part.name for index, part in enumerate(spec.observed_parts) if index not in (parts or ())]
    if isinstance(stored.spec.actions, DiscreteActions) and isinstance(spec.actions, FactoredActions):
        # Values of whole combinations say nothing of each entry's, but the layers below them still fit.
        its_head = stored.config.network.model_dump(include={"head", "atoms", "v_min", "v_max"})
        outputs, fitting = [], config.model_copy(update={"network": config.network.model_copy(update=its_head)})
    else:
        fitting = config
    new_outputs = _outputs(config, spec.actions) - len(outputs or ())
    has_grown = new_parts or new_outputs or spec.is_masked > stored.spec.is_masked
    if parts is None or outputs is None or not has_grown or config.network.has_user_code:
        check_fit(path, stored, config, spec)
        return stored.weights
    check_fit(path, stored, fitting, stored.spec)
    afresh = [f"the weights for {' and '.join(new_parts)}"] * bool(new_parts)
    afresh += [f"the outputs for {new_outputs:,} new action(s)"] * bool(new_outputs)
    if afresh:
        say(f"{config.env.id} has grown. The weights of {path} are kept, and {' and '.join(afresh)} start afresh.")
    network = build_network(config.network, spec, generator(config.seed, Stream.NETWORK), torch.device("cpu"))
    return _carried_over(stored.weights, network, parts, outputs)


def _places_of_parts(old: EnvSpec, new: EnvSpec) -> list[int] | None:
    """Where each old part is among the new ones. None unless all are there, in their old order."""

    def unscaled(spec: EnvSpec) -> list[Part]:
        return [replace(part, scale=1) for part in spec.observed_parts]

    places = [unscaled(new).index(part) for part in unscaled(old) if part in unscaled(new)]
    is_kept = len(places) == len(old.observed_parts) and places == sorted(places) and old.frame_stack == new.frame_stack
    return places if is_kept else None


def _outputs(config: Config, actions: Actions) -> int:
    if config.network.head == "factored" and not isinstance(actions, ContinuousActions):
        return sum(actions.sizes)
    return actions.count


def _places_of_outputs(stored: StoredPolicy, config: Config, new: Actions) -> Sequence[int] | None:
    """Where each old action, or each old value of an entry, is among the new ones. None unless all are there."""
    old = stored.spec.actions
    if isinstance(old, ContinuousActions) or isinstance(new, ContinuousActions):
        return range(old.count) if old == new else None
    if is_atari(stored.config.env.id) and is_atari(config.env.id):
        assert isinstance(old, DiscreteActions) and isinstance(new, DiscreteActions), "a joystick's are"
        is_same_game = stored.config.env.id == config.env.id and set(old.names) <= set(new.names)
        return [new.names.index(name) for name in old.names] if is_same_game or old.names == new.names else None
    if any(isinstance(each, DiscreteActions) and each.levels for each in (old, new)):
        return range(old.count) if old == new else None
    is_factored = config.network.head == "factored"
    if len(old.sizes) > len(new.sizes):
        return None
    values = [
        np.arange(size) + start - first for size, start, first in zip(old.sizes, old.starts, new.starts, strict=False)
    ]
    if any(each[0] < 0 or each[-1] >= size for each, size in zip(values, new.sizes, strict=False)):
        return None
    if is_factored:
        return [sum(new.sizes[:entry]) + int(value) for entry, each in enumerate(values) for value in each]
    # An old action is taken to have the first value of each new entry.
    values += [np.zeros(1, np.int64)] * (len(new.sizes) - len(old.sizes))
    return [int(place) for place in np.ravel_multi_index(np.ix_(*values), new.sizes).ravel()]


def _carried_over(weights: Weights, new: QNetwork, parts: list[int], outputs: Sequence[int]) -> Weights:
    images = [index for index, part in enumerate(new.spec.parts) if part.kind == "image"]
    numbers = {"encoders": parts, "bodies": [images.index(index) for index in parts if index in images]}
    edges = np.cumsum([0, *new.torso.widths])
    features = np.concatenate([np.arange(edges[index], edges[index + 1]) for index in parts])
    old_outputs, fresh, carried = len(outputs), new.weights(), {}
    atoms = (new.config.atoms or 1) if new.config.head in ("categorical", "quantile") else 1
    rows = (np.array(outputs)[:, None] * atoms + np.arange(atoms)).ravel()
    for name, array in weights.items():
        if name.startswith("torso."):
            _, group, number, rest = name.split(".", 3)
            carried[f"torso.{group}.{numbers[group][int(number)]}.{rest}"] = array
            continue
        if name not in fresh or (".output." in name and not outputs):
            continue
        places, grown = [], fresh[name].copy()
        for axis, (before, after) in enumerate(zip(array.shape, grown.shape, strict=True)):
            if before == after:
                places.append(np.arange(before))
            elif axis == 0 and ".output." in name:
                # A dueling head's state value comes first.
                value_rows = before - old_outputs * atoms
                places.append(np.concatenate([np.arange(value_rows), value_rows + rows]))
            else:
                # A recurrent state comes after the features.
                places.append(np.concatenate([features, np.arange(edges[-1], after)]))
                if axis == 1 and not name.endswith("_sigma"):
                    grown[:, np.setdiff1d(np.arange(after), places[-1])] = 0
        grown[np.ix_(*places)] = array
        carried[name] = grown
    return carried
