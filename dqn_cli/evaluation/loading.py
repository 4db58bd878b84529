"""A stored policy, made ready to act in its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dqn_cli import user_code
from dqn_cli.backends.compute import choose_device
from dqn_cli.config.atari import is_atari
from dqn_cli.config.loading import stack
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import comparable, for_evaluation
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.actions import ContinuousActions, DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.ranges import Ranges
from dqn_cli.core.redaction import could_be, redact
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.factory import probe_spec
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.action_words import in_env_order
from dqn_cli.networks.network import QNetwork, build_network, weight_shapes
from dqn_cli.runs import zoo
from dqn_cli.runs.finding import find_policy, record_of
from dqn_cli.runs.policy_file import StoredPolicy, read_policy
from dqn_cli.runs.private_settings import require_private
from dqn_cli.runs.record import RunRecord
from dqn_cli.user_code import network_code, not_named_in, playing_code, require_trust


@dataclass(frozen=True)
class OpenPolicy:
    path: Path
    step: int
    config: Config
    """The stored config, with the user's changes to the environment."""
    network: QNetwork
    ranges: Ranges

    @property
    def name(self) -> str:
        return zoo.name_of(self.path)

    @property
    def spec(self) -> EnvSpec:
        return self.network.spec

    def run_record(self) -> RunRecord | None:
        return record_of(self.path)

    def greedy(self, observations: Array) -> Array:
        """With memory, each observation counts as the first of an episode."""
        return self.network.greedy(observations)

    def __str__(self) -> str:
        return f"{self.name}, from step {self.step:,}"


def open_policy(
    checkpoint: Path | None,
    changes: Sequence[Layer] = (),
    device: str = "auto",
    trust_code: bool = False,
    with_env: bool = True,
    with_workers: bool = False,
) -> OpenPolicy:
    """Without `with_env`, the environment is neither imported nor checked.

    The stored `env.workers` counts only `with_workers`, since a script that starts processes needs a main guard.
    """
    path = find_policy(checkpoint)
    stored = read_policy(path)
    workers = [Layer({"env": {"workers": stored.config.env.workers}})] if with_workers else []
    config = for_evaluation(stored.config, stack([*workers, *changes]), device)
    code = playing_code(config) if with_env else network_code(config)
    require_trust(not_named_in(stack(changes), code), path, trust_code)
    require_private(config.model_dump(mode="json", include={"env", "network"} if with_env else {"network"}), path)
    user_code.reload_if_changed(code)
    user_code.warn_of_changes(stored.code_hashes, code)
    if with_env:
        spec = _with_logged_bounds(probe_spec(config.env), stored)
        stored = in_env_order(stored, config.env, spec)
        if spec.is_masked and not stored.spec.is_masked:
            # A mask has no weights, so a policy that learnt without one can obey it.
            stored = replace(stored, spec=stored.spec.with_mask())
            config = config.model_copy(update={"env": config.env.model_copy(update={"action_mask": True})})
        check_fit(path, stored, config, spec)
        if _both_atari(stored, config) and rom_name(stored.config.env.id) != rom_name(config.env.id):
            raise InputError(f"{path} plays {stored.config.env.id}, and {config.env.id} is another game.")
    else:
        check_fit(path, stored, config, stored.spec)
    # Under `auto`, the back end that plays it moves it to a GPU if that pays.
    first_device = choose_device("cpu" if config.device == "auto" else config.device)
    network = build_network(config.network, stored.spec, np.random.default_rng(0), first_device)
    network.load_weights(stored.weights)
    return OpenPolicy(path, stored.step, config, network, stored.ranges)


def check_fit(path: Path, stored: StoredPolicy, config: Config, spec: EnvSpec) -> None:
    """Refuses a policy whose weights are not for this environment and this network."""
    theirs, ours = stored.spec, spec
    if (
        isinstance(theirs.actions, DiscreteActions)
        and isinstance(ours.actions, DiscreteActions)
        and not _both_atari(stored, config)
    ):
        ours = replace(ours, actions=replace(ours.actions, names=theirs.actions.names))
    # A Box's bounds, and so a part's scale, may differ in evaluation. The network keeps those that it learnt with.
    if theirs.describe() != spec.describe() or theirs.actions != ours.actions:
        remark = " with other meanings" if theirs.describe() == spec.describe() else ""
        raise InputError(
            f"{path} was trained on {stored.config.env.id} ({theirs.describe()}), "
            f"and does not fit {config.env.id} ({spec.describe()}{remark}). "
            "Choose a policy that has the same observations and actions."
        )
    wanted, found = comparable(config)["network"], comparable(stored.config)["network"]
    written = redact(stored.config.network.model_dump(mode="json"))
    written = {key: "null" if value is None else value for key, value in written.items()}
    if differences := [f"network.{key}: {written[key]}" for key in found if not could_be(found[key], wanted[key])]:
        raise InputError(f"{path} has another network. To use its weights, set {', '.join(differences)}.")
    if weight_shapes(config.network, spec) != {name: array.shape for name, array in stored.weights.items()}:
        cause = f"does not fit {' and '.join(own)} as it is now" if (own := network_code(config)) else "is damaged"
        raise InputError(f"{path} {cause}: its weights are not those of the network that it describes.")
    if not all(np.isfinite(array).all() for array in stored.weights.values()):
        raise InputError(f"{path} is damaged: some of its weights are NaN or infinite.")


def _with_logged_bounds(spec: EnvSpec, stored: StoredPolicy) -> EnvSpec:
    """A policy from a log alone knows the range of the logged actions, which lies within the environment's."""
    ours, logged = spec.actions, stored.spec.actions
    if stored.config.env.exists or not (isinstance(ours, ContinuousActions) and isinstance(logged, ContinuousActions)):
        return spec
    low, high = np.array([ours.low, ours.high], np.float32)
    is_within = ours.count == logged.count and (low <= logged.low).all() and (high >= logged.high).all()
    return replace(spec, actions=logged) if is_within else spec


def _both_atari(stored: StoredPolicy, config: Config) -> bool:
    return is_atari(stored.config.env.id) and is_atari(config.env.id)
