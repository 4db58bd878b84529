"""The work that every library is given, and what a library must offer to be timed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ruamel.yaml import YAML

RELEASE = "1d5c842"
"""The commit whose presets, and whose speed on them, are the yardstick."""
LEARNING_RATE = 1e-4
EPSILON = 0.05
CLIP_NORM = 10
TARGET_EVERY = 1_000


@dataclass(frozen=True)
class Work:
    """DQN with a Huber loss and Adam. An Atari game has the standard preprocessing and the Nature torso."""

    env: str
    hidden: tuple[int, ...]
    batch_size: int
    update_every: int
    steps_per_round: int
    capacity: int = 10_000
    prioritized: bool = False
    n_step: int = 1
    precision: str = "auto"
    """Of dqn. The peers offer only float32."""
    preset: Path | None = None
    """With one, dqn does all that it says, on the pooled torso. A peer gets that torso, and does the plain work."""
    double: bool = False

    @property
    def is_atari(self) -> bool:
        return "NoFrameskip" in self.env or self.env.startswith("ALE/")

    @property
    def game(self) -> str:
        return self.env.removeprefix("ALE/").partition("-")[0].removesuffix("NoFrameskip")


PONG = Work("PongNoFrameskip-v4", hidden=(512,), batch_size=32, update_every=4, steps_per_round=384)
CARTPOLE = Work("CartPole-v1", hidden=(256, 256), batch_size=64, update_every=2, steps_per_round=2_048)


def preset_work(preset: Path, env: str) -> Work:
    rule = YAML(typ="safe").load(preset)["learner"]
    return Work(env, (128,), rule["batch_size"], rule["update_every"], 2_048, preset=preset, double=rule["double"])


@dataclass(frozen=True)
class Setting:
    """What a library may choose, as it does not change the work."""

    envs: int
    threads: int
    subprocesses: bool = False

    def __str__(self) -> str:
        return f"{self.envs} envs{' in subprocesses' * self.subprocesses}, {self.threads} thread(s)"


class Trainer(Protocol):
    """It is made with its warm-up behind it."""

    precision: str

    def __init__(self, work: Work, setting: Setting, device: str, warm_up_steps: int) -> None: ...

    def train(self, steps: int) -> int:
        """Returns the number of updates that it took."""

    def close(self) -> None: ...
