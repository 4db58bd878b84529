"""`dqn check`."""

from typing import TYPE_CHECKING

import typer

from dqn_cli.cli.shared import ConfigName, EnvId, Overrides
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import table

if TYPE_CHECKING:
    from dqn_cli.envs.checking import Report


def command(config_name: ConfigName = None, env: EnvId = None, overrides: Overrides = None) -> None:
    """Play an environment at random for a few seconds, and report what would spoil training."""
    if not (config_name or env or overrides):
        raise InputError("Say what to check: --config FILE, or --env ./my_env.py:MyEnv.")
    sources = read_sources(config_name, overrides or (), {"env": env})

    from dqn_cli.envs.checking import check_env
    from dqn_cli.envs.factory import probe_spec

    with results_only():
        config = resolve(sources, probe_spec)
        report = check_env(config.env, evaluates=config.eval.every > 0)
    print(table({"Environment": f"{config.env.id}: {report.spaces}", **_measures(report)}), end="\n\n")
    for label, findings in (("Problem", report.problems), ("Warning", report.warnings)):
        for finding in findings:
            print(f"{label}: {finding}")
    if report.problems:
        raise typer.Exit(1)
    print("It can be trained on, with these warnings." if report.warnings else "It is fit to train on.")


def _measures(report: "Report") -> dict[str, str]:
    score = "no episode ended"
    if report.random_score is not None:
        length = sum(episode.length for episode in report.episodes) / len(report.episodes)
        score = f"{report.random_score:,.2f} over {len(report.episodes):,} episode(s) of {length:,.0f} steps on average"
    return {"Random policy's score": score, "Speed": f"{report.steps_per_second:,.0f} steps per second, for one copy"}
