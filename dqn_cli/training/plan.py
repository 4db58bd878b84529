"""Everything that is checked and decided before a run writes anything."""

from dataclasses import dataclass
from pathlib import Path

import torch

from dqn_cli.agent.plugins.state import saved_states
from dqn_cli.agent.plugins.trial import try_plugins
from dqn_cli.backends.choice import choose_compute, require_cuda_for_graphs
from dqn_cli.backends.compute import Compute
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.log import capacity_for
from dqn_cli.evaluation.loading import check_fit
from dqn_cli.networks.network import count_parameters
from dqn_cli.runs.checkpoints import Checkpoint
from dqn_cli.runs.finding import find_policy
from dqn_cli.training.budget import Need, check_disk, check_hidden_layers, check_memory, packed_frame_bytes
from dqn_cli.training.first_weights import first_weights
from dqn_cli.training.hooks import load_callback
from dqn_cli.training.inputs import Inputs
from dqn_cli.training.job import Job
from dqn_cli.training.tracking import require_tracker
from dqn_cli.user_code import all_code, as_input_error, code_hashes, warn_of_changes, with_earlier_code


@dataclass(frozen=True)
class Plan:
    job: Job
    inputs: Inputs
    compute: Compute
    parameters: int
    memory: Need
    disk: Need
    checkpoint: Checkpoint | None
    """The one to go on from."""
    damaged: dict[Checkpoint, str]
    init_from: Path | None
    initial_weights: dict[str, Array] | None
    code_hashes: dict[str, str]
    ranks: Ranks

    @property
    def spec(self) -> EnvSpec:
        return self.inputs.spec

    @property
    def log(self) -> Log | None:
        return self.inputs.log


def make_plan(job: Job, ranks: Ranks = ALONE) -> Plan:
    config = job.config
    check_hidden_layers(config)
    inputs = job.inputs()
    spec, log = inputs.spec, inputs.log
    if config.env.eval_kwargs:
        _require_same_spaces(job.prober.spec(config), job.prober.env_spec(config.env.for_evaluation()))
    check_plugins(config, spec)
    parameters = count_parameters(config.network, spec)
    for warning in log.warnings if log else ():
        say(f"Warning: {warning}")
    packed_bytes = packed_frame_bytes(config, inputs)
    memory = check_memory(config, inputs, parameters, packed_bytes, ranks.local_size)
    compute = _choose_compute(job, spec)
    require_cuda_for_graphs(config, compute)
    checkpoint, damaged = _find_checkpoint(job, spec)
    if log and config.data.use == "prefill" and not checkpoint:
        _require_room(config, log)
    if checkpoint and checkpoint.ranks != ranks.size:
        raise InputError(
            f"{job.directory.path} was trained by {checkpoint.ranks} rank(s), each with a replay of its own, and this "
            f"job has {ranks.size}. Use {checkpoint.ranks}, or start a new run with --init-from {job.directory.path}."
        )
    if ranks.size > 1 and config.device.startswith("cuda:"):
        raise InputError(
            f"The device is {config.device}, but each rank takes a GPU of its own. Set it to cuda or auto."
        )
    if compute.device.type == "cuda" and torch.cuda.device_count() < ranks.local_size:
        raise InputError(f"{ranks.local_size} ranks on this machine need a GPU each. Start fewer, or use --device cpu.")
    init_from, initial_weights = job.init_from, None
    if init_from and not checkpoint:
        init_from = find_policy(init_from)
        initial_weights = first_weights(init_from, config, spec)
    disk = check_disk(config, inputs, job.directory, parameters, packed_bytes, ranks.size)
    hashes = code_hashes(all_code(config))
    if checkpoint and hashes:
        hashes = with_earlier_code(hashes, checkpoint.policy().code_hashes, checkpoint.step)
    return Plan(
        job,
        inputs,
        compute,
        parameters,
        memory,
        disk,
        checkpoint,
        damaged,
        init_from,
        initial_weights,
        hashes,
        ranks,
    )


def _require_same_spaces(spec: EnvSpec, other: EnvSpec) -> None:
    if (other.describe(), other.actions) != (spec.describe(), spec.actions):
        remark = " with other bounds or meanings" * (other.describe() == spec.describe())
        raise InputError(f"env.eval_kwargs changes the spaces, from {spec.describe()} to {other.describe()}{remark}.")


def _require_room(config: Config, log: Log) -> None:
    if config.replay.capacity < (needed := capacity_for(config, log)):
        raise InputError(
            f"replay.capacity is {config.replay.capacity:,}, and would drop a part of the log. "
            f"Raise it to {needed:_} or more, or leave it out."
        )


def check_plugins(config: Config, spec: EnvSpec) -> None:
    try_plugins(config, spec)
    for plugin in config.callbacks:
        with as_input_error("callbacks", plugin):
            saved_states({plugin.name: load_callback(plugin)})
    if config.tracking:
        require_tracker(config.tracking)


def _choose_compute(job: Job, spec: EnvSpec) -> Compute:
    try:
        return choose_compute(job.config, spec)
    except InputError:
        # A device that was chosen for an earlier command may have been on another machine.
        if not job.continues or "device" in job.sources.stacked().values:
            raise
        return choose_compute(job.config.model_copy(update={"device": "auto"}), spec)


def _find_checkpoint(job: Job, spec: EnvSpec) -> tuple[Checkpoint | None, dict[Checkpoint, str]]:
    directory = job.directory
    checkpoint, damaged = directory.checkpoints.newest_good()
    if checkpoint:
        stored = checkpoint.policy()
        job.require_settings_of(checkpoint, stored.config)
        check_fit(checkpoint.path, stored, job.config, spec)
        warn_of_changes(stored.code_hashes, all_code(job.config))
    elif job.record and job.record.checkpoint_step is not None:
        # Starting again would wipe the logs and the policies.
        raise InputError(
            f"{directory.path} had reached step {job.record.checkpoint_step:,}, but its checkpoints are gone. "
            f"Put them back, or start a new run from its weights with --init-from {directory.path}."
        )
    return checkpoint, damaged
