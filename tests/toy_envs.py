"""Tiny environments whose right answers are known. Importing this registers them."""

import copy
import os
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple


class Counter(gymnasium.Env):
    """Observes its step count, and pays `reward` each step. With `length`, it terminates there."""

    def __init__(self, length=None, reward=1.0, in_place=False, constant=False, first_action=0, chatty=False):
        self.observation_space = Box(0, np.inf, (1,), np.float32)
        self.action_space = Discrete(2, start=first_action)
        self.length, self.reward, self.in_place, self.constant = length, reward, in_place, constant
        self.chatty = chatty
        self.array = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.chatty:
            print("a new episode")
            os.write(1, b"as a C library would\n")
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        return self.observe(), self.reward, self.count == self.length, False, {}

    def observe(self):
        self.array[0] = 1 if self.constant else self.count
        return self.array if self.in_place else self.array.copy()


class RandomLength(Counter):
    """Half of its episodes take 1 step, and half take 50."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 50])
        return result


class Chain(Counter):
    """Action 1 moves on and pays 1 on the third move. Action 0 ends the episode and pays 0.1."""

    def step(self, action):
        self.count += 1
        reward = 0.1 if action == 0 else float(self.count == 3)
        return self.observe(), reward, action == 0 or self.count == 3, False, {}


class Faulty(Counter):
    """Goes wrong on its 50th step."""

    def __init__(self, fault=None):
        super().__init__(length=10)
        self.fault, self.steps = fault, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == 50:
            observation = {"observation": observation * np.nan, "shape": 0.0}.get(self.fault, observation)
            reward = {"reward": np.nan, "huge": 1e38}.get(self.fault, reward)
        return observation, reward, *rest


class Unseeded(Counter):
    """Ignores its seed: in what it shows, or only in what it pays."""

    def __init__(self, noisy):
        super().__init__(length=7)
        self.noisy = noisy

    def step(self, action):
        observation, reward, *rest = super().step(action)
        noise = np.random.default_rng().random()
        return observation + noise * (self.noisy == "observation"), reward + noise * (self.noisy == "reward"), *rest


class Gated(Chain):
    """Waits on its 60th step until a file exists."""

    def __init__(self, gate):
        super().__init__()
        self.gate, self.steps = Path(gate), 0

    def step(self, action):
        self.steps += 1
        while self.steps == 60 and not self.gate.exists():
            time.sleep(0.05)
        return super().step(action)


class Gamble(Counter):
    """Two steps. On the second, action 0 pays 2 for sure, and action 1 pays -10 one time in four, else 10."""

    def step(self, action):
        self.count += 1
        prize = 2 if action == 0 else -10 if self.np_random.random() < 0.25 else 10
        return self.observe(), prize * (self.count == 2), self.count == 2, False, {}


class Aim(Counter):
    """Two steps, each paying 1 less a tilted bowl around the action (1, 2)."""

    def __init__(self):
        super().__init__(length=2)
        self.action_space = Box(np.array([-2, 0], np.float32), np.array([2, 5], np.float32))

    def step(self, action):
        observation, _, *rest = super().step(action)
        x, y = action - [1, 2]
        return observation, 1 - 0.1 * (x * x + x * y + y * y), *rest


SPACES = {
    "vector": Box(-1, 1, (3,), np.float64),
    "scalar": Box(-1, 1, ()),
    "table": Box(-1, 1, (5, 6)),
    "whole": Box(-5, 500, (2,), np.int64),
    "hyper": Box(0, 1, (2, 2, 2, 2)),
    "hwc": Box(0, 255, (84, 84, 3), np.uint8),
    "chw": Box(0, 255, (3, 84, 84), np.uint8),
    "grey": Box(0, 255, (84, 84), np.uint8),
    "float_image": Box(0, 1, (30, 40, 6)),
    "grid": Box(0, 1, (10, 10, 4), bool),
    "discrete": Discrete(3, start=-1),
    "multi_discrete": MultiDiscrete([[2, 3]], start=[[5, -1]]),
    "multi_binary": MultiBinary(3),
    "tuple": Tuple((Discrete(4), Box(0, 1, (2,)))),
    "nested": Dict(image=Box(0, 255, (32, 32, 3), np.uint8), state=Dict(speed=Box(-1, 1, (3,)), gear=Discrete(2))),
    "text": Dict(image=Box(0, 1, (2,)), mission=Dict(words=Text(5))),
    "bounded": Box(np.array([[-2, 0.1]]), np.array([[2, 0.3]]), dtype=np.float64),
    "unbounded": Box(-np.inf, np.inf, (1,)),
    "too_many": MultiBinary(13),
}


class Spaces(gymnasium.Env):
    """Random observations from one of `SPACES`. It fails on an action that is outside another, or is masked."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, observations="vector", actions="discrete", masked=False, bonus=0, render_mode=None):
        self.observation_space, self.action_space = copy.deepcopy((SPACES[observations], SPACES[actions]))
        self.masked, self.bonus, self.render_mode = masked, bonus, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.mask[action - self.action_space.start]
        self.count += 1
        return self.observation_space.sample(), float(np.sum(action)) + self.bonus, self.count == 5, False, self.info()

    def info(self):
        # Like many environments, it allows nothing once the episode is over.
        self.mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8) * (self.count < 5)
        return {"action_mask": self.mask, "words": "text"} | ({'=late, "key"': self.count} if self.count < 5 else {})

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


for env_class in (Counter, RandomLength, Chain, Faulty, Unseeded, Gated, Gamble, Aim, Spaces):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
