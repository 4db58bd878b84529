"""A run's score in words."""

from dqn_cli.diagnosis.history import History
from dqn_cli.evaluation.statistics import interval_around
from dqn_cli.runs.levels import Levels


def describe_score(run: History) -> str:
    if not run.evaluations:
        return "There is no score, as eval.every is 0." if not run.config.eval.every else "There is no score yet."
    step, score = list(run.evaluations.items())[-1]
    low, high = interval_around(score.mean, score.std, score.episodes)
    basis = f"95% interval {low:,.4g} to {high:,.4g}, over {score.episodes:,} episodes"
    name = "Final score" if run.is_over and step == run.record.step else f"Score at step {step:,}"
    return f"{name}: {score.mean:,.4g} ({basis if score.episodes > 1 else 'one episode'})."


def describe_levels(levels: Levels) -> str:
    parts = [f"Random play scores {levels.random.mean:,.4g}"] if levels.random else []
    parts += [f"a human {levels.human:,.4g}"] if levels.human is not None else []
    parts += [f"{levels.solved:,.4g} counts as solved"] if levels.solved is not None else []
    return f"{', and '.join(parts)}." if parts else ""
