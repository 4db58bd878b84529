"""Learns from logs, on three seeds and one thread, and prints each last policy's score on 100 fresh episodes.

    .venv/bin/python scripts/measure_logged_data.py inventory
    .venv/bin/python scripts/measure_logged_data.py CartPole-v1 LunarLander-v3    # these need d3rlpy

d3rlpy pins an older Gymnasium, so install it with `pip install --no-deps d3rlpy`, and then what it fails to import.
Times are of the processor, for training alone.
"""

import argparse
import io
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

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
    parser.add_argument("tasks", nargs="+", choices=["inventory", *HALF_TRAINED])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for task in options.tasks:
        figures = defaultdict(list)
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as name, redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
                folder = Path(name)
                found = dict(inventory(seed, folder) if task == "inventory" else against_d3rlpy(task, seed, folder))
            print(f"{task}, seed {seed}: " + "; ".join(f"{k} {v:,.0f}" for k, v in found.items()), flush=True)
            for label, value in found.items():
                figures[label].append(value)
        print(f"{task}, medians: " + "; ".join(f"{k} {statistics.median(v):,.0f}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
