"""The parts that drive the back ends themselves. On a CPU they are short, and plain calls take the place of replays."""

import copy
import sys
import time
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarking.contestant import library_contestant
from benchmarking.dqn_trainer import config_for
from benchmarking.work import PONG, Setting, Work
from dqn_cli import load_config
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.self_check import differences, random_batch, tolerance
from dqn_cli.backends.choice import choose_compute
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.cuda_graph import wait_for
from dqn_cli.config.schema import Config
from dqn_cli.envs.factory import probe_spec
from dqn_cli.networks.network import build_network
from dqn_cli.training.loop import Loop
from gpu_checks.commands import Findings

# Between them they have every head and optimiser, at full size.
PRESETS = ("pendulum", "pong-gpu", "atari-gpu", "nature-dqn", "qr-dqn", "rainbow", "beyond-the-rainbow")
TARGET_RATIO = 5
PEER = "Stable-Baselines3"


def against_eager(device: str, folder: Path) -> Findings:
    """The self-check's figures for each preset, and the time of an update on both back ends."""
    failed = []
    for preset in PRESETS if device == "cuda" else PRESETS[:2]:
        config = load_config(
            preset, [f"device={device}", *["learner.batch_size=4", "env.num_envs=2"] * (device == "cpu")]
        )
        rng, spec = np.random.default_rng(0), probe_spec(config.env)
        computes = [_compute(config, backend) for backend in ("cuda_graph", "eager")]
        network = build_network(config.network, spec, rng, computes[0].device, config.learner.shift_pixels)
        graphs, eager = (Learner(config, copy.deepcopy(network), each, copy.deepcopy(rng)) for each in computes)
        with closing(graphs.backend):
            found, allowed = differences(config, graphs, eager), tolerance(config, network.device)
            times = {each.compute.backend: _milliseconds_per_update(config, each) for each in (graphs, eager)}
        yield preset, {"differences": found, "tolerance": allowed, "milliseconds_per_update": times}
        failed += [preset] * (not all(share <= allowed for share in found.values()))
    if failed:
        sys.exit(f"The graphs differ from eager for {', '.join(failed)}.")


def _compute(config: Config, backend: str) -> Compute:
    plain = choose_compute(config.model_copy(update={"backend": "eager", "threads": 1}), probe_spec(config.env))
    return replace(plain, backend=backend)


def _milliseconds_per_update(config: Config, learner: Learner) -> float:
    count = 100 if learner.compute.device.type == "cuda" else 2
    batch = random_batch(learner.online.spec, config.learner.batch_size, np.random.default_rng(0))
    started = time.perf_counter()
    for step in range(count):
        learner.update(batch, [step])
    wait_for(learner.compute.device)
    return round(1_000 * (time.perf_counter() - started) / count, 3)


def benchmark(device: str, folder: Path) -> Findings:
    """Steps per second on the work of `benchmark.py pong`, in one round. The peer gets the better of two settings."""
    if device == "cuda":
        work, setting = replace(PONG, steps_per_round=4_096, capacity=4_096), Setting(64, 1)
        peer_settings = [Setting(envs, 1, subprocesses=True) for envs in (16, 64)]
    else:
        work, setting = replace(PONG, steps_per_round=8, capacity=64, batch_size=2, hidden=(16,)), Setting(2, 1)
        peer_settings = [setting]
    speeds = {}
    for backend in ("cuda_graph", "eager"):
        speeds[backend] = _own_speed(work, setting, device, backend)
        yield backend, {"setting": str(setting), "steps_per_second": round(speeds[backend], 1)}
    if not find_spec("stable_baselines3"):
        yield PEER, "It is not installed, so there is no ratio. Run: scripts/setup bench"
        return
    peer_speeds = {str(each): _peer_speed(work, each, device) for each in peer_settings}
    best = max(peer_speeds, key=peer_speeds.__getitem__)
    yield PEER, {"setting": best, "steps_per_second": round(peer_speeds[best], 1)}
    ratio = speeds["cuda_graph"] / peer_speeds[best]
    yield "ratio", round(ratio, 2)
    if device == "cuda":
        yield "target", {"ratio": TARGET_RATIO, "met": ratio >= TARGET_RATIO}


def _own_speed(work: Work, setting: Setting, device: str, backend: str) -> float:
    config = config_for(work, setting, device)
    compute = _compute(config, backend)
    with closing(Loop(config, compute)) as loop:
        if loop.agent.backend != backend:
            sys.exit(f"The {backend} back end failed its self-check.")
        loop.start()
        while loop.step < work.capacity:
            loop.advance()
        wait_for(compute.device)
        first_step, first_update, started = loop.step, loop.agent.updates, time.perf_counter()
        while loop.step < first_step + work.steps_per_round:
            loop.advance()
        wait_for(compute.device)
        seconds = time.perf_counter() - started
        if loop.agent.updates - first_update != work.steps_per_round // work.update_every:
            sys.exit(f"The {backend} back end did other work than the peer does.")
    return work.steps_per_round / seconds


def _peer_speed(work: Work, setting: Setting, device: str) -> float:
    with closing(library_contestant(PEER, PEER, work, setting, device)) as peer:
        peer.ready.result()
        peer.take_turn()
        return peer.speeds[0]
