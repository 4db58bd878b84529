"""Makes docs/pong.gif from the first run given, and docs/pong-curve.png from all of them.

.venv/bin/python scripts/draw_readme_media.py RUN_DIR...
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import imageio_ffmpeg
from draw_curves import draw_curves

from dqn_cli.runs.directory import RunDirectory

DOCS = Path(__file__).parents[1] / "docs"
SHRINK = "scale=400:-1:flags=area,split[a][b];[a]palettegen=max_colors=48[p];[b][p]paletteuse=dither=none"


def draw_gif(run: RunDirectory) -> None:
    with tempfile.TemporaryDirectory() as folder:
        video = f"{folder}/game.mp4"
        subprocess.run(
            [sys.executable, "-m", "dqn_cli", "play", "--checkpoint", run.path, "--video", video], check=True
        )
        excerpt = ["-y", "-loglevel", "error", "-ss", "20", "-t", "12", "-i", video]
        subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *excerpt, "-vf", SHRINK, DOCS / "pong.gif"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    directories = [RunDirectory(path) for path in parser.parse_args().runs]
    draw_gif(directories[0])
    draw_curves(directories, DOCS / "pong-curve.png")
