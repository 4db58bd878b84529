"""A run's score in words."""

from dqn_cli.core.messages import figure
from dqn_cli.diagnosis.history import History
from dqn_cli.evaluation.intervals import score_interval
from dqn_cli.runs.levels import Levels, Score


def describe_score(run: History) -> str:
    if held_out := run.held_out:
        return (
            f"On held-out steps, the mean TD error is {figure(held_out['td_error'])}, and the policy takes the logged "
            f"action in {held_out['agreement']:.0%}. These are not a score: only an environment can give one."
        )
    if not run.config.env.exists:
        return "There is no score: only an environment can give one."
    if not run.evaluations:
        return "There is no score, as eval.every is 0." if not run.config.eval.every else "There is no score yet."
    step, score = list(run.evaluations.items())[-1]
    if not (result := run.record.result):
        name = "Final score" if run.is_over and step == run.record.step else f"Score at step {step:,}"
        return f"{name}: {_with_interval(score, run)}."
    final = f"Final score: {_with_interval(result.score, run)}. The result, in best.safetensors, is the"
    if result.step == step:
        return f"{final} last policy, of step {step:,}."
    return f"{final} policy of step {result.step:,}, which beat the last on fresh episodes."


def _with_interval(score: Score, run: History) -> str:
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
