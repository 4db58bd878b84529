"""Changing a config that was stored: to evaluate its policy elsewhere, or to continue its run."""

import json
from collections.abc import Sequence
from typing import Any

from dqn_cli.config.atari import atari_defaults, is_atari
from dqn_cli.config.budget import unpinned
from dqn_cli.config.loading import Sources, stack, validate
from dqn_cli.config.messages import locate
from dqn_cli.config.references import file_of, rewrite_references
from dqn_cli.config.resolving import HORIZONS
from dqn_cli.config.schema import Config, declared_keys
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import could_be, hide_credentials, hide_secrets

# Keys and sections that a run can change without becoming another run.
CHANGEABLE = (
    *("steps", "time", "label", "tracking", "eval", "checkpoint"),
    *("backend", "device", "precision", "threads", "env.workers", "data.path"),
)


def for_evaluation(config: Config, changes: Layer, device: str) -> Config:
    """A policy's config with some of its environment's keys changed, for use on the given device."""
    for key, value in changes.values.items():
        own = {"torso"} if config.network.has_custom_torso else set()
        own |= {"head"} if config.network.custom_head else set()
        moves_code = key == "network" and isinstance(value, dict) and value.keys() <= own
        if key != "env" and not moves_code:
            raise InputError(locate(changes, (key,), "only env.* keys can be changed for a trained policy."))
    stored = config.model_dump(mode="json") | {"env": config.env.for_evaluation().model_dump(mode="json")}
    if changes.env_id not in (None, config.env.id) and is_atari(config.env.id):
        # What followed from the old id must not outlive it: `ALE/Pong-v5` has to bring its sticky actions.
        stored["env"] |= dict.fromkeys(["sticky_actions"] if is_atari(changes.env_id or "") else atari_defaults(""))
    _follow_moves(stored, changes)
    return validate(stack([Layer(stored), changes, single_setting(("device",), device, "--device")]))


def for_continuing(stored: Config, sources: Sources, run_name: str, flag: str) -> Config:
    """The stored config with what the user wrote on top, if that changes only what may change.

    Presets and defaults do not count, since an upgrade may retune them. A preset's environment does.
    """
    written = written_in(sources)
    asked = sources.stacked()
    if asked.env_id is not None and _without_path(asked.env_id) != _without_path(stored.env.id):
        raise _refusal(
            run_name, flag, [locate(asked, ("env", "id"), f"{asked.env_id}, but the run has {stored.env.id}")]
        )
    values = stored.model_dump(mode="json")
    _follow_moves(values, written)
    config = validate(stack([Layer(values), written]))
    if differences := fixed_differences(stored, config):
        raise _refusal(
            run_name, flag, [locate(written, tuple(key.split(".")), text) for key, text in differences.items()]
        )
    return config.model_copy(update={"from_budget": stored.from_budget})


def written_in(sources: Sources) -> Layer:
    """What the user asks of a run that has begun. What followed from its budget was settled then."""
    written = stack(map(unpinned, sources.written))
    return written.without(key for key in HORIZONS if written.get(key, None) is None)


def fixed_differences(stored: Config, asked: Config) -> dict[str, str]:
    """For each key that differs and may not, the two values in words."""
    # A key or a password may be renewed, and a checkpoint's copy of the config has only the last name of a path.
    differences, both = {}, hide_credentials((comparable(stored), comparable(asked)))
    for key, _ in declared_keys():
        section, _, name = key.partition(".")
        old, new = (values[section][name] if name else values[section] for values in both)
        if section not in CHANGEABLE and key not in CHANGEABLE and not could_be(old, new):
            old, new = hide_secrets((old, new))
            differences[key] = f"{json.dumps(new)}, but the run has {json.dumps(old)}"
    return differences


def comparable(config: Config) -> dict[str, Any]:
    """The config's values without the paths of its Python files, which may move."""
    # NaN becomes text, since as a number it would differ from itself.
    values: dict[str, Any] = json.loads(json.dumps(config.model_dump(mode="json")), parse_constant=str)
    rewrite_references(values, _without_path)
    return values


def _without_path(reference: str) -> str:
    return f"FILE.py:{reference.rpartition(':')[2]}" if file_of(reference) else reference


def _follow_moves(stored: dict[str, Any], changes: Layer) -> None:
    """When the environment's file has moved, wrappers, a torso and plug-ins from the same file move with it."""
    old, new = file_of(stored["env"]["id"]), file_of(changes.env_id or "")
    if old and new:
        rewrite_references(stored, lambda name: f"{new}:{name.rpartition(':')[2]}" if file_of(name) == old else name)


def _refusal(run_name: str, flag: str, differences: Sequence[str]) -> InputError:
    return InputError(
        f"{run_name} holds a run with other settings:\n  " + "\n  ".join(differences) + "\n"
        "Only steps, time, label, tracking, eval.*, checkpoint.*, env.workers, data.path, backend, device, precision "
        f"and threads can change. Restore the others, or choose a new {flag}."
    )
