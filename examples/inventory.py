"""A shop that orders three products for eight weeks, and the rule of thumb that runs it today."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

DEMAND, PRICES = np.array([3.0, 5.0, 7.0]), np.array([9.0, 6.0, 4.0])
BUSYNESS = (0.7, 0.8, 0.9, 1, 1.3, 1.5, 0.8)
UNITS_IN_A_LOT, TRUCK_UNITS, WAREHOUSE_UNITS = 3, 36, 110
ORDERS = np.array(list(np.ndindex(7, 7, 7)))


class Inventory(gymnasium.Env):
    """An action is 0 to 6 lots of each product, which arrive two days later. The mask bars what would not fit."""

    action_space = MultiDiscrete([7, 7, 7])
    observation_space = Dict(stock=Box(0, np.inf, (3,)), pipeline=Box(0, 21, (2, 3)), weekday=Discrete(7))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.pipeline = 0, self.np_random.integers(5, 25, 3), np.zeros((2, 3), int)
        return self.report()

    def step(self, action):
        ordered = UNITS_IN_A_LOT * np.asarray(action)
        on_shelves = self.stock + self.pipeline[0]
        asked_for = self.np_random.poisson(DEMAND * BUSYNESS[self.day % 7])
        sold = np.minimum(asked_for, on_shelves)
        self.day, self.stock, self.pipeline = self.day + 1, on_shelves - sold, np.array([self.pipeline[1], ordered])
        shortage, storage = 2 * (asked_for - sold).sum(), 0.3 * self.stock.sum()
        profit = PRICES @ sold - shortage - storage - 2 * ordered.sum() - 15 * ordered.any()
        observation, info = self.report()
        return observation, profit, False, self.day == 56, info

    def report(self):
        room = min(TRUCK_UNITS, WAREHOUSE_UNITS - self.stock.sum() - self.pipeline.sum())
        observation = {"stock": np.float32(self.stock), "pipeline": np.float32(self.pipeline), "weekday": self.day % 7}
        return observation, {"action_mask": UNITS_IN_A_LOT * ORDERS.sum(axis=1) <= room}


def rule_of_thumb(observation, mask):
    """When any product has 3.3 days of demand left, it tops all of them up to 5.2 days."""
    units = observation["stock"] + observation["pipeline"].sum(axis=0)
    if (units > 3.3 * DEMAND).all():
        return ORDERS[0]
    lots = ((5.2 * DEMAND - units) / UNITS_IN_A_LOT).clip(0, 6)
    return ORDERS[mask != 0][np.square(ORDERS[mask != 0] - lots).sum(axis=1).argmin()]
