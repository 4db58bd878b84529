"""Everything that is checked and decided before a run writes anything."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.agent.compute import Compute, choose_compute
from dqn_cli.agent.network import count_parameters
from dqn_cli.config.stored import fixed_differences
from dqn_cli.envs.factory import probe_spec
from dqn_cli.errors import InputError
from dqn_cli.evaluation.policy import check_fit
from dqn_cli.experience import Array, EnvSpec
from dqn_cli.runs.checkpoints import Checkpoint
from dqn_cli.runs.directory import find_policy
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training.budget import Need, check_disk, check_memory, packed_frame_bytes
from dqn_cli.training.job import Job


@dataclass(frozen=True)
class Plan:
    job: Job
    spec: EnvSpec
    compute: Compute
    parameters: int
    memory: Need
    disk: Need
    checkpoint: Checkpoint | None
    """The one to go on from."""
    damaged: dict[Checkpoint, str]
    init_from: Path | None
    initial_weights: dict[str, Array] | None


def make_plan(job: Job) -> Plan:
    config = job.config
    spec = probe_spec(config.env)
    parameters = count_parameters(config.network, spec)
    compute = _choose_compute(job, parameters)
    checkpoint, damaged = _find_checkpoint(job, spec)
    init_from, initial_weights = job.init_from, None
    if init_from and not checkpoint:
        init_from = find_policy(init_from)
        stored = read_policy(init_from)
        check_fit(init_from, stored, config, spec)
        initial_weights = stored.weights
    packed_bytes = packed_frame_bytes(config, spec)
    memory = check_memory(config, spec, parameters, packed_bytes)
    disk = check_disk(config, job.directory, parameters, packed_bytes)
    return Plan(job, spec, compute, parameters, memory, disk, checkpoint, damaged, init_from, initial_weights)


def _choose_compute(job: Job, parameters: int) -> Compute:
    if not job.device_is_inherited:
        return choose_compute(job.config, parameters)
    with suppress(InputError):
        return choose_compute(job.config, parameters)
    return choose_compute(job.config.model_copy(update={"device": "auto"}), parameters)


def _find_checkpoint(job: Job, spec: EnvSpec) -> tuple[Checkpoint | None, dict[Checkpoint, str]]:
    directory = job.directory
    checkpoint, damaged = directory.checkpoints.newest_good()
    if checkpoint:
        stored = checkpoint.policy()
        if differences := fixed_differences(stored.config, job.config):
            listed = "; ".join(f"{key}: {text}" for key, text in differences.items())
            raise InputError(f"{directory.config} does not match {checkpoint.path} ({listed}). Restore those settings.")
        check_fit(checkpoint.path, stored, job.config, spec)
    elif job.record and job.record.checkpoint_step is not None:
        # Starting again would wipe the logs and the policies.
        raise InputError(
            f"{directory.path} had reached step {job.record.checkpoint_step:,}, but its checkpoints are gone. "
            f"Put them back, or start a new run from its weights with --init-from {directory.path}."
        )
    return checkpoint, damaged
