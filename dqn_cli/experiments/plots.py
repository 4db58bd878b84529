"""Learning curves with bands, for `dqn compare --plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.files import replacing
from dqn_cli.experiments import statistics
from dqn_cli.experiments.comparing import Comparison, StoredRun
from dqn_cli.experiments.reading import read_table

POINTS = 40
BAND_RESAMPLES = 2_000
# Okabe and Ito's colours, which stay apart for colour-blind readers. The dashes keep them apart in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
# Text stays text, fonts are embedded as publishers ask, and a `$` in a name is no formula.
STYLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


def draw_curves(comparison: Comparison, path: Path, against_time: bool, evaluations: bool) -> None:
    with rc_context(STYLE):
        figure = Figure(figsize=(5.5, 3.4 + 0.09 * len(comparison.groups)), dpi=200, layout="constrained")
        axes = figure.subplots()
        for name, runs in comparison.groups.items():
            series = [(run, points) for run in runs if len(points := _points(run, against_time, evaluations))]
            # A run that has only just begun would cut the whole group's curve short.
            if series := [(run, points) for run, points in series if run.score is not None] or series:
                grid, curves = _on_one_grid([points for _, points in series], smooth=not evaluations)
                _draw_group(axes, name, grid, comparison.by_game([run for run, _ in series], curves))
        if not axes.lines:
            raise InputError(f"No run has logged an {'evaluation' if evaluations else 'episode'} to plot yet.")
        _label(axes, comparison, against_time, "evaluation" if evaluations else "training")
        has_short_names = max(map(len, comparison.groups)) < 32
        figure.legend(loc="outside lower center", ncols=2 if has_short_names else 1, frameon=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:].lower(), bbox_inches="tight")


def _draw_group(axes: Axes, name: str, grid: Array, games: list[Array]) -> None:
    runs = sum(curves.shape[-1] for curves in games)
    colour, dashes = COLOURS[len(axes.lines) % len(COLOURS)], DASHES[len(axes.lines) % len(DASHES)]
    label = f"{name} ({runs} run{'s' * (runs > 1)})"
    axes.plot(grid, statistics.interquartile_mean(games), dashes if len(grid) > 1 else "o", color=colour, label=label)
    if runs > len(games):
        band = statistics.interval_95(games, statistics.interquartile_mean, BAND_RESAMPLES)
        axes.fill_between(grid, *band, color=colour, alpha=0.15, linewidth=0)


def _label(axes: Axes, comparison: Comparison, against_time: bool, source: str) -> None:
    envs = {run.config.env.id.rpartition(":")[2] for runs in comparison.groups.values() for run in runs}
    axes.set_title(envs.pop() if len(envs) == 1 else f"{len(envs)} environments")
    score = f"{'human-normalised ' * comparison.across_games}{source} score".capitalize()
    axes.set_ylabel(f"{score}\n(IQM and 95% interval)" if axes.collections else score)
    axes.set_xlabel("Minutes" if against_time else "Agent steps")
    if not against_time:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)


def _points(run: StoredRun, against_time: bool, evaluations: bool) -> Array:
    """Rows of a place on the x-axis and a score."""
    table, column = (run.directory.evaluations, "mean") if evaluations else (run.directory.episodes, "return")
    points = np.array(read_table(table, "seconds" if against_time else "step", column)).reshape(-1, 2)
    return points / [60, 1] if against_time else points


def _on_one_grid(series: Sequence[Array], smooth: bool) -> tuple[Array, list[Array]]:
    """Only where every run has data: nothing is extrapolated, and no curve jumps as runs drop out."""
    end = min(points[-1, 0] for points in series)
    if smooth:
        series = [_bin_means(points, max(end, 1e-9) / POINTS) for points in series]
    start, end = max(points[0, 0] for points in series), min(points[-1, 0] for points in series)
    start = min(start, end)
    grid = np.unique(np.concatenate(series)[:, 0].clip(start, end))
    if smooth or len(grid) > POINTS:
        grid = np.unique(np.linspace(start, end, POINTS))
    return grid, [np.interp(grid, *points.T) for points in series]


def _bin_means(points: Array, width: float) -> Array:
    _, bins, counts = np.unique(points[:, 0] // width, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(bins, column) / counts for column in points.T], axis=1)
