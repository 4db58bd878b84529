"""Tiny environments whose right answers are known. Importing this registers them."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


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


for env_class in (Counter, RandomLength, Chain, Faulty, Unseeded):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
