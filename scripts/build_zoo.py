"""Trains the shipped agents, scores them, and writes them to dqn_cli/zoo.

    .venv/bin/python scripts/build_zoo.py                  # all of them, in about 90 minutes on two cores
    .venv/bin/python scripts/build_zoo.py pong cartpole

Each is the best policy of one run with seed 0, and its score is that of `dqn eval`. If the script is stopped, the same
command continues it.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from score import dqn

from dqn_cli.runs.zoo import FOLDER, PREFIX, ShippedAgent

GAMES = ("BattleZone", "Boxing", "Breakout", "Freeway", "NameThisGame", "Phoenix", "Qbert")
ARGUMENTS = {
    **{preset: f"--config {preset}" for preset in ("cartpole", "lunarlander", "pong")},
    # Two games at a time, on a thread each, finish sooner than one after the other on two threads.
    **{game.lower(): f"--config atari --env ALE/{game}-v5 --set threads=1" for game in GAMES},
    "connect_four": "--env pettingzoo:classic/connect_four_v3 --set steps=700000 --set threads=1",
}
EPISODES = 30


def build(name: str, runs: Path) -> ShippedAgent:
    dqn("train", *ARGUMENTS[name].split(), "--run-dir", runs / name)
    score = dqn("eval", "--checkpoint", runs / name, "--episodes", EPISODES)
    command = f"dqn train {ARGUMENTS[name]}"
    agent = ShippedAgent(PREFIX + name, score["env"], score["step"], round(score["mean"], 1), EPISODES, command)
    FOLDER.mkdir(exist_ok=True)
    shutil.copyfile(score["checkpoint"], FOLDER / f"{name}.safetensors")
    (FOLDER / f"{name}.json").write_text(json.dumps(asdict(agent), indent=2) + "\n", encoding="utf-8", newline="\n")
    return agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {', '.join(ARGUMENTS)}.")
    parser.add_argument("--out", type=Path, default=Path("runs/zoo"), help="The folder for the runs.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ARGUMENTS):
        parser.error(f"there is no agent {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(2) as pool:
        for agent in pool.map(lambda name: build(name, options.out), options.names or ARGUMENTS):
            print(agent, flush=True)


if __name__ == "__main__":
    main()
