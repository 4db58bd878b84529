"""The report's curves, as SVG."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn_cli.reporting.drawing import BLUE, GREY, ORANGE, chart_style, svg
from dqn_cli.runs.events import Curve
from dqn_cli.runs.reader import StoredRun

MAX_POINTS = 100
WIDE = (6.4, 3.2)
_TITLES = {
    "train/loss": "Loss",
    "train/q_mean": "Mean Q-value",
    "train/epsilon": "Exploration (epsilon)",
    "train/noise_scale": "Exploration (noise)",
}


def charts(run: StoredRun) -> Iterator[tuple[str, bytes]]:
    """Each with its title. A curve with no point is left out."""
    with chart_style():
        if run.episodes or run.evaluations:
            axes = _axes()
            _draw_scores(axes, run)
            yield "Score", _svg(axes)
        for tag, title in _TITLES.items():
            if curve := run.curves.get(tag):
                axes = _axes()
                _draw(axes, curve)
                values = [value for _, value in curve]
                if tag == "train/loss" and 0 < 100 * min(values) < max(values):
                    axes.set_yscale("log")
                yield title, _svg(axes)


def main_chart(run: StoredRun) -> bytes | None:
    """The scores or, with no environment, the loss. It is shown with no caption, so its axis says which."""
    with chart_style():
        axes = _axes(WIDE)
        if run.episodes or run.evaluations:
            _draw_scores(axes, run)
        elif loss := run.curves.get("train/loss"):
            _draw(axes, loss)
        else:
            return None
        axes.set_ylabel(_measure(run))
        return _svg(axes)


def _measure(run: StoredRun) -> str:
    return "score" if run.episodes or run.evaluations else "loss"


def _draw_scores(axes: Axes, run: StoredRun) -> None:
    if run.episodes:
        _draw(axes, run.episodes, "training")
    if run.evaluations:
        means = [score.mean for score in run.scores]
        axes.plot(list(run.evaluations), means, "o-", color=ORANGE, markersize=4, label="evaluation")
    levels = run.levels
    for label, level, dashes in (
        ("random", levels.random.mean if levels.random else None, ":"),
        ("solved", levels.solved, "--"),
        ("human", levels.human, "--"),
    ):
        if level is not None:
            axes.axhline(level, color=GREY, linestyle=dashes, linewidth=1, label=label)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, columnspacing=1, handlelength=1.4)


def _draw(axes: Axes, curve: Curve, label: str | None = None) -> None:
    """As the means of equal spans of steps."""
    steps, values = np.array(curve, np.float64).T
    _, spans = np.unique(steps * MAX_POINTS // (steps.max() + 1), return_inverse=True)
    means = [np.bincount(spans, column) / np.bincount(spans) for column in (steps, values)]
    axes.plot(*means, color=BLUE, marker="." if len(means[0]) < 3 else None, label=label)


def _axes(size: tuple[float, float] = (4.6, 2.8)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set_xlabel("steps")
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    axes.set_xlim(left=0)
    assert isinstance(axes.figure, Figure)
    return svg(axes.figure)
