"""The work that the contestants are given, and what one must offer to be timed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from benchmarking.commits import Commit

PEERS = {"Stable-Baselines3": "stable_baselines3", "Tianshou": "tianshou"}
LEARNING_RATE = 1e-4
EPSILON = 0.05
CLIP_NORM = 10
TARGET_EVERY = 1_000


@dataclass(frozen=True)
class Options:
    against: Commit
    peers: Sequence[str]
    games: Sequence[str]
    rounds: int
    device: str
    is_short: bool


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

    @property
    def is_atari(self) -> bool:
        return self.env.endswith("NoFrameskip-v4")


PONG = Work("PongNoFrameskip-v4", hidden=(512,), batch_size=32, update_every=4, steps_per_round=384)
CARTPOLE = Work("CartPole-v1", hidden=(256, 256), batch_size=64, update_every=2, steps_per_round=2_048)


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

    description: str

    def train(self, steps: int) -> int:
        """Returns the number of updates that it took."""

    def close(self) -> None: ...
