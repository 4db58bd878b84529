"""Changing a config that was stored: to evaluate its policy elsewhere, or to continue its run."""

import copy
import json
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from dqn_cli.config.atari import ATARI_ONLY, is_atari
from dqn_cli.config.loading import EnvIdCheck, Sources, stack, validate
from dqn_cli.config.messages import locate
from dqn_cli.config.resolving import HORIZONS
from dqn_cli.config.schema import Config, declared_keys
from dqn_cli.config.yaml_io import Layer, read_assignment, read_file, single_setting
from dqn_cli.errors import InputError

# Keys and sections that a run can change without becoming another run.
CHANGEABLE = ("steps", "eval", "checkpoint", "device", "precision", "threads")


def read_stored(path: Path) -> Config:
    """A run's config.yaml. Keys newer than it get the schema's defaults, as in its checkpoints, not a preset's."""
    try:
        return validate(stack([read_file(path)]))
    except InputError as error:
        raise InputError(f"{path} is damaged. Mend it, or delete it to use the checkpoint's copy.\n{error}") from None


def for_evaluation(config: Config, overrides: Sequence[str], device: str, check_env_id: EnvIdCheck) -> Config:
    """A policy's config with some of its environment's keys changed, for use on the given device."""
    changes = stack(map(read_assignment, overrides))
    for key in changes.values.keys() - {"env"}:
        raise InputError(locate(changes, (key,), "only env.* keys can be changed for a trained policy."))
    stored = config.model_dump(mode="json")
    if changes.env_id not in (None, config.env.id):
        # What followed from the old id must not outlive it: `ALE/Pong-v5` has to bring its sticky actions.
        stored["env"] |= dict.fromkeys(["sticky_actions"] if is_atari(changes.env_id or "") else ATARI_ONLY)
    return validate(stack([Layer(stored), changes, single_setting(("device",), device, "--device")]), check_env_id)


def for_continuing(stored: Config, sources: Sources, run_name: str) -> Config:
    """The stored config with what the user wrote on top, if that changes only what may change.

    Presets and defaults do not count, since an upgrade may retune them. A preset's environment does.
    """
    written = copy.deepcopy(stack(sources.written))
    for section, key in HORIZONS:
        # `null` asks for a horizon that follows from `steps`, and that was settled when the run began.
        if isinstance(values := written.values.get(section), dict) and values.get(key) is None:
            values.pop(key, None)
    asked = sources.stacked()
    if asked.env_id not in (None, stored.env.id):
        raise _refusal(run_name, [locate(asked, ("env", "id"), f"{asked.env_id}, but the run has {stored.env.id}")])
    config = validate(stack([Layer(stored.model_dump(mode="json")), written]))
    if differences := fixed_differences(stored, config):
        raise _refusal(run_name, [locate(written, tuple(key.split(".")), text) for key, text in differences.items()])
    return config


def fixed_differences(stored: Config, asked: Config) -> dict[str, str]:
    """For each key that differs and may not, the two values in words."""
    differences = {}
    for key, _ in declared_keys():
        old, new = (reduce(getattr, key.split("."), config) for config in (stored, asked))
        if key.partition(".")[0] not in CHANGEABLE and old != new:
            differences[key] = f"{json.dumps(new)}, but the run has {json.dumps(old)}"
    return differences


def _refusal(run_name: str, differences: Sequence[str]) -> InputError:
    return InputError(
        f"{run_name} holds a run with other settings:\n  " + "\n  ".join(differences) + "\n"
        "Only steps, eval.*, checkpoint.*, device, precision and threads can change. "
        "Restore the others, or choose a new --run-dir."
    )
