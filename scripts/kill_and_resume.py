"""Kills runs with SIGKILL again and again, and checks that each ends as an unbroken one does.

    .venv/bin/python scripts/kill_and_resume.py --kills 1000

A run is killed at random moments of five kinds: as a start rolls the directory back, in training, in a save, in the
closing evaluation, and as that ends. Each restart must begin at the newest checkpoint that the kill left. Each run has
a seed of its own, and every second one drops its replay at the end.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dqn_cli
from dqn_cli.cli.app import main as dqn
from dqn_cli.core.files import PARTIAL
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.tables import read_table

STEPS = 3_000
SETTINGS = f"""
device: cpu
threads: 1
steps: {STEPS}
env: {{num_envs: 4, max_episode_steps: 150}}
network: {{hidden: [32]}}
learner: {{n_step: 3, batch_size: 16, learning_starts: 100, update_every: 4, target_every: 300}}
replay: {{capacity: 1_000, prioritized: true}}
eval: {{every: 700, episodes: 20}}
checkpoint: {{every: 200}}
"""
MOMENTS = ("start", "training", "save") * 3 + ("evaluation", "evaluation", "end")
MAX_DELAYS = {"start": 0.008, "training": 0.08, "save": 0.008, "evaluation": 0.015, "end": 0.015}
# A fork has torch and the kernels loaded already, which makes a start ten times as cheap. Only Linux forks safely.
PROCESSES = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")


def run_command(arguments: list[str], messages: Path) -> None:
    with messages.open("wb") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["dqn", *arguments]
    dqn()


class Victim:
    """One run, and the command that starts or continues it."""

    def __init__(self, path: Path, arguments: list[str]) -> None:
        self.run = RunDirectory(path)
        self._arguments = [*arguments, "--run-dir", str(path)]
        self._messages = path.with_suffix(".log")

    def newest_step(self) -> int:
        return max((checkpoint.step for checkpoint in self.run.checkpoints.newest_first()), default=0)

    def is_saving(self) -> bool:
        return any(self.run.checkpoints.path.glob(f".*{PARTIAL}"))

    def has_closing_score(self) -> bool:
        return any(row["step"] == str(STEPS) for row in read_table(self.run.evaluations).rows)

    def is_finished(self) -> bool:
        return (record := self.run.read_record()) is not None and record.status == "finished"

    def train(self, moment: str | None = None, delay: float = 0) -> None:
        """Runs the command, and kills it this long after the moment, unless it has ended by then."""
        first_step, conditions = self.newest_step(), self._conditions(moment) if moment else [lambda: False]
        process = PROCESSES.Process(target=run_command, args=(self._arguments, self._messages))
        process.start()
        try:
            for condition in conditions:
                while process.is_alive() and not condition():
                    time.sleep(0.002)
            time.sleep(delay)
            has_failed = bool(process.exitcode)
        finally:
            process.kill()
            process.join()
        messages = self._messages.read_text(encoding="utf-8", errors="replace")
        resumed = re.search(r"Resuming from step ([\d,]+)", messages)
        step = int(resumed[1].replace(",", "")) if resumed else 0
        if has_failed or step != first_step or "not exact" in messages or "damaged" in messages:
            sys.exit(f"The run should have gone on cleanly from step {first_step}:\n{messages}")

    def _conditions(self, moment: str) -> list[Callable[[], bool]]:
        """What to wait for, in turn."""
        run, first_step = self.run, self.newest_step()
        old_record, old_events = run.read_record(), set(run.tensorboard.glob("events.*"))
        started = [lambda: run.read_record() != old_record]
        opened = [*started, lambda: not set(run.tensorboard.glob("events.*")) <= old_events]
        training = [*opened, lambda: self.newest_step() > first_step and not self.is_saving()]
        evaluating = [*opened, lambda: self.newest_step() == STEPS and not self.is_saving()]
        return {
            "start": started,
            "training": training,
            "save": [*training, self.is_saving],
            "evaluation": evaluating,
            "end": [*evaluating, self.has_closing_score],
        }[moment]

    def outcome(self) -> dict[str, object]:
        run = self.run
        # The last column of each table is the time.
        tables = {
            path.name: [line.rpartition(b",")[0] for line in path.read_bytes().split(b"\n")]
            for path in (run.episodes, run.evaluations)
        }
        weights = {
            path.name: {name: array.tobytes() for name, array in read_policy(path).weights.items()}
            for path in (run.last_policy, run.best_policy)
        }
        board = EventAccumulator(str(run.tensorboard), size_guidance={"scalars": 0}).Reload()
        tags = [tag for tag in board.Tags()["scalars"] if not tag.startswith("speed/")]
        curves = {tag: [(point.step, point.value) for point in board.Scalars(tag)] for tag in tags}
        return {**tables, **weights, "curves": curves}


def kill_until_finished(victim: Victim, rng: random.Random, most: int) -> Counter[str]:
    """Counts the kills, by what each has left behind."""
    kills: Counter[str] = Counter()
    for moment in MOMENTS[-most:]:
        victim.train(moment, rng.uniform(0, MAX_DELAYS[moment]))
        if victim.is_finished():
            return kills
        if victim.is_saving():
            kills["save"] += 1
        else:
            kills["evaluation" if moment == "evaluation" and not victim.has_closing_score() else "other"] += 1
    victim.train()
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0, help="for the runs, and the moments of the kills")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    kills: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "job.yaml")
        config.write_text(SETTINGS, encoding="utf-8")
        # This loads all that a run needs, for the forks to inherit.
        with redirect_stderr(io.StringIO()):
            dqn_cli.train(dqn_cli.load_config(config, [f"env={options.env}", "steps=200"]), Path(folder, "first"))
        for runs in itertools.count(1):
            arguments = ["train", "--config", str(config), "--env", options.env, "--seed", str(rng.randrange(10**6))]
            arguments += ["--set", f"checkpoint.keep_replay={runs % 2 == 1}"]
            killed, unbroken = (Victim(Path(folder, name), arguments) for name in ("killed", "unbroken"))
            kills += kill_until_finished(killed, rng, options.kills - kills.total())
            unbroken.train()
            expected = unbroken.outcome()
            if differing := [name for name, content in killed.outcome().items() if content != expected[name]]:
                sys.exit(f"Run {runs} differs from the unbroken one in {', '.join(differing)}.")
            for victim in (killed, unbroken):
                shutil.rmtree(victim.run.path)
            summary = (
                f"{kills.total():,} kills of {runs:,} run(s), {kills['save']:,} inside a save "
                f"and {kills['evaluation']:,} inside the closing evaluation"
            )
            if kills.total() >= options.kills:
                break
            print(summary, file=sys.stderr, flush=True)
    print(f"{summary}: the same policies, logs and curves as with no kill.")


if __name__ == "__main__":
    main()
