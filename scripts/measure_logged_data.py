"""Learns from logs, on three seeds and one thread, and prints each last policy's score on 100 fresh episodes.

    .venv/bin/python scripts/measure_logged_data.py inventory
    .venv/bin/python scripts/measure_logged_data.py filters    # the guide's table
    .venv/bin/python scripts/measure_logged_data.py reading    # learns nothing: `dqn check` on ten million rows
    .venv/bin/python scripts/measure_logged_data.py CartPole-v1 LunarLander-v3    # these need d3rlpy

d3rlpy pins an older Gymnasium, so install it with `pip install --no-deps d3rlpy`, and then what it fails to import.
Times are of the processor, for training alone.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import torch

import dqn_cli
from dqn_cli.training.callbacks import EvaluationEnd

EXAMPLES = Path(__file__).parents[1] / "examples"
STEPS, EPISODES = 50_000, 100
# The policy that is logged trains until it first scores this: about half way from random play to solving.
HALF_TRAINED = {"CartPole-v1": 200, "LunarLander-v3": 0}
Figures = Iterator[tuple[str, float]]


class FirstPolicy(dqn_cli.Callback):
    def __init__(self, run: Path) -> None:
        self.last, self.first = run / "last.safetensors", run / "first.safetensors"

    def on_evaluation(self, view: EvaluationEnd) -> None:
        if not self.first.exists():
            self.first.write_bytes(self.last.read_bytes())


def score(player: Any, env: Any = None) -> float:
    return dqn_cli.evaluate(player, EPISODES, env=env, trust_code=True).mean


def inventory(seed: int, folder: Path) -> Figures:
    sys.path.append(str(EXAMPLES))
    rule, env = (
        import_module("inventory").rule_of_thumb,
        {"id": f"{EXAMPLES}/inventory.py:Inventory", "action_mask": True},
    )
    yield "the rule", score(rule, env)
    for use, epsilon in (("demonstrations", 0.0), ("offline", 0.2)):
        log, run = dqn_cli.record(rule, folder / f"{use}.npz", 200, env=env, seed=seed, epsilon=epsilon), folder / use
        config = {"env": env, "steps": STEPS, "seed": seed, "threads": 1, "data": {"path": log.path, "use": use}}
        dqn_cli.train(config, run, [policies := FirstPolicy(run)])
        yield f"{use}, its log", statistics.fmean(log.returns)
        yield f"{use}, at the first evaluation", score(policies.first)
        yield f"{use}, at the end", score(policies.last)


def filters(seed: int, folder: Path) -> Figures:
    sys.path.append(str(EXAMPLES))
    env = f"{EXAMPLES}/filters.py:Filter"
    yield "the rule", score(import_module("filters").rule_of_thumb, env)
    run = dqn_cli.train(dqn_cli.load_config(EXAMPLES / "filters.yaml", [f"seed={seed}", "threads=1"]), folder / "run")
    yield "offline", score(run.run_dir, env)


def reading(rows: int, folder: Path) -> None:
    """A thousand sites take turns, in ten columns. The figures are of the whole command, with Python's start."""
    import resource

    features = [f"x{index}" for index in range(6)]
    duckdb.execute(
        f"""COPY (SELECT TIMESTAMP '2026-01-01' + to_hours(i // 1000) AS time, 'site-' || i % 1000 AS site,
            {", ".join(f"round(100 * random(), 4) AS {name}" for name in features)},
            ['down', 'stay', 'up'][1 + (hash(i) % 3)::INTEGER] AS action, round(random() - 0.5, 4) AS reward
        FROM range({rows}) AS numbers(i)) TO '{folder / "log.csv"}'"""
    )
    columns = {"observations": features, "action": "action", "reward": "reward", "episode": "site", "time": "time"}
    data, started = {"path": str(folder / "log.csv"), "columns": columns}, time.perf_counter()
    subprocess.run([sys.executable, "-m", "dqn_cli", "check", "--set", f"data={json.dumps(data)}"], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{rows:,} rows, {(folder / 'log.csv').stat().st_size / 1e6:,.0f} MB of CSV: "
        f"{time.perf_counter() - started:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of the processor, a peak of {peak / 1e6:,.0f} MB"
    )


def against_d3rlpy(env: str, seed: int, folder: Path) -> Figures:
    import d3rlpy

    stopping = {"every": 1_000, "episodes": 5, "stop_at": HALF_TRAINED[env]}
    dqn_cli.train({"env": env, "seed": seed, "threads": 1, "eval": stopping}, folder / "logged")
    log = dqn_cli.record(folder / "logged", folder / "log.npz", 50, seed=seed, epsilon=0.1)
    yield "its log", statistics.fmean(log.returns)

    started, data = time.process_time(), {"path": log.path, "use": "offline"}
    config = {"env": env, "steps": STEPS, "seed": seed, "threads": 1, "eval": {"every": 0}, "data": data}
    run = dqn_cli.train(config, folder / "offline")
    yield "dqn, seconds", time.process_time() - started
    yield "dqn", score(run.run_dir)

    d3rlpy.seed(seed)
    started, arrays = time.process_time(), np.load(log.path)
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    dataset = d3rlpy.dataset.MDPDataset(*(arrays[name] for name in names))
    peer = d3rlpy.algos.DiscreteCQLConfig().create(device=False)
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    peer.fit(dataset, n_steps=run.updates, n_steps_per_epoch=run.updates, **quiet)
    yield "d3rlpy, seconds", time.process_time() - started
    yield "d3rlpy", score(lambda observation: peer.predict(observation[None])[0], env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=["inventory", "filters", "reading", *HALF_TRAINED])
    parser.add_argument("--rows", type=int, default=10_000_000, help="for reading")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for task in options.tasks:
        if task == "reading":
            with tempfile.TemporaryDirectory() as name:
                reading(options.rows, Path(name))
            continue
        measure = {"inventory": inventory, "filters": filters}.get(task, partial(against_d3rlpy, task))
        figures = defaultdict(list)
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as name, redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
                found = dict(measure(seed, Path(name)))
            print(f"{task}, seed {seed}: " + "; ".join(f"{k} {v:,.0f}" for k, v in found.items()), flush=True)
            for label, value in found.items():
                figures[label].append(value)
        print(f"{task}, medians: " + "; ".join(f"{k} {statistics.median(v):,.0f}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
