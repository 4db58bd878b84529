"""What `dqn sweep` says before it starts, and what its dry run prints."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_cli.config.resolving import cautions
from dqn_cli.core import hardware
from dqn_cli.core.messages import columns, say, table
from dqn_cli.experiments.planning.folders import EARLIER_BUDGETS
from dqn_cli.experiments.planning.suites import Suite

if TYPE_CHECKING:
    from dqn_cli.experiments.planning.planner import PlannedRun
    from dqn_cli.experiments.planning.screen_file import Screen
    from dqn_cli.experiments.running.dry_run import Costs


def introduce(runs: Sequence["PlannedRun"], out: Path, suite: Suite | None, screen: "Screen | None") -> None:
    done, to_do = ([run for run in runs if run.is_done == is_done] for is_done in (True, False))
    for warning in dict.fromkeys(each for run in done for each in run.job.edits_since_training()):
        say(warning)
    if suite:
        say(f"The suite {suite.name} is {suite.description}.")
        if departures := suite.departures(run.job.config for run in runs):
            say(f"Warning: these runs depart from the suite's protocol, in {', '.join(departures)}.")
    if screen:
        say(
            f"Each environment and seed gets {len(screen.blocks[0].rows)} of the {2 ** len(screen.switches):,} "
            "combinations. A run's name has a letter for each switch: A for its first value, and B for its second."
        )
    if done:
        say(f"{len(done)} of {len(runs)} runs are finished already, and are skipped.")
    if again := sum(run.starts_again for run in runs):
        say(f"{again} run(s) began with another budget, and start again. The old ones go to {out / EARLIER_BUDGETS}.")
    for caution in dict.fromkeys(caution for run in to_do for caution in cautions(run.job.config)):
        say(f"Warning: {caution}")


def describe_runs(runs: Sequence["PlannedRun"], screen: "Screen | None", costs: "Costs | None", on_ray: bool) -> str:
    """`costs` are of the runs that are not done, if there are any."""
    from dqn_cli.cli.train_text import duration

    rows = [["Run", "State", "Budget", "Time", "Memory"]]
    for run in runs:
        needs = (
            [duration(costs.seconds_of[run.task]), _size(run.task.memory_bytes)]
            if costs and not run.is_done
            else ["", ""]
        )
        rows.append([run.task.name, _state(run), run.job.config.time or f"{run.job.config.steps:,}", *needs])
    parts = [columns(rows, left_aligned=2)]
    if screen:
        key = ([str(number), each.key, *each.values] for number, each in enumerate(screen.switches, 1))
        parts.append(columns([["Letter", "Switch", "A", "B"], *key], left_aligned=4))
    if costs:
        is_timed = all(run.is_done or run.seconds_allowed for run in runs)
        room = "in the cluster" if on_ray else f"needed, {_size(hardware.available_memory_bytes())} available"
        totals = {
            "Runs": f"{len(costs.seconds_of):,} to do, {costs.at_once} at a time" + " if the cluster has room" * on_ray,
            "Time": f"about {duration(costs.seconds)}" + ", plus each run's start and evaluations" * (not is_timed),
            "Memory": f"{_size(costs.memory_bytes)} {room}",
            "Disk": str(costs.disk),
        }
        parts.append(table(totals))
    return "\n\n".join(parts)


def _state(run: "PlannedRun") -> str:
    if run.is_done:
        return "finished"
    return "starts again" if run.starts_again else f"resumes at {run.first_step:,}" if run.first_step else "new"


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
