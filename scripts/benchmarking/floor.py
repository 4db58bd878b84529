"""Speeds that no trainer can beat here, on every core that this process may use."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from benchmarking.work import Work
from dqn_cli.core import hardware

MATRIX_SIDE = 1_024
GPU_MATRIX_SIDE = 8_192
ENVS_PER_CORE = 16
EMULATED_ROUNDS = 40


class Floor(NamedTuple):
    description: str
    steps_per_second: Callable[[], float]


def emulation_floor(env: str) -> Floor:
    """An Atari game with the standard preprocessing, played at random."""
    cores = hardware.usable_cores()
    envs = AtariVectorEnv(gymnasium.spec(env).kwargs["game"], ENVS_PER_CORE * cores, num_threads=cores)
    envs.reset(seed=0)
    return Floor(f"emulation alone, on {cores} core(s)", lambda: _step_rate(envs))


def arithmetic_floor(work: Work, device: str) -> Floor:
    """An MLP's updates at the rate of large matrix products, and the steps of its environments."""
    cores, flop_per_step = hardware.usable_cores(), flop_per_update(work) / work.update_every
    side = MATRIX_SIDE if device == "cpu" else GPU_MATRIX_SIDE
    matrix = torch.rand(side, side, device=device)
    envs = gymnasium.make_vec(work.env, ENVS_PER_CORE * cores, vectorization_mode="sync")
    envs.reset(seed=0)

    def steps_per_second() -> float:
        torch.set_num_threads(cores)
        flop_rate = 2 * side**3 / _median_seconds(lambda: (matrix @ matrix)[0, 0].item(), repeats=15)
        return 1 / (flop_per_step / flop_rate + 1 / _step_rate(envs))

    return Floor(f"matrix products and environments, on {cores} core(s)", steps_per_second)


def flop_per_update(work: Work) -> int:
    """Two forward passes, and a backward pass of twice the cost, less the observations' gradient."""
    with gymnasium.make(work.env) as env:
        features, actions = map(gymnasium.spaces.flatdim, (env.observation_space, env.action_space))
    multiplications = [inputs * outputs for inputs, outputs in pairwise((features, *work.hidden, actions))]
    return 2 * work.batch_size * (4 * sum(multiplications) - multiplications[0])


def _step_rate(envs: gymnasium.vector.VectorEnv) -> float:
    return envs.num_envs / _median_seconds(lambda: envs.step(np.asarray(envs.action_space.sample())), EMULATED_ROUNDS)


def _median_seconds(action: Callable[[], object], repeats: int) -> float:
    moments = [time.perf_counter()]
    for _ in range(repeats):
        action()
        moments.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in pairwise(moments))
