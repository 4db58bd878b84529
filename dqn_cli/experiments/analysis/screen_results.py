"""What a screen's runs say of its switches, on a scale that its environments share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.statistics import human_normalized, is_scored_as_published
from dqn_cli.experiments.analysis.compared_runs import ComparedRun
from dqn_cli.experiments.analysis.effects import Effect, estimate_effects
from dqn_cli.experiments.planning.screen_file import SCREEN_FILE, Switch, read_screen
from dqn_cli.runs.finding import find_files

# Added to a human-normalised score before its logarithm, so that scores near random play are not all noise.
NEAR_RANDOM = 0.03


@dataclass(frozen=True)
class Scale:
    unit: str
    meaning: str
    is_share: bool


RAW = Scale("score", "Effects are in the environment's own score.", False)
OVER_LOG = Scale("estimated reward", "Effects are in the reward that is estimated from the held-out log.", False)
RELATIVE = Scale(
    "share of the score",
    f"Effects are relative gains in the human-normalised score plus {NEAR_RANDOM}, so that every game counts the same.",
    True,
)
OF_RANGE = Scale(
    "share of the range", "Effects are shares of the range from the worst run to the best, in each environment.", True
)


@dataclass(frozen=True)
class ScreenedRun:
    run: ComparedRun
    point: tuple[str, ...]
    row: str


@dataclass(frozen=True)
class ScreenResult:
    switches: tuple[Switch, ...]
    effects: list[Effect]
    scale: Scale
    planned: int
    finished: int
    failed: int
    """These count as the worst run of their environment: to leave them out would hide a switch that breaks runs."""


def screen_result(folders: Sequence[Path], runs: Sequence[ComparedRun]) -> tuple[ScreenResult | None, list[str]]:
    """With warnings. There is a result if all the runs are of screens in these folders that have the same switches."""
    files = (path for folder in folders for path in find_files(folder, SCREEN_FILE))
    outs = {path.parent.resolve(): path.parent for path in files}
    screens = {out: screen for out in outs.values() if (screen := read_screen(out))}
    places = {
        block.run_dir(out, row).resolve(): (block.point, row)
        for out, screen in screens.items()
        for block in screen.blocks
        for row in block.rows
    }
    kinds = {screen.switches for screen in screens.values()}
    if len(kinds) != 1 or any(run.directory.path.resolve() not in places for run in runs):
        return None, [f"{out} is a screen among other runs. For its effects, compare it alone." for out in screens]
    # Two screens of the same switches may have a run in common, which counts once.
    screened = (ScreenedRun(run, *places[run.directory.path.resolve()]) for run in runs)
    ended = [each for each in screened if each.run.closing_score is not None or each.run.record.status == "failed"]
    distinct = {(each.run.game, each.point, each.run.config.seed, each.row): each for each in reversed(ended)}
    return _result(kinds.pop(), list(distinct.values()), len(places)), []


def _result(switches: tuple[Switch, ...], ended: Sequence[ScreenedRun], planned: int) -> ScreenResult:
    by_point = defaultdict(list)
    for each in ended:
        by_point[each.run.game, each.point].append(each)
    points = [runs for runs in by_point.values() if any(each.run.closing_score is not None for each in runs)]
    counted = [each for runs in points for each in runs]
    failed = sum(each.run.closing_score is None for each in ended)
    scale = _scale(points)
    if counted:
        levels = np.array([[letter == "B" for letter in each.row] for each in counted], int)
        scores = np.concatenate([_scaled(runs, scale) for runs in points])
        names = [f"{number} {each.run.config.seed}" for number, runs in enumerate(points) for each in runs]
        effects = estimate_effects(levels, scores, np.unique(names, return_inverse=True)[1])
    else:
        effects = [Effect(None, why_none="no run has finished")] * len(switches)
    effects = list(map(_from_logarithm, effects)) if scale is RELATIVE else effects
    return ScreenResult(switches, effects, scale, planned, len(ended) - failed, failed)


def _scale(points: Sequence[Sequence[ScreenedRun]]) -> Scale:
    runs = [each.run for point in points for each in point]
    # An environment's arguments and wrappers may change the scale of its scores.
    kinds = {(each.run.game, *(word for word in each.point if word.startswith("env."))) for each, *_ in points}
    if len(kinds) <= 1:
        return RAW if all(run.has_env for run in runs) else OVER_LOG
    is_rated = (is_scored_as_published(run.config.env) and human_normalized(run.game, 0) is not None for run in runs)
    return RELATIVE if all(is_rated) else OF_RANGE


def _scaled(runs: Sequence[ScreenedRun], scale: Scale) -> Array:
    worst = min(each.run.closing_score for each in runs if each.run.closing_score is not None)
    scores = np.array([worst if each.run.closing_score is None else each.run.closing_score for each in runs])
    if scale is RELATIVE:
        zero, one = (human_normalized(runs[0].run.game, score) or 0.0 for score in (0, 1))
        return np.asarray(np.log(np.maximum(zero + (one - zero) * scores, 0) + NEAR_RANDOM))
    return np.asarray((scores - worst) / (np.ptp(scores) or 1)) if scale is OF_RANGE else scores


def _from_logarithm(effect: Effect) -> Effect:
    def gain(logarithm: float) -> float:
        # With one degree of freedom an end can be too large for a float.
        return float(np.expm1(min(logarithm, 100)))

    return Effect(
        effect.value and gain(effect.value),
        effect.ci95 and (gain(effect.ci95[0]), gain(effect.ci95[1])),
        effect.detectable and gain(effect.detectable),
        effect.why_none,
    )
