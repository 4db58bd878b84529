"""Small tables, as lists of rows that a test can respell."""

import csv
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.core.logs import Pieces
from dqn_cli.training.inputs import Prober

HEADER = ["time", "site", "level", "flow", "valve", "gain"]
COLUMNS = {"observations": ["level", "flow"], "action": "valve", "reward": "gain", "episode": "site", "time": "time"}
START = datetime(2026, 1, 12, 9)
TIME, SITE, LEVEL, FLOW, VALVE, GAIN = range(6)


def tanks(hours=30, start=START, sites=("north", "south")):
    """By time, as a database exports them. A valve that is open lowers the level, and one that is shut raises it."""
    rng, rows, levels = np.random.default_rng(0), [], dict.fromkeys(sites, 50.25)
    for hour in range(hours):
        for site in sites:
            valve = str(rng.choice(["shut", "open"]))
            flow, gain = int(rng.integers(900, 3000)), round(rng.normal(), 2)
            rows.append([start + timedelta(hours=hour), site, levels[site], flow, valve, gain])
            levels[site] += 1.5 if valve == "shut" else -1.5
    return rows


def changed(rows, column, change):
    return [[*row[:column], change(row[column]), *row[column + 1 :]] for row in rows]


def with_cell(rows, row, column, cell):
    return [*rows[:row], *changed(rows[row : row + 1], column, lambda _: cell), *rows[row + 1 :]]


def write(rows, path="log.csv", header=HEADER, encoding="utf-8", **dialect):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    with Path(path).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def settings(path="log.csv", **columns):
    return [f"data={json.dumps({'path': path, 'columns': COLUMNS | columns})}"]


def config_for(path):
    return resolve(read_sources(None, settings(path)))


def read(path="log.csv", *overrides, **columns):
    """The spec and the log."""
    prober = Prober()
    return prober.inputs(prober.resolve(read_sources(None, [*settings(path, **columns), *overrides])))


def steps_of(log):
    """Each as its observation, action, reward and next observation, which is None after an ending."""
    pieces, steps = Pieces.joined(list(log.pieces())), []
    frames, actions, rewards = (
        iter(pieces.frames.tolist()),
        iter(pieces.actions.tolist()),
        iter(pieces.rewards.tolist()),
    )
    for length, is_terminal in zip(pieces.lengths, pieces.terminals, strict=True):
        seen = [next(frames) for _ in range(length + 1)]
        after = [*seen[1:-1], None if is_terminal else seen[-1]]
        steps += [(before, next(actions), next(rewards), then) for before, then in zip(seen[:-1], after, strict=False)]
    return steps
