"""This project's loop, with a clock on each of its parts."""

import time
from collections import Counter
from collections.abc import Callable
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


def config_for(work: Work, setting: Setting, device: str) -> Config:
    """Outside a preset, every default that adds work or changes the network is turned off."""
    if work.preset:
        return load_config(work.preset, [f"env.id={work.env}", f"device={device}"])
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


class DqnTrainer:
    def __init__(self, work: Work, setting: Setting, device: str, warm_up_steps: int) -> None:
        config = config_for(work, setting, device)
        compute = choose_compute(config, probe_spec(config.env))
        self.precision = f"{compute.precision}, {compute.backend}"
        self._loop = loop = Loop(config, compute)
        loop.start()
        if work.preset:
            self.train(config.learner.learning_starts)
        else:
            self._fill_replay(warm_up_steps // setting.envs, MAX_PLAYED_STEPS // setting.envs)
        self.seconds: Counter[str] = Counter()
        """Of the loop's own thread. Emulation that runs beside an update counts only where it is waited for."""
        self._clock("emulation", loop.envs, "send", "recv")
        self._clock("acting", loop.agent, "act")
        self._clock("sampling", loop.agent.replay, "add", "sample", "prioritize")
        self._clock("update", loop.agent.learner, "update", "refresh_target")

    def _fill_replay(self, rounds: int, max_played: int) -> None:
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
        loop = self._loop
        last_step, updates_before = loop.step + steps, loop.agent.updates
        while loop.step < last_step:
            loop.advance()
        return loop.agent.updates - updates_before

    def close(self) -> None:
        self._loop.close()
