import csv
import dataclasses
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn_cli.agent.learner import Learner
from dqn_cli.backends.compute import Compute
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.core.actions import ContinuousActions, DiscreteActions
from dqn_cli.core.experience import Batch, Step
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.networks.network import build_network
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import StoredPolicy, read_policy
from dqn_cli.training.loop import Loop


def choices(count):
    return DiscreteActions(tuple(map(str, range(count))), (count,), (0,))


def image_spec(shape, frame_stack=4, channels_first=False):
    return EnvSpec((Part("image", shape, "uint8", "uint8", (), 1 / 255, channels_first),), frame_stack, choices(3))


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CPU = Compute(torch.device("cpu"), bfloat16=False, threads=1, backend="eager")
COMPILED = dataclasses.replace(CPU, backend="compiled")
VECTOR = EnvSpec((Part("vector", (1,), "float32", "float32"),), 1, choices(2))
CONTINUOUS = EnvSpec((Part("vector", (3,), "float32", "float32"),), 1, ContinuousActions((-2.0, 0.0), (2.0, 5.0), (2,)))
PIXELS = image_spec((84, 84))
SMALL_IMAGES = image_spec((16, 16))
EXAMPLES = Path(__file__).parents[1] / "examples"
ALL_EXAMPLES = (
    f"exploration.rule={EXAMPLES / 'softmax.py'}:softmax",
    f"learner.extra_losses={EXAMPLES / 'next_features.py'}:NextFeatures",
    f"replay.sampler={EXAMPLES / 'recent.py'}:Recent",
    f"network.head={EXAMPLES / 'hl_gauss.py'}:HLGauss",
)
QUICK = (
    "env.num_envs=4",
    "learner.update_every=2",
    "network.hidden=[16]",
    "learner.learning_starts=50",
    "learner.batch_size=8",
    "replay.capacity=2000",
)


def marks_for(preset):
    return pytest.mark.box2d if preset in ("carracing", "lunarlander", "lunarlander-continuous") else ()


def config_of(*overrides):
    """With the schema's defaults: the environment is not made."""
    return resolve(read_sources(None, ["env=Counter-v0", *overrides]))


def loop_of(*overrides):
    return Loop(config_of(*overrides), COMPILED)


def learner_of(spec, *overrides, compute=CPU, seed=0):
    return learner_for(config_of("network.hidden=[16]", *overrides), spec, compute, seed)


def learner_for(config, spec, compute=CPU, seed=0):
    rng = np.random.default_rng(seed)
    return Learner(
        config, build_network(config.network, spec, rng, compute.device, config.learner.shift_pixels), compute, rng
    )


def batch_of(spec, seed=0, size=8):
    rng = np.random.default_rng(seed)
    scale = 255 if spec.images else 3
    before, after = (rng.random((2, size, *spec.observation_shape)) * scale).astype(spec.frame_dtype)
    returns, discounts, weights = rng.random((3, size), np.float32)
    return Batch(before, spec.random_actions(before, rng), 6 * returns - 3, discounts, after, weights, np.arange(size))


def q_values_of(network, observations):
    return network.values(observations).q_values().numpy()


def loss_and_gradients(learner, batch):
    return next(learner.backend.gradients(learner.objective, learner.target, [learner.with_noise(batch)]))


def finish(loop):
    loop.start()
    while loop.step < loop.config.steps:
        loop.advance()


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def names(message, causes):
    """Whether one line of the message has each word of `causes`, in any order. A 1 is not found in 10 or in 1.5."""
    patterns = [
        r"(?<!\w)(?<!\d[.,])" * word[0].isalnum() + re.escape(word) + r"(?!\w|[.,]\d)" * word[-1].isalnum()
        for word in causes.split()
    ]
    return any(all(re.search(pattern, line) for pattern in patterns) for line in message.splitlines())


def step_of(frames, rewards, *, terminated=False, truncated=False, life_lost=False, restart=0):
    """A step of one-number observations, with a row for each of `frames`."""
    frames = np.array(frames, np.float32).reshape(-1, 1, 1)
    terminated, truncated, life_lost = (np.broadcast_to(x, len(frames)) for x in (terminated, truncated, life_lost))
    observations = np.where((terminated | truncated)[:, None, None], restart, frames)
    return Step(frames, observations, np.array(rewards, float).reshape(-1), terminated, truncated, life_lost)


def read_csv(path):
    with path.open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def untrained_policy(config, step=0, code_hashes=None):
    """It has just enough to be read: spaces that suit its config, and an array for each hidden layer."""
    actions = CONTINUOUS.actions if config.network.head == "naf" else VECTOR.actions
    spec = EnvSpec(PIXELS.parts, config.env.frame_stack, actions)
    weights = {str(index): np.zeros(size, np.float32) for index, size in enumerate((*config.network.hidden, 1))}
    return StoredPolicy(config, spec, step, weights, code_hashes or {})


def spawn(*arguments, prefix=(), **options):
    """`dqn` in a process of its own, with no display, and the toy environments on its path."""
    environment = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")}
    environment |= {"PYTHONPATH": str(Path(__file__).parent), **options.pop("env", {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment, **options}
    return subprocess.Popen([*prefix, sys.executable, "-m", "dqn_cli", *map(str, arguments)], **options)


def curves(run):
    """TensorBoard's points, less the timings."""
    board = EventAccumulator(str(Path(run) / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    tags = [tag for tag in board.Tags()["scalars"] if not tag.startswith("speed/")]
    return {tag: [(event.step, event.value) for event in board.Scalars(tag)] for tag in tags}


def outcome_of(run):
    """Everything about a run that an exact resume must leave as it is."""
    directory = RunDirectory(Path(run))
    tables = (directory.episodes, directory.evaluations)
    best = read_policy(directory.best_policy) if directory.best_policy.exists() else None
    return {
        "loop": directory.checkpoints.newest_first()[0].state()["loop"],
        "last": read_policy(directory.last_policy).weights,
        "best": best and (best.step, best.weights),
        "tables": [[row | {"seconds": 0} for row in read_csv(path)] for path in tables],
        "curves": curves(run),
    }


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def has_logged_past(run, step):
    with suppress(OSError, ValueError, IndexError):
        return int((Path(run) / "episodes.csv").read_text().splitlines()[-1].split(",")[0]) > step
    return False
