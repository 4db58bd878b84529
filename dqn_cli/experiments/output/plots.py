"""Learning curves and performance profiles, for `dqn compare --plot`."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import printable
from dqn_cli.core.outputs import Output
from dqn_cli.core.redaction import redact
from dqn_cli.experiments.analysis import statistics
from dqn_cli.experiments.analysis.compared_runs import ComparedRun, by_game
from dqn_cli.experiments.analysis.comparison import HUMAN, Comparison
from dqn_cli.experiments.analysis.curves import SCORES, Curves, on_one_grid, read_curves
from dqn_cli.experiments.analysis.screen_results import ScreenResult
from dqn_cli.experiments.output.kinds import PLOT_MARK
from dqn_cli.experiments.output.screen_tables import verdict

BAND_RESAMPLES = 2_000
PROFILE_POINTS = 201
# Okabe and Ito's colours, which stay apart for colour-blind readers. The dashes keep them apart in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
BAND: Any = {"alpha": 0.15, "linewidth": 0}
# Text stays text, fonts are embedded as publishers ask, and a `$` in a name is no formula.
STYLE: Any = {
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 10,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def draw(comparison: Comparison, output: Output, curve: str, against_time: bool) -> None:
    """`curve` is `effects`, `profile`, one of `SCORES`, or the name of a logged scalar."""
    with rc_context(STYLE), warnings.catch_warnings():
        # Matplotlib draws a box for a character that its font lacks, and would also print a line of source for each.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if curve == "effects":
            figure = _effects(comparison.screen)
        elif curve == "profile":
            figure = _profile(comparison)
        else:
            figure = _learning_curves(comparison, read_curves(comparison.groups, curve, against_time), against_time)
        with output.writing() as scratch:
            figure.savefig(
                scratch, format=scratch.suffix[1:].lower(), bbox_inches="tight", metadata={"Creator": PLOT_MARK}
            )


def _learning_curves(comparison: Comparison, curves: Curves, against_time: bool) -> Figure:
    drawn = {name: chosen for name, runs in comparison.groups.items() if (chosen := _runs_to_draw(runs, curves))}
    games = list(by_game(run for runs in drawn.values() for run in runs))
    # A min-max scale is made of closing scores, and means nothing for the earlier ones.
    has_overall = comparison.normalization is HUMAN and curves.name in SCORES
    figure, panels = _figure(has_overall + len(games), comparison, drawn)
    for axes, game in zip(panels, [None] * has_overall + games, strict=True):
        axes.set_title(_wrapped(comparison.environments[game], 32) if game else "All games, human-normalised")
        for name, runs in drawn.items():
            if members := [run for run in runs if game in (None, run.game)]:
                grid, values = on_one_grid([curves.points[run.directory] for run in members], curves.is_noisy)
                of_run = {run.directory: each for run, each in zip(members, values, strict=True)}
                stacks = {
                    key: np.stack([of_run[run.directory] for run in each], axis=-1)
                    for key, each in by_game(members).items()
                }
                arrays = [stack if game else comparison.normalized(key, stack) for key, stack in stacks.items()]
                _draw_curve(axes, grid, arrays, _style(comparison, name))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator("auto" if len(panels) == 1 else 4, steps=[1, 2, 2.5, 5, 10]))
        if not against_time:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    quantity = f"{curves.name} score".capitalize() if curves.name in SCORES else _wrapped(curves.name, 32)
    kinds = {isinstance(each, LineCollection) for axes in panels for each in axes.collections}
    beside = " or ".join("each run" if is_runs else "95% interval" for is_runs in sorted(kinds))
    _label(panels, "Minutes" if against_time else "Agent steps", quantity + f"\n(IQM and {beside})" * bool(beside))
    return figure


def _runs_to_draw(runs: Sequence[ComparedRun], curves: Curves) -> list[ComparedRun]:
    """A run that has only just begun would cut the whole group's curve short, so finished ones are preferred."""
    games = by_game(run for run in runs if run.directory in curves.points).values()
    return [run for each in games for run in [run for run in each if run.closing_score is not None] or each]


def _profile(comparison: Comparison) -> Figure:
    scores = {name: games for name in comparison.groups if (games := comparison.normalized_scores(name))}
    if not scores:
        raise InputError("No run has finished with an evaluation, so there is no profile. Draw another --curve.")
    drawn = {name: [run for run in comparison.groups[name] if run.closing_score is not None] for name in scores}
    figure, (axes,) = _figure(1, comparison, drawn)
    every_score = np.concatenate([each for games in scores.values() for each in games])
    margin = 0.02 * (np.ptp(every_score) or abs(every_score[0]) or 1)
    # The profile steps down at each score. With very many runs, an even share of the scores is enough.
    corners = np.quantile(every_score, np.linspace(0, 1, PROFILE_POINTS), method="nearest")
    thresholds = np.unique([corners[0] - margin, *corners, corners[-1] + margin])
    for name, games in scores.items():
        style, share = _style(comparison, name), statistics.mean([each > thresholds[:, None] for each in games])
        axes.plot(thresholds, share, drawstyle="steps-post", **style)
        low, high = statistics.share_interval_95(share, list(map(len, games)))
        axes.fill_between(thresholds, low, high, step="post", color=style["color"], **BAND)
    normalization = comparison.normalization
    if normalization is HUMAN and thresholds[-1] > 8:
        # A few games are far beyond the human score, and would squeeze the rest against the axis.
        axes.set_xscale("symlog", linthresh=1, base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    names = list(comparison.environments.values())
    axes.set_title(_wrapped(names[0], 60) if len(names) == 1 else f"{len(names)} environments")
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02))
    score = f"{normalization.name} score" if normalization else "Score"
    _label([axes], score, "Share of runs above the score\n(with 95% interval)")
    return figure


def _effects(screen: ScreenResult | None) -> Figure:
    """A forest plot, with the largest gain on top."""
    if screen is None:
        raise InputError("--curve effects is for the folder of one dqn sweep --screen. Draw another --curve.")
    pairs = sorted(zip(screen.switches, screen.effects, strict=True), key=lambda pair: pair[1].value or 0)
    figure = Figure(figsize=(7, 1.1 + 0.34 * len(pairs)), dpi=200, layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(0, color="black", linewidth=0.8)
    for row, (_, effect) in enumerate(pairs):
        colour = {"better": COLOURS[0], "worse": COLOURS[1]}.get(verdict(effect), "grey")
        if effect.ci95:
            axes.plot(effect.ci95, [row, row], color=colour)
        if effect.value is not None:
            axes.plot(effect.value, row, "o", color=colour, markerfacecolor=colour if effect.ci95 else "white")
    names = [_wrapped(f"{switch.key}: {' → '.join(redact(switch.values))}", 45) for switch, _ in pairs]
    axes.set_yticks(range(len(pairs)), names)
    if screen.scale.is_share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylim=(-0.6, len(pairs) - 0.4), xlabel=f"Effect ({screen.scale.unit}), with its 95% interval")
    axes.set_title(
        f"{screen.finished} of {screen.planned} runs" + f", and {screen.failed} failed" * bool(screen.failed)
    )
    axes.grid(axis="x", alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _figure(count: int, comparison: Comparison, drawn: dict[str, list[ComparedRun]]) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = (5.5, 3.3) if count == 1 else (0.4 + 2.7 * columns, 0.3 + 2.1 * rows)
    labels = [_wrapped(f"{name} ({len(runs)} run{'s' * (len(runs) > 1)})", 70) for name, runs in drawn.items()]
    legend_columns = max(int(14 * width / (8 + max(map(len, labels)))), 1)
    legend_height = 0.18 * math.ceil(sum(label.count("\n") + 1 for label in labels) / legend_columns)
    figure = Figure(figsize=(width, height + legend_height), dpi=200 if count <= 16 else 100, layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25, linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], **_style(comparison, name)) for name in drawn]
    # Matplotlib would leave out a label that begins with `_`, so the texts are filled in afterwards.
    legend = figure.legend(handles, ["name"] * len(drawn), loc="outside lower center", ncols=legend_columns)
    legend.set_frame_on(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return figure, panels


def _style(comparison: Comparison, group: str) -> dict[str, Any]:
    """The same in every panel and every plot."""
    index = list(comparison.groups).index(group)
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def _draw_curve(axes: Axes, grid: Array, games: list[Array], style: dict[str, Any]) -> None:
    """With too few runs for a band, one environment's are drawn faintly instead."""
    iqm = statistics.interquartile_mean
    axes.plot(grid, iqm(games), marker="" if len(grid) > 1 else "o", **style)
    if statistics.has_enough_runs(games):
        low, high = statistics.interval_95(games, iqm, BAND_RESAMPLES)
        axes.fill_between(grid, low, high, color=style["color"], **BAND)
    elif len(games) == 1 and games[0].shape[-1] > 1:
        runs = [np.stack([grid, values], axis=1) for values in games[0].T]
        axes.add_collection(LineCollection(runs, color=style["color"], alpha=0.3, linewidth=0.6))


def _label(panels: Sequence[Axes], x: str, y: str) -> None:
    """Only the panels at the left and at the bottom."""
    columns = panels[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in panels[::columns]:
        axes.set_ylabel(y)
    for axes in panels[-columns:]:
        axes.set_xlabel(x)


def _wrapped(name: str, width: int) -> str:
    return textwrap.fill(printable(name), width, max_lines=6, placeholder=" ...")
