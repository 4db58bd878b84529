"""This project's loop, with a clock on each of its parts. It uses only what every commit since c035d21 has."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarking.work import CLIP_NORM, EPSILON, LEARNING_RATE, TARGET_EVERY, Setting, Work
from dqn_cli import load_config
from dqn_cli.backends.choice import choose_compute
from dqn_cli.config.schema import Config
from dqn_cli.envs.factory import probe_spec
from dqn_cli.training.loop import Loop

# The rest of a large replay is filled by repeating these steps, as playing a million would take a quarter of an hour.
MAX_PLAYED_STEPS = 10_000
FIRST_UPDATES = 2


def config_for(work: Work, setting: Setting, device: str) -> Config:
    """Every default that adds work or changes the network is turned off."""
    sections = {
        "env": {"id": work.env, "num_envs": setting.envs} | ({"terminal_on_life_loss": False} if work.is_atari else {}),
        "network": {"torso": "nature" if work.is_atari else "mlp", "head": "scalar", "hidden": list(work.hidden)}
        | {"output_scale": 1}
        | dict.fromkeys(("dueling", "layer_norm", "center_pixels", "normalize", "scale_values"), False),
        "learner": {"batch_size": work.batch_size, "update_every": work.update_every, "n_step": work.n_step}
        | {"double": False, "munchausen": False, "shift_pixels": 0, "loss": "huber", "learning_starts": 0}
        | {"target_every": TARGET_EVERY, "target_tau": 1},
        "optimizer": {"name": "adam", "lr": LEARNING_RATE, "lr_end": LEARNING_RATE, "clip_norm": CLIP_NORM},
        "exploration": {"epsilon_start": EPSILON, "epsilon_end": EPSILON, "max_repeat": 1},
        "replay": {"capacity": work.capacity, "prioritized": work.prioritized, "compress": False},
    }
    overrides = [f"{name}={values}" for name, values in sections.items()]
    return load_config(
        None, [*overrides, f"threads={setting.threads}", f"device={device}", f"precision={work.precision}"]
    )


def on_work(work: Work, setting: Setting, device: str, warm_up_steps: int) -> "DqnTrainer":
    trainer = DqnTrainer(config_for(work, setting, device))
    trainer.fill_replay(warm_up_steps // setting.envs, MAX_PLAYED_STEPS // setting.envs)
    trainer.seconds.clear()
    return trainer


def on_preset(preset: str | None, overrides: Sequence[str]) -> "DqnTrainer":
    config = load_config(preset, overrides)
    trainer = DqnTrainer(config)
    trainer.train(config.learner.learning_starts)
    # The first updates plan convolutions and compile.
    for _ in range(FIRST_UPDATES):
        while not trainer.train(config.env.num_envs):
            pass
    trainer.seconds.clear()
    return trainer


class DqnTrainer:
    def __init__(self, config: Config) -> None:
        compute = choose_compute(config, probe_spec(config.env))
        self._loop = loop = Loop(config, compute)
        self._goal = 0
        self.description = (
            f"{Setting(config.env.num_envs, compute.threads)}, {compute.precision}, {loop.agent.backend}, "
            f"a batch of {config.learner.batch_size} every {config.learner.update_every:g} steps"
        )
        loop.start()
        self.seconds: Counter[str] = Counter()
        """Of the loop's own thread. Emulation that runs beside an update counts only where it is waited for."""
        self._clock("emulation", loop.envs, "send", "recv")
        self._clock("acting", loop.agent, "act")
        self._clock("sampling", loop.agent.replay, "add", "sample", "prioritize")
        self._clock("update", loop.agent.learner, "update", "refresh_target")

    def fill_replay(self, rounds: int, max_played: int) -> None:
        envs, rng, played = self._loop.envs, np.random.default_rng(0), []
        for index in range(rounds):
            if index < max_played:
                actions = envs.spec.random_actions(envs.observations, rng)
                envs.send(actions)
                outcome = envs.recv()
                played += [(actions, outcome)] * (rounds > max_played)
            else:
                actions, outcome = played[index % max_played]
            self._loop.agent.replay.add(actions, outcome)

    def _clock(self, name: str, part: object, *methods: str) -> None:
        def clocked(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **keywords: Any) -> Any:
                started = time.perf_counter()
                result = method(*arguments, **keywords)
                self.seconds[name] += time.perf_counter() - started  # type: ignore[assignment]
                return result

            return call

        for method in methods:
            setattr(part, method, clocked(getattr(part, method)))

    def train(self, steps: int) -> int:
        loop, updates_before = self._loop, self._loop.agent.updates
        self._goal += steps
        while loop.step < self._goal:
            loop.advance()
        return loop.agent.updates - updates_before

    def close(self) -> None:
        self._loop.close()
