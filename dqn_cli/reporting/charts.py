"""The report's curves, as SVG."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn_cli.core.messages import printable
from dqn_cli.reporting.drawing import BLUE, COLOURS, GREY, ORANGE, chart_style, svg
from dqn_cli.runs.events import Curve
from dqn_cli.runs.reader import AGAINST_BEST, StoredRun

MAX_POINTS = 100
WIDE = (6.4, 3.2)
_DASHES = ("-", "--", ":")
MAX_RUNS = len(_DASHES) * len(COLOURS)
_TITLES = {
    AGAINST_BEST: "Score against its earlier best",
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
            yield "Score against random play" if run.is_game else "Score", _svg(axes)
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


def runs_chart(runs: Mapping[str, StoredRun]) -> bytes:
    """A colour for each run, and a panel for each environment or log. Training is faint behind the evaluations."""
    panels: dict[tuple[str, str], dict[str, StoredRun]] = {}
    for name, run in runs.items():
        panels.setdefault((run.record.env if run.has_env else run.log_name, _measure(run)), {})[name] = run
    with chart_style(), rc_context({"text.parse_math": False}):
        height = sum(max(WIDE[1], 0.25 * len(members)) for members in panels.values())
        figure = Figure(figsize=(WIDE[0] + 2, height), layout="constrained")
        for row, ((task, measure), members) in enumerate(panels.items(), 1):
            axes = _with_steps(figure.add_subplot(len(panels), 1, row))
            for run, (dashes, colour) in zip(members.values(), product(_DASHES, COLOURS), strict=False):
                _draw_run(axes, run, {"color": colour, "linestyle": dashes})
            lines = [line for line in axes.lines if line.get_alpha() is None]
            names = [printable(name if len(name) <= 36 else f"...{name[-33:]}") for name in members]
            axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            axes.set(title=printable(task), ylabel=measure, xlim=(0, None))
        return svg(figure)


def _draw_run(axes: Axes, run: StoredRun, style: dict[str, Any]) -> None:
    if not run.evaluations:
        _draw(axes, run.episodes or run.curves["train/loss"], **style)
        return
    if run.episodes:
        _draw(axes, run.episodes, alpha=0.3, **style)
    axes.plot(list(run.evaluations), [score.mean for score in run.scores], marker="o", markersize=4, **style)


def _measure(run: StoredRun) -> str:
    if not (run.episodes or run.evaluations):
        return "loss"
    return "score against random play" if run.is_game else "score"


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


def _draw(axes: Axes, curve: Curve, label: str | None = None, **style: Any) -> None:
    """As the means of equal spans of steps."""
    steps, values = np.array(curve, np.float64).T
    _, spans = np.unique(steps * MAX_POINTS // (steps.max() + 1), return_inverse=True)
    means = [np.bincount(spans, column) / np.bincount(spans) for column in (steps, values)]
    axes.plot(*means, marker="." if len(means[0]) < 3 else None, label=label, **{"color": BLUE, **style})


def _axes(size: tuple[float, float] = (4.6, 2.8)) -> Axes:
    return _with_steps(Figure(figsize=size, layout="constrained").subplots())


def _with_steps(axes: Axes) -> Axes:
    axes.set_xlabel("steps")
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    axes.set_xlim(left=0)
    assert isinstance(axes.figure, Figure)
    return svg(axes.figure)
