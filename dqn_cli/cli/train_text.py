"""The words that `dqn train` opens and closes with."""

from typing import TYPE_CHECKING

from dqn_cli.cli.shared import describe_protocol, program, quoted
from dqn_cli.envs.factory import protocol
from dqn_cli.envs.ids import package_to_import
from dqn_cli.training.job import Job, TrainResult

if TYPE_CHECKING:
    from dqn_cli.training.plan import Plan


def describe_plan(plan: "Plan") -> dict[str, str]:
    config, compute = plan.job.config, plan.compute
    options = [key.replace("_", " ") for key, value in config.network if value is True]
    network = [f"{config.network.torso} torso", f"hidden {list(config.network.hidden)}", *options]
    target = "" if config.eval.stop_at is None else f", or until an evaluation reaches {config.eval.stop_at:g}"
    continued = f", from its checkpoint of step {plan.checkpoint.step:,}" if plan.checkpoint else ""
    return {
        "Environment": f"{config.env.id} × {config.env.num_envs}: {plan.spec.describe()}",
        "Protocol": describe_protocol(protocol(config.env)),
        "Network": f"{', '.join(network)}: {plan.parameters:,} parameters",
        **({"Weights from": str(plan.init_from)} if plan.initial_weights else {}),
        "Device": f"{compute.device} ({compute.device_name()}), {compute.precision}, {compute.threads} thread(s)",
        "Memory": str(plan.memory),
        "Disk": str(plan.disk),
        "Budget": f"{config.steps:,} steps with seed {config.seed}{target if config.eval.every else ''}",
        "Run directory": f"{plan.job.directory.path}{continued}",
    }


def closing_words(job: Job, result: TrainResult) -> str:
    outcome = result.status.replace("_target", " the target").capitalize()
    summary = (
        f"\n{outcome} after {result.steps:,} steps and {result.updates:,} updates, in {duration(result.seconds)} "
        f"({result.steps_per_second:,.0f} steps/s)."
    )
    run = quoted(job.directory.path) + (" --trust-code" if package_to_import(job.config.env.id) else "")
    if result.status == "interrupted":
        return f"{summary} The run is saved. To continue:\n  {program('dqn')} train --resume {run}"
    return (
        f"{summary} Next:\n"
        f"  {program('dqn')} eval --checkpoint {run}\n"
        f"  {program('dqn')} play --checkpoint {run} --render\n"
        f"  {program('tensorboard')} --logdir {quoted(job.directory.tensorboard)}"
    )


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"
