"""A run's score in words."""

from collections.abc import Iterator

from dqn_cli.core.messages import figure
from dqn_cli.evaluation.intervals import score_interval
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import Verdict


def describe_score(run: StoredRun) -> str:
    if not run.has_env:
        return " ".join(_offline_sentences(run)) or "There is no verdict yet."
    if not (result := run.result):
        return "There is no score, as eval.every is 0." if not run.config.eval.every else "There is no score yet."
    score = _with_interval(result.score, run) + " against random play" * run.is_game
    if not run.record.result:
        name = "Final score" if run.is_over and result.step == run.record.step else f"Score at step {result.step:,}"
        return f"{name}: {score}."
    final = f"Final score: {score}. The result, in best.safetensors, is the"
    if result.step == run.record.step:
        return f"{final} last policy, of step {result.step:,}."
    last = run.evaluations.get(run.record.step)
    ranked = f" dqn compare uses the last policy, which scored {figure(last.mean)}." if last else ""
    return f"{final} policy of step {result.step:,}, which beat the last on fresh episodes.{ranked}"


def describe_ending(run: StoredRun) -> str:
    """What a finished run is ranked by, in a few words."""
    score, verdict = run.closing_score, run.record.verdict
    if score is None:
        return f"no score{f' ({verdict.reason})' if verdict and verdict.reason else ''}"
    if verdict:
        capped = "" if verdict.covered else ", as the log does not cover it"
        return f"the verdict {verdict.verdict}, and a score of {score:+,.6g} {verdict.unit}{capped}"
    return f"a score of {score:,.6g}"


def describe_verdict(verdict: Verdict) -> Iterator[str]:
    yield f"Verdict on the held-out part of the log: {verdict.verdict}."
    if verdict.estimate is None or not verdict.covered:
        yield f"The log earned {figure(verdict.logged)} {verdict.unit}."
    else:
        ends = f" (95% interval {' to '.join(map(figure, verdict.ci95))})" if verdict.ci95 else ""
        cut = f" of at most {verdict.max_episode_steps:,} steps" if verdict.max_episode_steps else ""
        yield (
            f"The policy would earn about {figure(verdict.estimate)} {verdict.unit}{cut}, where the log earned "
            f"{figure(verdict.logged)}: a gain of {figure(verdict.estimate - verdict.logged)}{ends}."
        )
    if verdict.reason:
        yield verdict.reason


def _offline_sentences(run: StoredRun) -> Iterator[str]:
    if verdict := run.record.verdict:
        yield from describe_verdict(verdict)
    elif run.is_over:
        yield "The run has no verdict. To get one from a log, use dqn eval --data."
    if held_out := run.held_out:
        yield (
            f"On held-out steps, the mean TD error is {figure(held_out['td_error'])}, and the policy takes the logged "
            f"action in {held_out['agreement']:.0%}."
        )


def _with_interval(score: Score, run: StoredRun) -> str:
    interval = score_interval(score, run.levels.random)
    if interval.ends:
        basis = f"95% interval {' to '.join(map(figure, interval.ends))}, over {score.episodes:,} episodes"
    else:
        basis = f"{score.episodes:,} episode{'s' * (score.episodes > 1)}; no interval, as {interval.why_none}"
    return f"{figure(score.mean)} ({basis})"


def describe_levels(levels: Levels) -> str:
    parts = [f"Random play scores {figure(levels.random.mean)}"] if levels.random else []
    parts += [f"a human {figure(levels.human)}"] if levels.human is not None else []
    parts += [f"{figure(levels.solved)} counts as solved"] if levels.solved is not None else []
    return f"{', and '.join(parts)}." if parts else ""
