"""Sets the verdicts of `dqn eval --data` against the truth, or times one beside d3rlpy's fitted Q evaluation.

    .venv/bin/python scripts/measure_verdicts.py tuning held-out --out runs/verdicts
    .venv/bin/python scripts/measure_verdicts.py time --out runs/verdicts             # this needs d3rlpy

Each environment has three logs and eight policies, one of which is learnt from another log. What is in --out is not
measured again. The held-out environments played no part in choosing the method, so keep them out of any retuning.
scripts/measure_logged_data.py says how to install d3rlpy. Times are of the processor.
"""

import argparse
import io
import json
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from verdicts import truth
from verdicts.cases import HELD_OUT, TUNING, Rule

import dqn_cli
from dqn_cli.core.files import write_atomically
from dqn_cli.evaluation.estimation.fitting import MAX_UPDATES
from dqn_cli.evaluation.estimation.verdict import FITS

CASES = TUNING | HELD_OUT
EPSILONS = (0.3, 0.1, 0.0)
LEARNT, LEARNING_STEPS = "learnt", 20_000
LARGE_DIFFERENCE = 0.1
Row = dict[str, Any]


def kept(path: Path, measure: Callable[[], Row]) -> Row:
    if not path.exists():
        with redirect_stderr(io.StringIO()):
            write_atomically(path, json.dumps(measure()).encode())
    return dict(json.loads(path.read_text()))


@cache
def log_of(name: str, epsilon: float, out: Path, seed: int = 7) -> tuple[Path, list[truth.Episode]]:
    case, path = CASES[name], out / f"{name}, log {seed} at {epsilon}.npz"
    episodes = truth.play(case, case.rule, case.log_steps, seed + round(100 * epsilon), epsilon)
    np.savez(path, **truth.arrays(episodes))
    return path, episodes


def learn(name: str, epsilon: float, out: Path, run: Path) -> Rule:
    data = {"path": str(log_of(name, epsilon, out, seed=1_000)[0]), "use": "offline"}
    env = {"env": CASES[name].spaces_of, "eval": {"every": 0}} if CASES[name].spaces_of else {}
    dqn_cli.train({"data": data, "steps": LEARNING_STEPS, "threads": 1, **env}, run)
    return dqn_cli.load_policy(run).act


@cache
def played(name: str, rule: Rule) -> list[truth.Episode]:
    return truth.play(CASES[name], rule, truth.TRUE_STEPS, seed=1, most=truth.MAX_TRUE_EPISODES)


def measure_truth(name: str, epsilon: float, policy: str, out: Path, run: Path) -> Row:
    case = CASES[name]
    episodes = played(name, learn(name, epsilon, out, run) if policy == LEARNT else case.policies[policy])
    share = truth.covered_share(case, log_of(name, epsilon, out)[1], epsilon, episodes)
    return {"truth": truth.earned(case, episodes), "covered_share": share}


def measure_verdict(name: str, epsilon: float, policy: str, out: Path, run: Path) -> Row:
    case, log, started = CASES[name], log_of(name, epsilon, out)[0], time.process_time()
    if policy == LEARNT:
        result = dqn_cli.evaluate(run, data=log)
    else:
        rule = case.policies[policy]
        result = dqn_cli.evaluate(lambda seen, mask=None: rule(seen, mask), data=log, env=case.spaces_of)
    return asdict(result) | {"seconds": time.process_time() - started}


def pairs_of(name: str, out: Path) -> list[Row]:
    rows = []
    for epsilon in EPSILONS:
        for policy in (*CASES[name].policies, LEARNT):
            stem = f"{name}, {policy} at {epsilon}"
            pair = (name, epsilon, policy, out, out / stem)
            row = kept(out / f"{stem}.truth.json", partial(measure_truth, *pair))
            row |= kept(out / f"{stem}.verdict.json", partial(measure_verdict, *pair))
            low, high = (row["logged"] + end for end in row["ci95"])
            print(
                f"{stem}: the log earned {row['logged']:.4g}, the truth is {row['truth']:.4g}, the estimate "
                f"{row['estimate']:.4g} ({low:.4g} to {high:.4g}), {row['covered_share']:.0%} covered: "
                f"{row['verdict']}{', WRONG' * is_wrong(row)}",
                flush=True,
            )
            rows.append(row | {"is_held": low <= row["truth"] <= high})
    return rows


def is_wrong(row: Row) -> bool:
    return bool(row["verdict"] not in ("unknown", "better" if row["truth"] > row["logged"] else "worse"))


def summary(name: str, rows: list[Row]) -> str:
    decided = [row for row in rows if row["verdict"] != "unknown"]
    covered = [row for row in rows if row["covered_share"] >= truth.COVERED_SHARE]
    clear = [row for row in covered if abs(row["truth"] - row["logged"]) > LARGE_DIFFERENCE * abs(row["logged"])]
    cells = (
        *(name, len(rows), len(rows) - len(covered), len(decided), sum(map(is_wrong, rows))),
        f"{sum(row['verdict'] != 'unknown' for row in clear)} of {len(clear)}",
        f"{sum(row['is_held'] for row in decided)} of {len(decided)}",
        f"{np.median([row['seconds'] for row in rows]):.1f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def time_beside_d3rlpy(out: Path) -> None:
    """d3rlpy takes as many updates, of the same batch size and with its default network, and gives no interval."""
    import d3rlpy

    name, epsilon = "water tower", EPSILONS[1]
    run, log = out / f"{name}, {LEARNT} at {epsilon}", log_of(name, epsilon, out)[0]
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
        learn(name, epsilon, out, run)
        ours = measure_verdict(name, epsilon, LEARNT, out, run)["seconds"]
        arrays, names = np.load(log), ("observations", "actions", "rewards", "terminals", "timeouts")
        dataset = d3rlpy.dataset.MDPDataset(*(arrays[each] for each in names))
        quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
        policy = d3rlpy.algos.DiscreteCQLConfig().create(device=False)
        policy.fit(dataset, n_steps=100, n_steps_per_epoch=100, **quiet)
        started, updates = time.process_time(), FITS * MAX_UPDATES
        peer = d3rlpy.ope.DiscreteFQE(algo=policy, config=d3rlpy.ope.FQEConfig(batch_size=128))
        peer.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **quiet)
        d3rlpy.metrics.InitialStateValueEstimationEvaluator()(peer, dataset)
    steps, theirs = len(arrays["rewards"]), time.process_time() - started
    print(f"{steps:,} steps and {updates:,} updates: dqn {ours:.1f} s, d3rlpy {d3rlpy.__version__} {theirs:.1f} s")


def main() -> None:
    halves = {"tuning": list(TUNING), "held-out": list(HELD_OUT)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*halves, *CASES, "time"])
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    if "time" in options.parts:
        time_beside_d3rlpy(options.out)
    names = [name for part in options.parts if part != "time" for name in halves.get(part, [part])]
    if by_name := {name: pairs_of(name, options.out) for name in names}:
        print(
            "\n| Environment | Pairs | Not covered | Decided | Wrong | Decided, of those covered and 10% apart |",
            end="",
        )
        print(f" Intervals of the decided that hold the truth | Seconds |\n{'|---' * 8}|")
        for name, rows in (*by_name.items(), ("All", [row for each in by_name.values() for row in each])):
            print(summary(name, rows))


if __name__ == "__main__":
    main()
