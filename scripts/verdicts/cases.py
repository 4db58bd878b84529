"""Four environments, each with the rule that writes its logs and with good, bad and far-fetched policies."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

SHOP_FILE = Path(__file__).parents[2] / "examples" / "inventory.py"
SHOP = runpy.run_path(str(SHOP_FILE))
Rule = Callable[[Any, Any], Any]
"""From an observation and its mask, which may be None, to an action."""


@dataclass(frozen=True)
class Case:
    make: Callable[[], gymnasium.Env[Any, Any]]
    rule: Rule
    policies: dict[str, Rule]
    log_steps: int
    never_ends: bool = False
    tried: Callable[[Any, Any], list[Any]] | None = None
    """What the rule's exploration draws from. None means every action."""
    spaces_of: str | None = None
    """The environment, where a log's actions do not show the whole space."""


class WaterTower(gymnasium.Env[Any, Any]):
    """Up to two pumps fill a tower that a town drains. Power is cheap at night, and running dry is dear."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour, self.level, self.heat = int(self.np_random.integers(24)), self.np_random.uniform(5, 15), 0.0
        return self._observe(), {}

    def _observe(self) -> Any:
        self.tariff = (0.4 if self.hour < 6 else 1.8 if 16 <= self.hour < 21 else 1) * self.np_random.uniform(0.8, 1.2)
        return np.array([self.hour, self.level, self.tariff, self.heat], np.float32)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        usual = 1.2 + 0.7 * np.sin((self.hour - 9) * np.pi / 12) + 0.3 * self.heat
        level = self.level + 1.5 * action - max(usual, 0.1) * self.np_random.gamma(8, 1 / 8)
        cost = self.tariff * (0, 1, 2.2)[action] + 4 * max(-level, 0)
        self.hour, self.level = (self.hour + 1) % 24, min(max(level, 0), 20)
        self.heat = 0.95 * self.heat + self.np_random.normal(0, 0.3)
        return self._observe(), -cost, False, False, {}


def pump(observation: Any, _: Any, low: float = 6, high: float = 10, cheap: float = 0, dear: float = 9) -> int:
    _, level, tariff, _ = observation
    if tariff < cheap:
        return 2 if level < 17 else 0
    if tariff > dear and level > 2:
        return 0
    return 2 if level < low else 1 if level < high else 0


def balance(observation: Any, _: Any, weights: tuple[float, ...] = (0, 0, 1, 0.02), lean: float = 0) -> int:
    return int(np.dot(weights, observation) > lean)


def swing(observation: Any, _: Any, weights: tuple[float, float] = (0, 1), slack: float = 0) -> int:
    """Acrobot's torque follows a mix of its joints' speeds."""
    speed = np.dot(weights, observation[4:])
    return 1 if abs(speed) < slack else 2 if speed > 0 else 0


def order(observation: Any, mask: Any, trigger: float = 3.3, top: float = 5.2) -> Any:
    """The shop's rule of thumb, with other numbers of days."""
    units, allowed = observation["stock"] + observation["pipeline"].sum(axis=0), SHOP["ORDERS"][mask != 0]
    if (units > trigger * SHOP["DEMAND"]).all():
        return allowed[0]
    lots = ((top * SHOP["DEMAND"] - units) / SHOP["UNITS_IN_A_LOT"]).clip(0, 6)
    return allowed[np.square(allowed - lots).sum(axis=1).argmin()]


SHOP_RULES: dict[str, Rule] = {
    "the rule": partial(order, trigger=2.2, top=4.2),
    "the rule of thumb": order,
    "orders late": partial(order, trigger=1.2, top=4.2),
    "orders daily": partial(order, trigger=9, top=4.2),
    "overstocks": partial(order, trigger=5.5, top=7.5),
}

TUNING = {
    "water tower": Case(
        WaterTower,
        pump,
        {
            "the rule": pump,
            "fills at night": partial(pump, cheap=0.5),
            "also rests at the peak": partial(pump, cheap=0.5, dear=1.3),
            "keeps it low": partial(pump, low=0.3, high=0.6),
            "pumps in bursts": partial(pump, low=8, high=8),
            "always pumps": lambda *_: 2,
            "never pumps": lambda *_: 0,
        },
        log_steps=15_000,
        never_ends=True,
    ),
    "CartPole": Case(
        partial(gymnasium.make, "CartPole-v1"),
        balance,
        {
            "the rule": balance,
            "damps the pole": partial(balance, weights=(0, 0, 1, 0.3)),
            "also centres the cart": partial(balance, weights=(0.02, 0.08, 1, 0.3)),
            "ignores the swing": partial(balance, weights=(0, 0, 1, 0)),
            "leans": partial(balance, weights=(0, 0, 1, 0.3), lean=0.08),
            "the wrong way": partial(balance, weights=(0, 0, -1, -0.3)),
            "always right": lambda *_: 1,
        },
        log_steps=15_000,
    ),
}
HELD_OUT = {
    "shop": Case(
        SHOP["Inventory"],
        SHOP_RULES["the rule"],
        SHOP_RULES | {"never orders": partial(order, trigger=-1), "hoards": partial(order, trigger=20, top=20)},
        log_steps=22_400,
        # Among 343 orders, one that is drawn evenly would cover no other rule.
        tried=lambda observation, mask: [rule(observation, mask) for rule in SHOP_RULES.values()],
        spaces_of=f"{SHOP_FILE}:Inventory",
    ),
    "Acrobot": Case(
        partial(gymnasium.make, "Acrobot-v1"),
        partial(swing, slack=0.3),
        {
            "the rule": partial(swing, slack=0.3),
            "never rests": swing,
            "minds both joints": partial(swing, weights=(-1, 0.5)),
            "minds the first joint": partial(swing, weights=(-1, 0)),
            "rests often": partial(swing, slack=1),
            "brakes": partial(swing, weights=(0, -1)),
            "always one way": lambda *_: 2,
        },
        log_steps=20_000,
    ),
}
