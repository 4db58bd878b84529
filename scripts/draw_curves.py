"""Draws the scores of some runs of one game against their minutes.

.venv/bin/python scripts/draw_curves.py RUN_DIR... --out PICTURE.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dqn_cli import load_config
from dqn_cli.runs.directory import RunDirectory

GAMES_AVERAGED = 16


def draw_curves(runs: list[RunDirectory], picture: Path) -> None:
    figure = Figure(figsize=(4.4, 3.15), dpi=150, layout="constrained")
    axes = figure.subplots()
    for run in runs:
        games, evaluations = (
            np.genfromtxt(path, delimiter=",", skip_header=1, ndmin=2) for path in (run.episodes, run.evaluations)
        )
        means = np.convolve(games[:, 1], np.ones(GAMES_AVERAGED) / GAMES_AVERAGED, mode="valid")
        (line,) = axes.plot(games[GAMES_AVERAGED - 1 :, 3] / 60, means, label=f"seed {load_config(run.config).seed}")
        axes.plot(evaluations[:, 4] / 60, evaluations[:, 1], "o", color=line.get_color(), markersize=4)
    axes.set(xlabel="minutes on two CPU cores", ylabel=f"score on {load_config(runs[0].config).env.id}", xlim=(0, None))
    axes.set_title(f"lines: the last {GAMES_AVERAGED} training games; dots: evaluations", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    draw_curves([RunDirectory(path) for path in options.runs], options.out)
