"""A policy file: weights, with the config and spaces in their metadata, so that it works by itself."""

import dataclasses
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError, safe_open

from dqn_cli.config.resolving import space_conflicts
from dqn_cli.config.schema import Config, NetworkConfig
from dqn_cli.core.actions import Actions, ContinuousActions, FactoredActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.files import write_atomically
from dqn_cli.core.ranges import Ranges, fitting
from dqn_cli.core.redaction import redact
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.runs import upgrade
from dqn_cli.runs.private_settings import restore_private
from dqn_cli.runs.versions import FORMAT_VERSION, Counter, Versioned, parse_stored

_METADATA_KEY = "dqn_policy"
# Far above anything that trains, and low enough that no product of such sizes overflows while a network is outlined.
_MAX_VALUES = 2**31
_MAX_CATEGORIES = 2**20
_MAX_AXES = 30


@dataclass(frozen=True)
class StoredPolicy:
    config: Config
    spec: EnvSpec
    step: int
    weights: dict[str, Array]
    code_hashes: dict[str, str]
    """The SHA-256 of each Python file that the config names, as it was in training."""
    ranges: Ranges = field(default_factory=dict)
    """Of the observations that it has learnt from. Formats 1 to 3 have none."""


class _Header(Versioned):
    step: Counter


class _Description(_Header):
    config: Config
    code_hashes: dict[str, str]
    spec: EnvSpec
    ranges: Ranges = Field(default_factory=dict)


def write_policy(path: Path, policy: StoredPolicy) -> None:
    write_atomically(path, policy_bytes(policy))


def policy_bytes(policy: StoredPolicy) -> bytes:
    """A policy is made to be handed on, so it has no secret and no path."""
    description = {
        "format_version": FORMAT_VERSION,
        "step": policy.step,
        "config": redact(policy.config.model_dump()),
        "code_hashes": _named_publicly(policy.code_hashes),
        "spec": dataclasses.asdict(policy.spec),
        "ranges": {name: dataclasses.asdict(each) for name, each in policy.ranges.items()},
    }
    # One key, because safetensors writes several in no fixed order and equal policies should be equal files.
    return safetensors.numpy.save(policy.weights, {_METADATA_KEY: json.dumps(description)})


def _named_publicly(code_hashes: dict[str, str]) -> dict[str, str]:
    return dict(zip(redact(dict.fromkeys(code_hashes)), code_hashes.values(), strict=True))


def read_policy(path: Path) -> StoredPolicy:
    """In its run, it gets its secrets and paths back. Elsewhere its config may have placeholders for them."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _METADATA_KEY not in metadata:
                raise InputError(f"{path} holds tensors, but is not a dqn policy. Give a file that dqn train wrote.")
            stored = parse_stored(path, metadata[_METADATA_KEY], _Description)
            weights = upgrade.weights({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118 (it is no dict)
        values = stored.config.model_dump(mode="json")
        code_hashes = restore_private(path, values, stored.code_hashes)
        policy = StoredPolicy(
            Config.model_validate(values), stored.spec, stored.step, weights, code_hashes, stored.ranges
        )
        if all(_invariants(policy)):
            return policy
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    # The last two are NumPy's words for a type that it does not know, in a tensor or in the spaces.
    except (SafetensorError, ValueError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{path} is not a dqn policy, or is damaged or cut off. Give a run directory or its best.safetensors."
    )


def policy_step(path: Path) -> int | None:
    """From its header alone. None if that cannot be read."""
    try:
        with safe_open(path, "numpy") as file:
            return parse_stored(path, (file.metadata() or {}).get(_METADATA_KEY, ""), _Header).step
    except (OSError, SafetensorError, ValueError, InputError):
        return None


def _invariants(policy: StoredPolicy) -> Iterator[bool]:
    """What holds of every policy beyond its fields' types. Each check may rely on those before it."""
    spec, config = policy.spec, policy.config
    yield bool(spec.parts) and bool(spec.observed_parts) and spec.frame_stack == config.env.frame_stack
    yield all(part.kind != "mask" for part in spec.observed_parts)
    for part in spec.parts:
        yield from _part_invariants(part)
    yield from _action_invariants(spec.actions)
    if spec.is_masked:
        mask = spec.parts[-1]
        yield not isinstance(spec.actions, ContinuousActions)
        yield (mask.shape, mask.dtype) == ((spec.actions.count,), "uint8")
    yield fitting(policy.ranges, spec) == policy.ranges
    yield not any(space_conflicts(config, spec))
    yield all(array.dtype.kind in "biuf" for array in policy.weights.values())
    yield _has_weights_for(config.network, policy.weights)


def _part_invariants(part: Part) -> Iterator[bool]:
    yield _is_shape(part.shape) and _is_number_type(part.space_dtype, "biuf") and 0 < part.scale < 2**32
    yield part.kind != "image" or len(part.shape) in ((3,) if part.channels_first else (2, 3))
    if part.kind == "categories":
        yield _are_ranges(part.sizes, part.starts, part.size) and sum(part.sizes) <= _MAX_CATEGORIES
        yield all(abs(start) <= 2**30 for start in part.starts)


def _action_invariants(actions: Actions) -> Iterator[bool]:
    yield _is_shape(actions.shape)
    entries = math.prod(actions.shape)
    if isinstance(actions, ContinuousActions):
        yield _is_number_type(actions.dtype, "f") and len(actions.low) == len(actions.high) == entries
        yield all(-(2**32) < low <= high < 2**32 for low, high in zip(actions.low, actions.high, strict=True))
    else:
        yield _is_number_type(actions.dtype, "biu") and _are_ranges(actions.sizes, actions.starts, entries)
        if isinstance(actions, FactoredActions):
            yield entries * max(actions.sizes) <= _MAX_CATEGORIES
        else:
            yield math.prod(actions.sizes) == actions.count
            yield not actions.levels or (len(actions.levels), actions.shape) == (actions.count, ())
            yield all(abs(level) < 2**53 for level in actions.levels)


def _has_weights_for(network: NetworkConfig, weights: dict[str, Array]) -> bool:
    """A quick bound, before any network is outlined: each hidden layer has a bias of its width."""
    sizes = [array.size for array in weights.values()]
    return len(network.hidden) < len(sizes) and set(network.hidden) <= set(sizes)


def _is_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) <= _MAX_AXES and min(shape, default=1) >= 1 and math.prod(shape) <= _MAX_VALUES


def _are_ranges(sizes: tuple[int, ...], starts: tuple[int, ...], entries: int) -> bool:
    return len(sizes) == len(starts) == entries and min(sizes) >= 1 and max(map(abs, starts)) < 2**62


def _is_number_type(name: str, kinds: str) -> bool:
    return name.isalnum() and np.dtype(name).kind in kinds
