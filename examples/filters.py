"""A water works' filters, and the rule that runs them today. Run this file to write two months of their history.

It stands in for the real plant: the guide learns from the two tables alone.
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

FEATURES = ("clogging", "turbidity", "demand", "air_temperature")
MODES = ("full", "gentle", "backwash")
FLOWS = (1.0, 0.5, 0.0)


class Filter(gymnasium.Env):
    """Each hour a filter runs at full or half flow, or is washed. Muddy water clogs it, and clogging costs power.

    It earns by the water that it delivers, up to the demand. The air's temperature makes no difference.
    """

    observation_space = Box(np.float32([0, 0, 0, -30]), np.float32([10, 5, 1, 50]))
    action_space = Discrete(len(MODES))

    def __init__(self, hours=168):
        self.hours = hours

    def get_action_meanings(self):
        return MODES

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.clogging, self.mud = 0, self.np_random.uniform(0, 4), self.np_random.normal(0, 0.4)
        return self.measure(), {}

    def step(self, action):
        flow, is_washed = FLOWS[action], MODES[action] == "backwash"
        profit = 10 * min(flow, self.demand) - flow * (1 + 0.8 * self.clogging) - 3 * is_washed
        self.clogging = 0.0 if is_washed else min(self.clogging + 0.5 * flow * self.turbidity, 10)
        self.hour, self.mud = self.hour + 1, 0.9 * self.mud + self.np_random.normal(0, 0.17)
        return self.measure(), profit, False, self.hour == self.hours, {}

    def measure(self):
        self.turbidity = min(np.exp(self.mud), 5)
        self.demand = np.clip(0.65 - 0.3 * np.cos(self.hour * np.pi / 12) + self.np_random.normal(0, 0.12), 0, 1)
        return np.float32([self.clogging, self.turbidity, self.demand, self.np_random.normal(4, 3)])


def rule_of_thumb(observation):
    """Wash a filter once it is clogged, and otherwise run it at full flow unless little water is wanted."""
    clogging, _, demand, _ = observation
    return MODES.index("backwash" if clogging > 5 else "gentle" if demand < 0.3 else "full")


def write_month(path, start, days, seed):
    """Twelve filters, by time. In one hour of five an operator picks the mode, which shows what others lead to."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(1, 13):
        plant = Filter(hours=24 * days)
        observation, _ = plant.reset(seed=100 * seed + number)
        for hour in range(plant.hours):
            action = rule_of_thumb(observation) if rng.random() > 0.2 else rng.integers(len(MODES))
            time, readings = start + timedelta(hours=hour), [f"{value:.2f}" for value in observation]
            observation, profit, *_ = plant.step(action)
            rows.append([f"{time:%Y-%m-%d %H:%M}", f"F{number:02}", *readings, MODES[action], f"{profit:.2f}"])
    with Path(path).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [["time", "filter", *FEATURES, "mode", "profit"], *sorted(rows)]
        )


if __name__ == "__main__":
    write_month("january.csv", datetime(2026, 1, 1), days=31, seed=1)
    write_month("february.csv", datetime(2026, 2, 1), days=28, seed=2)
