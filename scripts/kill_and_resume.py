"""Kills a run with SIGKILL again and again, and checks that it ends as an unbroken one does.

    .venv/bin/python scripts/kill_and_resume.py --kills 50

The kills take turns at three kinds of random moment: as a start rolls the directory back, in training, and in a save.
Each restart must begin at the newest checkpoint that the kill left.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dqn_cli.core.files import PARTIAL
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy

STEPS_PER_CHECKPOINT = 200
# Every horizon is given, since the killed run begins with another budget than the unbroken one.
SETTINGS = f"""
device: cpu
threads: 1
env: {{num_envs: 4, max_episode_steps: 150}}
network: {{hidden: [32]}}
learner: {{n_step: 3, batch_size: 16, learning_starts: 100, update_every: 4, target_every: 300}}
optimizer: {{decay_steps: 20_000}}
exploration: {{decay_steps: 5_000}}
replay: {{capacity: 2_000, prioritized: true, beta_steps: 20_000}}
eval: {{every: 500, episodes: 2}}
checkpoint: {{every: {STEPS_PER_CHECKPOINT}}}
"""


def newest_step(run: RunDirectory) -> int:
    return max((checkpoint.step for checkpoint in run.checkpoints.newest_first()), default=0)


def is_saving(run: RunDirectory) -> bool:
    return any(run.checkpoints.path.glob(f".*{PARTIAL}"))


def wait_for(condition: Callable[[], bool], process: subprocess.Popen[str]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended before it could be killed:\n{process.communicate()[1]}")
        time.sleep(0.001)


def kill_once(command: list[str], run: RunDirectory, rng: random.Random, moment: str) -> None:
    first_step, old_record = newest_step(run), run.read_record()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: run.read_record() != old_record, process)
        if moment != "start":
            wait_for(lambda: newest_step(run) > first_step and not is_saving(run), process)
        if moment == "save":
            wait_for(lambda: is_saving(run), process)
        time.sleep(rng.uniform(0, 0.2 if moment == "training" else 0.008))
    finally:
        process.kill()
    check_start(process.communicate()[1], first_step)


def check_start(messages: str, expected_step: int) -> None:
    resumed = re.search(r"Resuming from step ([\d,]+)", messages)
    step = int(resumed[1].replace(",", "")) if resumed else 0
    if step != expected_step or "not exact" in messages or "damaged" in messages:
        sys.exit(f"A restart should have begun cleanly at step {expected_step}:\n{messages}")


def outcome(run: RunDirectory) -> dict[str, object]:
    # The last column of each table is the time.
    tables = {
        path.name: [line.rpartition(",")[0] for line in path.read_text().splitlines()]
        for path in (run.episodes, run.evaluations)
    }
    weights = {
        path.name: {name: array.tobytes() for name, array in read_policy(path).weights.items()}
        for path in (run.last_policy, run.best_policy)
    }
    return {**tables, **weights}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0, help="for the moments of the kills")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "job.yaml")
        config.write_text(SETTINGS)
        train = [sys.executable, "-m", "dqn_cli", "train", "--config", str(config), "--env", options.env]
        killed, unbroken = RunDirectory(Path(folder, "killed")), RunDirectory(Path(folder, "unbroken"))
        kills_in_saves = 0
        for kill in range(options.kills):
            moment = ("start", "training", "save")[kill % 3]
            kill_once([*train, "--steps", "1e9", "--run-dir", str(killed.path)], killed, rng, moment)
            kills_in_saves += is_saving(killed)
            print(f"kill {kill + 1}: the newest checkpoint is at step {newest_step(killed):,}", file=sys.stderr)
        steps = newest_step(killed) + 1_000
        for run in (killed, unbroken):
            first_step = newest_step(run)
            last_leg = subprocess.run(
                [*train, "--steps", str(steps), "--run-dir", str(run.path)], capture_output=True, text=True, check=True
            )
            check_start(last_leg.stderr, first_step)
        expected = outcome(unbroken)
        if differing := [name for name, content in outcome(killed).items() if content != expected[name]]:
            sys.exit(f"The killed run differs from the unbroken one in {', '.join(differing)}.")
    print(f"{options.kills} kills, {kills_in_saves} inside a save: the same policies and logs after {steps:,} steps.")


if __name__ == "__main__":
    main()
