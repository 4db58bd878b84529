"""A stored policy, made ready to act in its environment."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dqn_cli.agent.compute import choose_device
from dqn_cli.agent.network import QNetwork, build_network, weight_shapes
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import for_evaluation
from dqn_cli.envs.factory import probe_spec
from dqn_cli.envs.ids import find_registration, package_to_import, require_trust, rom_name
from dqn_cli.errors import InputError
from dqn_cli.experience import EnvSpec
from dqn_cli.runs.directory import find_policy
from dqn_cli.runs.policy_file import StoredPolicy, read_policy


@dataclass(frozen=True)
class OpenPolicy:
    path: Path
    step: int
    config: Config
    """The stored config, with the user's changes to the environment."""
    network: QNetwork


def open_policy(
    checkpoint: Path | None, overrides: Sequence[str] = (), device: str = "auto", trust_code: bool = False
) -> OpenPolicy:
    path = find_policy(checkpoint)
    stored = read_policy(path)

    def check_env_id(env_id: str) -> None:
        if package_to_import(env_id) == package_to_import(stored.config.env.id):
            require_trust(env_id, path, trust_code)
        find_registration(env_id)

    config = for_evaluation(stored.config, overrides, device, check_env_id)
    check_fit(path, stored, config, probe_spec(config.env))
    if _both_atari(stored, config) and rom_name(stored.config.env.id) != rom_name(config.env.id):
        raise InputError(f"{path} plays {stored.config.env.id}, and {config.env.id} is another game.")
    # Environments take turns with the network here, and torch's idle threads would spin on their cores.
    torch.set_num_threads(1)
    network = build_network(config.network, stored.spec, np.random.default_rng(0), choose_device(config.device))
    network.load_weights(stored.weights)
    return OpenPolicy(path, stored.step, config, network)


def check_fit(path: Path, stored: StoredPolicy, config: Config, spec: EnvSpec) -> None:
    """Refuses a policy whose weights are not for this environment and this network."""
    has_other_buttons = _both_atari(stored, config) and stored.spec.action_names != spec.action_names
    if stored.spec.describe() != spec.describe() or has_other_buttons:
        remark = " with other meanings" if has_other_buttons else ""
        raise InputError(
            f"{path} was trained on {stored.config.env.id} ({stored.spec.describe()}), "
            f"and does not fit {config.env.id} ({spec.describe()}{remark})."
        )
    wanted = config.network.model_dump(mode="json")
    theirs = stored.config.network.model_dump(mode="json")
    if differences := [f"network.{key}: {value}" for key, value in theirs.items() if value != wanted[key]]:
        raise InputError(f"{path} has another network. To use its weights, set {', '.join(differences)}.")
    if weight_shapes(config.network, spec) != {name: array.shape for name, array in stored.weights.items()}:
        raise InputError(f"{path} is damaged: its weights are not those of the network that it describes.")
    if not all(np.isfinite(array).all() for array in stored.weights.values()):
        raise InputError(f"{path} is damaged: some of its weights are NaN or infinite.")


def _both_atari(stored: StoredPolicy, config: Config) -> bool:
    return is_atari(stored.config.env.id) and is_atari(config.env.id)
