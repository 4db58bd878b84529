"""`dqn tune`."""

import json
import statistics
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.shared import ConfigName, EnvId, Jobs, Out, Overrides, RayAddress, TrustCode, program, quoted
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources
from dqn_cli.core.errors import missing_extra
from dqn_cli.core.messages import show, table
from dqn_cli.core.signals import stop_signals

if TYPE_CHECKING:
    from dqn_cli.runs.reader import StoredRun


def command(
    out: Out,
    space: Annotated[Path, typer.Option(metavar="FILE", help="A YAML file with each key's choices or range.")],
    trials: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="How many configs to try. Raise it to extend a search.")
    ],
    config_name: ConfigName = None,
    env: EnvId = None,
    time_budget: Annotated[
        str | None, typer.Option("--time", metavar="T", help="Each run's budget in time, such as 90s, 30m or 8h.")
    ] = None,
    overrides: Overrides = None,
    jobs: Jobs = None,
    ray: RayAddress = None,
    trust_code: TrustCode = False,
) -> None:
    """Search for a better config, and confirm it on fresh seeds. Running it again continues the search."""
    if not find_spec("optuna"):
        raise missing_extra("dqn tune", "tune")
    sources = read_sources(config_name, overrides or (), {"env": env, "time": time_budget})
    with stop_signals() as stop, results_only():
        from dqn_cli.experiments.tuning.search_space import SearchSpace

        search_space = SearchSpace(space)

        from dqn_cli.experiments.planning.planner import Planner
        from dqn_cli.experiments.running.scheduler import locked_folder, open_scheduler
        from dqn_cli.experiments.tuning.tuner import CONFIRMING_SEEDS, Tuner

        tuner = Tuner(Planner(sources, trust_code), search_space, out)
        largest = tuner.largest_run()
        with locked_folder(out):
            tuner.open_study()
            with open_scheduler(
                [largest], tuner.trials_left(trials) + 2 * CONFIRMING_SEEDS, out, jobs, ray, stop
            ) as scheduler:
                outcome = tuner.confirm(scheduler) if tuner.search(scheduler, trials) else None
    if outcome is None:
        show("The search is saved. Run the same command to continue.")
        raise typer.Exit(stop.exit_status or 1)
    rows = {key: json.dumps(value) for key, value in outcome.values.items()}
    rows["In the search"] = f"{outcome.search_score:,.6g}, which is optimistic: it is the best of many"
    best, given = outcome.runs["best"], outcome.runs["given"]
    show(table(rows | {"On fresh seeds": _scores(best), "The given config": _scores(given)}))
    if not best[0].has_env:
        show(
            "Scores are estimated gains over the held-out log. The fresh seeds use the same steps as the search, so "
            "judge the policy on newer data, with dqn eval --data."
        )
    if any(run.record.verdict and not run.record.verdict.covered for run in best):
        show("The fresh seeds do not confirm the best config: the log does not cover all their policies.")
    elif (rival := _mean(given)) is not None and (_mean(best) or 0.0) <= rival:
        show("The fresh seeds do not confirm the best config: the given config did as well or better.")
    show(f"Next:\n  {program('dqn')} train --config {quoted(out / 'best.yaml')}")


def _mean(runs: list["StoredRun"]) -> float | None:
    scores = [run.closing_score for run in runs if run.closing_score is not None]
    return statistics.fmean(scores) if scores else None


def _scores(runs: list["StoredRun"]) -> str:
    def written(run: "StoredRun") -> str:
        if run.closing_score is None:
            return "no score"
        return f"{run.closing_score:,.6g}" + (f" {run.record.verdict.verdict}" if run.record.verdict else "")

    each, mean = ", ".join(map(written, runs)), _mean(runs)
    return each or "failed" if mean is None else f"{mean:,.6g} (the mean of {each})"
