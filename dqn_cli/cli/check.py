"""`dqn check`."""

from statistics import fmean
from typing import TYPE_CHECKING

import typer

from dqn_cli.cli.shared import ConfigName, EnvId, Overrides
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import figure, show, table
from dqn_cli.core.spec import EnvSpec

if TYPE_CHECKING:
    from dqn_cli.data.comparing import Comparison
    from dqn_cli.envs.checking import Report

MAX_ACTIONS_SHOWN = 20


def command(config_name: ConfigName = None, env: EnvId = None, overrides: Overrides = None) -> None:
    """Play an environment at random for a few seconds, or read a log, and report what would spoil training."""
    if not (config_name or env or overrides):
        raise InputError("Say what to check: --config FILE, or --env ./my_env.py:MyEnv.")
    sources = read_sources(config_name, overrides or (), {"env": env})

    from dqn_cli.data.comparing import compare_with_random
    from dqn_cli.data.tables.proposing import ColumnsNeededError
    from dqn_cli.envs.checking import check_env
    from dqn_cli.training.inputs import Prober

    try:
        with results_only():
            config = (prober := Prober()).resolve(sources)
            inputs = prober.inputs(config)
    except ColumnsNeededError as proposal:
        show(str(proposal))
        raise typer.Exit(1) from None
    spec, log = inputs.spec, inputs.log
    with results_only():
        report = check_env(config.env, evaluates=config.eval.every > 0) if config.env.exists else None
        is_sound = report is not None and not report.problems
        comparison = compare_with_random(log, config.env, report.episodes) if log and report and is_sound else None
    rows = {"Environment": f"{config.env.id}: {report.spaces}", **_measures(report)} if report else {}
    if log:
        rows |= {"Log": f"{config.data.name}: {spec.describe()}", **_summary(log, spec)}
    if comparison:
        rows |= _like_with_like(comparison)
    show(f"{table(rows)}\n")
    problems = report.problems if report else []
    warnings = [*(report.warnings if report else ()), *(log.warnings if log else ())]
    for label, findings in (("Problem", problems), ("Warning", warnings)):
        for finding in findings:
            show(f"{label}: {finding}")
    if problems:
        raise typer.Exit(1)
    show("It can be trained on, with these warnings." if warnings else "It is fit to train on.")


def _measures(report: "Report") -> dict[str, str]:
    score = "no episode ended"
    if report.random_score is not None:
        length = sum(episode.length for episode in report.episodes) / len(report.episodes)
        score = f"{report.random_score:,.2f} over {len(report.episodes):,} episode(s) of {length:,.0f} steps on average"
    copies = "one copy" if report.copies == 1 else f"{report.copies} copies"
    return {"Random policy's score": score, "Speed": f"{report.steps_per_second:,.0f} steps per second, for {copies}"}


def _like_with_like(comparison: "Comparison") -> dict[str, str]:
    """Where the episodes are of other lengths, these take the place of both sums."""
    per_step = f"{figure(comparison.logged_per_step)} logged, {figure(comparison.random_per_step)} at random"
    rows = {"Reward per step": per_step}
    if horizon := comparison.horizon:
        sums = {"Random policy's score": comparison.random_score, "Logged scores": comparison.logged_score}
        rows |= {label: f"mean {figure(score)} over up to {horizon:,} steps" for label, score in sums.items()}
        rows["Episode lengths"] = f"they differ in the log and the environment, so both are cut to {horizon:,} steps"
    return rows


def _summary(log: Log, spec: EnvSpec) -> dict[str, str]:
    from dqn_cli.data.rows import listed
    from dqn_cli.data.tables.ordering import describe_seconds

    features, sites = spec.parts[0].names, log.grouping.names
    rows = {"Features": listed(features)} if features else {}
    rows["Logged steps"] = f"{log.steps:,}" + (f", of {describe_seconds(log.step_seconds)}" if log.step_seconds else "")
    rows |= {"Sites or episodes": f"{len(sites):,}: {listed(sites[:3])}{', …' * (len(sites) > 3)}"} if sites else {}
    rows |= {"Gaps": f"{log.gaps:,}, where the sequence is cut"} if log.gaps else {}
    rows["Whole episodes"] = f"{len(log.scores):,}"
    if features and not log.ever_ends and not log.scores:
        rows |= {"Whole episodes": "none, as the process never ends", "Reward per step": figure(log.mean_reward)}
    if scores := log.scores:
        rows["Whole episodes"] += f", of {log.episode_lengths.mean():,.0f} steps on average"
        rows["Logged scores"] = f"mean {figure(fmean(scores))}, from {figure(min(scores))} to {figure(max(scores))}"
    if isinstance(spec.actions, DiscreteActions):
        counted = zip(spec.actions.names, log.action_counts, strict=True)
        taken = sorted(((name, count) for name, count in counted if count), key=lambda each: -each[1])
        shares = [f"{name}: {count:,} ({count / log.steps:.1%})" for name, count in taken[:MAX_ACTIONS_SHOWN]]
        shares += [f"{len(taken) - MAX_ACTIONS_SHOWN:,} rarer ones"] * (len(taken) > MAX_ACTIONS_SHOWN)
        shares += [f"{spec.actions.count - len(taken):,} never taken"] * (len(taken) < spec.actions.count)
        rows["Logged actions"] = "; ".join(shares)
    return rows | ({f"{'Columns' if features else 'Arrays'} not used": listed(log.unused)} if log.unused else {})
