"""A policy file: weights, with the config and spaces in their metadata, so that it works by itself."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from dqn_cli.config.schema import Config
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.files import write_atomically
from dqn_cli.core.spec import EnvSpec
from dqn_cli.runs.versions import FORMAT_VERSION, check_version

_METADATA_KEY = "dqn_policy"


@dataclass(frozen=True)
class StoredPolicy:
    config: Config
    spec: EnvSpec
    step: int
    weights: dict[str, Array]
    code_hashes: dict[str, str]
    """The SHA-256 of each Python file that the config names, as it was in training."""


def write_policy(path: Path, policy: StoredPolicy) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "step": policy.step,
        "config": policy.config.model_dump(),
        "code_hashes": policy.code_hashes,
        "spec": dataclasses.asdict(policy.spec),
    }
    # One key, because safetensors writes several in no fixed order and equal policies should be equal files.
    write_atomically(path, safetensors.numpy.save(policy.weights, {_METADATA_KEY: json.dumps(description)}))


def read_policy(path: Path) -> StoredPolicy:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _METADATA_KEY not in metadata:
                raise InputError(f"{path} holds tensors, but is not a dqn policy. Give a file that dqn train wrote.")
            description = json.loads(metadata[_METADATA_KEY])
            check_version(path, description["format_version"])
            return StoredPolicy(
                config=Config.model_validate(description["config"]),
                spec=TypeAdapter(EnvSpec).validate_python(description["spec"]),
                code_hashes=dict(description["code_hashes"]),
                step=int(description["step"]),
                weights={name: file.get_tensor(name) for name in file.keys()},  # noqa: SIM118 (it is no dict)
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a dqn policy, or is damaged or cut off. Give a run directory or its best.safetensors."
        ) from None
