"""Measures what a compressed replay costs. Run nothing else meanwhile.

.venv/bin/python scripts/measure_replay.py memory    # a full replay of 1,000,000 Pong steps, and SIGTERM to exit
.venv/bin/python scripts/measure_replay.py speed     # atari.yaml with and without replay.compress
"""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from dqn_cli import load_config
from dqn_cli.backends.choice import choose_compute
from dqn_cli.envs.factory import probe_spec
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.loop import Loop

CAPACITY = 1_000_000
REPORT_AT = (250_000, 500_000, 750_000, 1_010_000, 1_040_000, 1_070_000, 1_110_000)
SPEED_GAMES = ("Pong", "Breakout", "MsPacman")
SPEED_ROUNDS = 25
STEPS_PER_ROUND = 96


def logged_step(run: RunDirectory) -> int:
    last_row = run.episodes.read_text().splitlines()[1:][-1:] if run.episodes.exists() else []
    return int(last_row[0].partition(",")[0]) if last_row else 0


def measure_memory() -> None:
    """The real command, with random actions and few updates, so that filling the replay takes minutes."""
    with tempfile.TemporaryDirectory() as folder:
        run = RunDirectory(Path(folder))
        command = [sys.executable, "-m", "dqn_cli", "train", "--config", "atari", "--env", "ALE/Pong-v5"]
        command += ["--steps", "1e7", "--run-dir", folder]
        thinned = ("learner.update_every=2048", "exploration.epsilon_end=1", "eval.every=0")
        for setting in (f"replay={{capacity: {CAPACITY}, compress: true}}", *thinned):
            command += ["--set", setting]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        peak = 0
        for step in REPORT_AT:
            while logged_step(run) < step:
                if process.poll() is not None:
                    sys.exit("The run ended early.")
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.1)
            print(f"step {step:,}: {process.memory_info().rss / 1e6:,.0f} MB resident", flush=True)
        started = time.perf_counter()
        process.send_signal(signal.SIGTERM)
        status = process.wait()
        seconds = time.perf_counter() - started
        size = sum(file.stat().st_size for file in run.checkpoints.newest_first()[0].path.iterdir())
        print(f"Peak, saves included: {peak / 1e6:,.0f} MB")
        print(f"SIGTERM to exit: {seconds:.1f} s, status {status}, a checkpoint of {size / 1e6:,.0f} MB")


def warmed_up(game: str, compress: bool) -> Loop:
    config = load_config("atari", [f"env=ALE/{game}-v5", f"replay.compress={compress}"])
    loop = Loop(config, choose_compute(config, probe_spec(config.env)))
    loop.start()
    while loop.agent.updates < 10:
        loop.advance()
    return loop


def seconds_for_a_round(loop: Loop) -> float:
    last_step, started = loop.step + STEPS_PER_ROUND, time.perf_counter()
    while loop.step < last_step:
        loop.advance()
    return time.perf_counter() - started


def measure_speed() -> None:
    """The two loops take turns at identical work, so that the machine's noise falls on both alike."""
    for game in SPEED_GAMES:
        raw, packed = warmed_up(game, compress=False), warmed_up(game, compress=True)
        rounds = [(seconds_for_a_round(raw), seconds_for_a_round(packed)) for _ in range(SPEED_ROUNDS)]
        speed = STEPS_PER_ROUND / statistics.median(seconds for seconds, _ in rounds)
        cost = 1 - statistics.median(raw_seconds / packed_seconds for raw_seconds, packed_seconds in rounds)
        print(f"{game}: {speed:,.0f} steps/s uncompressed; compression costs {cost:.1%}", flush=True)


if __name__ == "__main__":
    measurements = {"memory": measure_memory, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=measurements)
    measurements[parser.parse_args().what]()
