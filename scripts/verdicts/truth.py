"""Playing a case: its logs, what a policy truly earns, and whether a log truly covers it.

A log covers a policy if, in 95% of the policy's own steps, the logging rule takes its action with a chance of 2% or
more, and the state is no further from the log than 99% of the log's own are from its other half. That uses the
simulator, and is not the test that a verdict makes. The true figure has noise of its own, so the check of an interval
against it is strict.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import flatten
from scipy.spatial import KDTree

from verdicts.cases import Case, Rule

SITE_STEPS, TRUE_STEPS, MAX_TRUE_EPISODES = 750, 30_000, 300
# A log covers a policy if, in this share of the policy's own steps, the logging rule takes its action with at least
# this chance, and the state is no further from the log than 99% of the log's own states are from its other half.
COVERED_SHARE, MIN_CHANCE = 0.95, 0.02

Episode = dict[str, list[Any]]


def options(case: Case, observation: Any, mask: Any, actions: int) -> list[Any]:
    return case.tried(observation, mask) if case.tried else list(range(actions))


def play(case: Case, rule: Rule, steps: int, seed: int, epsilon: float = 0, most: int = 10**6) -> list[Episode]:
    """Whole episodes, or sites of unequal lengths, until there are this many steps or `most` of them."""
    env, rng = case.make(), np.random.default_rng(seed)
    episodes: list[Episode] = []
    while steps > 0 and len(episodes) < most:
        observation, info = env.reset(seed=int(rng.integers(2**31)))
        limit, is_over = rng.integers(SITE_STEPS - 50, SITE_STEPS + 50) if case.never_ends else None, False
        rows: list[tuple[Any, ...]] = []
        while not is_over:
            mask = info.get("action_mask")
            action = rule(observation, mask)
            if rng.random() < epsilon:
                choices = options(case, observation, mask, getattr(env.action_space, "n", 0))
                action = choices[rng.integers(len(choices))]
            after, reward, terminal, timeout, info = env.step(action)
            is_over = terminal or timeout or len(rows) + 1 == limit
            rows.append((observation, mask, action, reward, terminal, is_over and not terminal))
            observation = after
        names = ("observations", "masks", "actions", "rewards", "terminals", "timeouts")
        episodes.append(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))
        steps -= len(rows)
    return episodes


def column(episodes: list[Episode], name: str) -> list[Any]:
    return [value for episode in episodes for value in episode[name]]


def arrays(episodes: list[Episode]) -> dict[str, Any]:
    columns = {name: column(episodes, name) for name in episodes[0] if episodes[0][name][0] is not None}
    if isinstance(first := columns["observations"][0], dict):
        observations = columns.pop("observations")
        columns |= {f"observations.{key}": [each[key] for each in observations] for key in first}
    return {name: np.array(values) for name, values in columns.items()}


def earned(case: Case, episodes: list[Episode]) -> float:
    """For each step of a process that never ends, and otherwise for each episode."""
    rewards = column(episodes, "rewards")
    return float(np.sum(rewards) / (len(rewards) if case.never_ends else len(episodes)))


def covered_share(case: Case, log: list[Episode], epsilon: float, played: list[Episode]) -> float:
    """It goes by the simulator and the logging rule's own chances, of which a verdict knows neither."""
    env = case.make()
    states: Callable[[list[Episode]], Any] = lambda episodes: np.array(  # noqa: E731
        [flatten(env.observation_space, each) for each in column(episodes, "observations")], float
    )
    half, other_half = states(log[::2]), states(log[1::2])
    spread = half.std(axis=0) + 1e-9
    tree, sample = KDTree(half / spread), np.random.default_rng(0).permutation
    reach = np.quantile(tree.query(sample(other_half)[:2_000] / spread)[0], 0.99)
    steps = list(zip(*(column(played, name) for name in ("observations", "masks", "actions")), strict=True))
    is_covered = []
    for observation, mask, action in (steps[number] for number in sample(len(steps))[:2_000]):
        tried = options(case, observation, mask, getattr(env.action_space, "n", 0))
        chance = epsilon * np.mean([np.array_equal(each, action) for each in tried])
        chance += (1 - epsilon) * np.array_equal(case.rule(observation, mask), action)
        distance = tree.query(flatten(env.observation_space, observation) / spread)[0]
        is_covered.append(chance >= MIN_CHANCE and distance <= reach)
    return float(np.mean(is_covered))
