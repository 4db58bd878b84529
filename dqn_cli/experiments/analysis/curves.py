"""What runs have logged over time, on a grid that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import say
from dqn_cli.experiments.analysis.compared_runs import ComparedRun
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.events import Curve
from dqn_cli.runs.reader import read_columns

POINTS = 40
SCORES = ("training", "evaluation")


@dataclass(frozen=True)
class Curves:
    name: str
    """One of `SCORES`, or a scalar's whole tag."""
    points: dict[RunDirectory, Array]
    """For each run that has any: rows of a step or a minute, and a value."""

    @property
    def is_noisy(self) -> bool:
        return not self.name.startswith(("evaluation", "eval/"))


def read_curves(groups: Mapping[str, Sequence[ComparedRun]], name: str, against_time: bool) -> Curves:
    runs = [run for members in groups.values() for run in members]
    scalars = {} if name in SCORES else {run.directory: run.scalars() for run in runs}
    if scalars:
        name = _whole_tag(name, sorted({tag for logged in scalars.values() for tag in logged}))
    curves, damages = {}, []
    for directory in (run.directory for run in runs):
        try:
            if scalars:
                points = _scalar(directory, scalars[directory].get(name, []), against_time)
            else:
                points = _scores(directory, name, against_time)
        except InputError as error:
            damages.append(f"{error} Its run is left out of the plot.")
            continue
        if len(points):
            curves[directory] = points[points[:, 0].argsort(kind="stable")] / [60 if against_time else 1, 1]
    if not curves:
        raise InputError("\n".join(damages) or f"No run has logged anything for --curve {name} yet.")
    for damage in damages:
        say(f"Warning: {damage}")
    return Curves(name, curves)


def on_one_grid(series: Sequence[Array], smooth: bool) -> tuple[Array, list[Array]]:
    """Only where every run has data: nothing is extrapolated, and no curve jumps as runs drop out."""
    end = min(points[-1, 0] for points in series)
    if smooth:
        series = [_bin_means(points, max(end, 1e-9) / POINTS) for points in series]
    start, end = max(points[0, 0] for points in series), min(points[-1, 0] for points in series)
    start = min(start, end)
    grid = np.unique(np.concatenate(series)[:, 0].clip(start, end))
    if len(grid) > POINTS:
        grid = np.unique(np.linspace(start, end, POINTS))
    return grid, [np.interp(grid, *points.T) for points in series]


def _whole_tag(name: str, tags: Sequence[str]) -> str:
    """`loss` is short for `train/loss`."""
    matches = [tag for tag in tags if tag in (name, f"train/{name}")] or [t for t in tags if t.endswith(f"/{name}")]
    if len(matches) != 1:
        raise InputError(f"--curve {name}: give one of {', '.join(matches or [*SCORES, 'profile', *tags])}.")
    return matches[0]


def _scores(directory: RunDirectory, name: str, against_time: bool) -> Array:
    table, column = (directory.evaluations, "mean") if name == "evaluation" else (directory.episodes, "return")
    return np.array(read_columns(table, "seconds" if against_time else "step", column)).reshape(-1, 2)


def _scalar(directory: RunDirectory, logged: Curve, against_time: bool) -> Array:
    points = np.array(logged, float).reshape(-1, 2)
    if against_time:
        # TensorBoard's own clock also counts the time between a stop and its resume.
        tables = (directory.episodes, directory.evaluations)
        clock = sorted([(0.0, 0.0), *(row for table in tables for row in read_columns(table, "step", "seconds"))])
        points[:, 0] = np.interp(points[:, 0], *np.array(clock).T)
    return points


def _bin_means(points: Array, width: float) -> Array:
    _, bins, counts = np.unique(points[:, 0] // width, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(bins, column) / counts for column in points.T], axis=1)
