"""What `dqn_cli.play` and `dqn_cli.plot` return. A notebook shows each, and elsewhere it can be saved."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import figure
from dqn_cli.core.outputs import Kind, Output
from dqn_cli.reporting.charts import MAX_RUNS, main_chart, runs_chart
from dqn_cli.reporting.page import data_url
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.finding import find_runs
from dqn_cli.runs.reader import StoredRun

_MP4 = Kind("a video", rb"\A....ftyp", (".mp4",))
_SVG = Kind("a chart", rb"<svg .*Matplotlib", (".svg",))
MAX_LISTED = 10


@dataclass(frozen=True)
class Video:
    returns: tuple[float, ...]
    """Of the episodes that ended in it."""
    is_cut_short: bool
    mp4: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Output(Path(path), "path", _MP4).write(self.mp4)

    def _repr_html_(self) -> str:
        scores = ", ".join(map(figure, self.returns[:MAX_LISTED])) + ", ..." * (len(self.returns) > MAX_LISTED)
        caption = [f"Score{'s' * (len(self.returns) > 1)}: {scores}."] * bool(scores)
        caption += ["The video ends before the play does. To see more, raise max_frames."] * self.is_cut_short
        source = data_url("video/mp4", self.mp4)
        video = (
            f'<video src="{source}" controls autoplay loop muted style="max-width: 100%; max-height: 24rem"></video>'
        )
        return f"<div>{video}<div>{' '.join(caption)}</div></div>"


@dataclass(frozen=True)
class Plot:
    svg: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Output(Path(path), "path", _SVG).write(self.svg)

    def _repr_html_(self) -> str:
        return f'<img src="{data_url("image/svg+xml", self.svg)}" alt="Learning curves" style="max-width: 100%">'


def plot_runs(folders: Sequence[Path]) -> Plot:
    """Each folder is a run, or has runs somewhere below it."""
    directories: dict[str, RunDirectory] = {}
    for folder in folders:
        if not (found := find_runs(folder)):
            raise InputError(f"{folder} holds no run. Give the run_dir of a run, or a folder of runs.")
        directories |= {os.path.realpath(each.path): each for each in found}
    if len(directories) > MAX_RUNS:
        raise InputError(
            f"A plot holds up to {MAX_RUNS} runs, and these are {len(directories)}. Give fewer, or use dqn compare."
        )
    runs = list(map(StoredRun.read, directories.values()))
    for run in runs:
        if not (run.episodes or run.evaluations or run.curves.get("train/loss")):
            raise InputError(f"{run.directory.path} has no episode, evaluation or loss to plot yet. Train it further.")
    svg = main_chart(runs[0]) if len(runs) == 1 else runs_chart(dict(zip(_names(list(directories)), runs, strict=True)))
    assert svg, "each has a curve"
    return Plot(svg)


def _names(paths: Sequence[str]) -> list[str]:
    """The fewest last parts that tell them apart."""
    parts, depth = [Path(path).parts for path in paths], 1
    while len({each[-depth:] for each in parts}) < len(parts):
        depth += 1
    return ["/".join(each[-depth:]) for each in parts]
