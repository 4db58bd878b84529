"""Trains a config on each seed, scores the policies on fresh episodes, and prints a line for each and the median.

.venv/bin/python scripts/score_config.py acrobot
.venv/bin/python scripts/score_config.py --set env=Pendulum-v1 --set steps=30000 --seeds 0
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import dqn_cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--out", type=Path, help="Keep the runs in this folder.")
    options = parser.parse_args()

    means = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            config = dqn_cli.load_config(options.config, [*options.overrides, f"seed={seed}"])
            run = dqn_cli.train(config, (options.out or Path(scratch)) / f"seed{seed}")
            score = dqn_cli.evaluate(run.run_dir, options.episodes, trust_code=True)
            means.append(score.mean)
            interval = f"{score.ci95[0]:.4g} to {score.ci95[1]:.4g}" if score.ci95 else "no interval"
            print(
                f"seed {seed}: {run.steps:,} steps in {run.seconds:.0f} s; {Path(score.checkpoint).stem} policy, "
                f"from step {score.step:,}: {score.mean:.4g} ({interval})",
                flush=True,
            )
    print(f"median: {statistics.median(means):.4g}")


if __name__ == "__main__":
    main()
