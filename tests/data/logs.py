"""Small logs whose transitions can be told apart by their numbers."""

import gymnasium
import numpy as np

from dqn_cli.agent import logged
from dqn_cli.config.loading import read_sources
from dqn_cli.training.inputs import Prober


def clean(lengths=(5, 3, 4, 6), timeouts=(1,)):
    """Row n shows (n, 1), and pays n."""
    rows = np.arange(sum(lengths))
    last_rows = np.cumsum(lengths) - 1
    cut = np.isin(rows, last_rows[list(timeouts)])
    return {
        "observations": np.stack([rows, np.ones_like(rows)], axis=1).astype(np.float32),
        "actions": rows % 3,
        "rewards": rows.astype(np.float32),
        "terminals": np.isin(rows, last_rows) & ~cut,
        "timeouts": cut,
    }


def played(env, episodes, choose=None, seed=0):
    """Every array that a log could have. Half of the actions are random, or all if there is nothing to `choose`."""
    env, rng, rows = gymnasium.make(env) if isinstance(env, str) else env, np.random.default_rng(seed), []
    for episode in range(episodes):
        observation, is_over = env.reset(seed=1000 * seed + episode)[0], False
        while not is_over:
            action = choose(observation) if choose and rng.random() < 0.5 else int(rng.integers(env.action_space.n))
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated, truncated, after))
            observation, is_over = after, terminated or truncated
    names = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def opened(path, *overrides):
    config = (prober := Prober()).resolve(read_sources(None, [f"data.path={path}", *overrides]))
    inputs = prober.inputs(config)
    return config, inputs.spec, inputs.log


def log_of(arrays, *overrides, save=np.savez):
    save("log.npz", **arrays)
    return opened("log.npz", *overrides)[2]


def all_transitions(replay):
    """Each slot that can be drawn, once, in the order of the slots."""
    slots = np.flatnonzero(replay.sampler.state_dict()["admitted"])
    replay.sampler.draw = lambda *_: (slots, np.ones(len(slots), np.float32))
    return replay.sample(len(slots), beta=0)


def transitions_in(path, *overrides):
    config, spec, log = opened(path, *overrides)
    replay = logged.uniform_replay(logged.sized_for(config, log), spec, np.random.default_rng(0))
    logged.fill(replay, log)
    return all_transitions(replay)
