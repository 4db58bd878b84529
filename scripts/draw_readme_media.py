"""Makes docs/pong.gif from the first run given, and docs/pong-curve.png from all of them.

.venv/bin/python scripts/draw_readme_media.py RUN_DIR...
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from matplotlib.figure import Figure

from dqn_cli import load_config
from dqn_cli.runs.directory import RunDirectory

DOCS = Path(__file__).parents[1] / "docs"
GAMES_AVERAGED = 16
SHRINK = "scale=400:-1:flags=area,split[a][b];[a]palettegen=max_colors=48[p];[b][p]paletteuse=dither=none"


def draw_gif(run: RunDirectory) -> None:
    with tempfile.TemporaryDirectory() as folder:
        video = f"{folder}/game.mp4"
        subprocess.run(
            [sys.executable, "-m", "dqn_cli", "play", "--checkpoint", run.path, "--video", video], check=True
        )
        excerpt = ["-y", "-loglevel", "error", "-ss", "20", "-t", "12", "-i", video]
        subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *excerpt, "-vf", SHRINK, DOCS / "pong.gif"], check=True)


def draw_curves(runs: list[RunDirectory]) -> None:
    figure = Figure(figsize=(4.4, 3.15), dpi=150, layout="constrained")
    axes = figure.subplots()
    for run in runs:
        games, evaluations = (
            np.genfromtxt(path, delimiter=",", skip_header=1, ndmin=2) for path in (run.episodes, run.evaluations)
        )
        means = np.convolve(games[:, 1], np.ones(GAMES_AVERAGED) / GAMES_AVERAGED, mode="valid")
        (line,) = axes.plot(games[GAMES_AVERAGED - 1 :, 3] / 60, means, label=f"seed {load_config(run.config).seed}")
        axes.plot(evaluations[:, 4] / 60, evaluations[:, 1], "o", color=line.get_color(), markersize=4)
    axes.set(xlabel="minutes on two CPU cores", ylabel="Pong score", xlim=(0, None), ylim=(-22, 22))
    axes.set_title(f"lines: the last {GAMES_AVERAGED} training games; dots: evaluations", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "pong-curve.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    directories = [RunDirectory(path) for path in parser.parse_args().runs]
    draw_gif(directories[0])
    draw_curves(directories)
