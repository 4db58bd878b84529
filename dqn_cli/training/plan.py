"""Everything that is checked and decided before a run writes anything."""

import math
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from dqn_cli import hardware
from dqn_cli.agent.compute import Compute, choose_compute
from dqn_cli.agent.network import count_parameters
from dqn_cli.config.schema import Config
from dqn_cli.envs.factory import probe_spec
from dqn_cli.errors import InputError
from dqn_cli.evaluation.policy import check_fit
from dqn_cli.experience import Array, EnvSpec
from dqn_cli.replay.buffer import replay_bytes
from dqn_cli.runs.directory import RunDirectory, find_policy, new_run_path
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training.build import build_loop

# Float32 weights, target weights, gradients and two optimiser moments, and a copy while a policy is saved.
BYTES_PER_PARAMETER = 24
# Both ends of a transition as floats, the activations and their gradients.
FLOATS_PER_BATCH_VALUE = 6
TRIAL_SECONDS = 1.5


@dataclass(frozen=True)
class Plan:
    config: Config
    spec: EnvSpec
    compute: Compute
    parameters: int
    memory_bytes: int
    available_bytes: int
    directory: RunDirectory
    init_from: Path | None
    initial_weights: dict[str, Array] | None


def make_plan(config: Config, run_dir: Path | None = None, init_from: Path | None = None) -> Plan:
    directory = RunDirectory(run_dir or new_run_path(config))
    directory.check_free()
    spec = probe_spec(config.env)
    parameters = count_parameters(config.network, spec)
    compute = choose_compute(config, parameters)
    needed, available = _check_memory(config, spec, parameters)
    initial_weights = None
    if init_from:
        init_from = find_policy(init_from)
        stored = read_policy(init_from)
        check_fit(init_from, stored, config, spec)
        initial_weights = stored.weights
    return Plan(config, spec, compute, parameters, needed, available, directory, init_from, initial_weights)


def estimate_seconds(plan: Plan) -> float:
    """The training time, without evaluations, from a short trial of the real loop with and without updates."""
    config = plan.config
    warm_up = min(config.learner.learning_starts, config.steps)
    seconds = warm_up * _seconds_per_step(plan, learning=False) if warm_up else 0.0
    if config.steps > warm_up:
        seconds += (config.steps - warm_up) * _seconds_per_step(plan, learning=True)
    return seconds


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _check_memory(config: Config, spec: EnvSpec, parameters: int) -> tuple[int, int]:
    """The bytes that the process will need in all, and those that it can have."""
    observation_values = math.prod(spec.observation_shape)
    batch_values = config.learner.batch_size * (observation_values + sum(config.network.hidden))
    by_key = {
        "replay.capacity": replay_bytes(config, spec),
        "network.hidden": parameters * BYTES_PER_PARAMETER,
        "learner.batch_size": batch_values * FLOATS_PER_BATCH_VALUE * np.dtype(np.float32).itemsize,
    }
    in_use = psutil.Process().memory_info().rss
    needed, available = in_use + sum(by_key.values()), in_use + hardware.available_memory_bytes()
    if needed > available:
        key = max(by_key, key=by_key.__getitem__)
        fix = f"Lower {key}"
        room = available - needed + by_key[key]
        if key == "replay.capacity" and room > 0:
            fix += f" to {int(0.9 * config.replay.capacity * room / by_key[key]):_} or less"
        raise InputError(
            f"This run needs {format_bytes(needed)} of memory; {format_bytes(available)} is available. {fix}."
        )
    return needed, available


def _seconds_per_step(plan: Plan, learning: bool) -> float:
    endless = 2**62
    learner = plan.config.learner.model_copy(update={"learning_starts": 0 if learning else endless})
    exploration = plan.config.exploration.model_copy(update={"decay_steps": 0} if learning else {})
    trial = plan.config.model_copy(update={"steps": endless, "learner": learner, "exploration": exploration})
    loop = build_loop(trial, plan.compute)
    with closing(loop.envs):
        rounds = loop.run()
        # The first calls plan kernels and allocate.
        while loop.learner.updates < 3 if learning else not loop.step:
            next(rounds)
        first_step, started = loop.step, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < TRIAL_SECONDS:
            next(rounds)
        return elapsed / (loop.step - first_step)
