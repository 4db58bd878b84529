"""The words that `dqn train` closes with."""

from collections.abc import Sequence

from dqn_cli.cli.shared import program, quoted
from dqn_cli.config.code import all_code, playing_code
from dqn_cli.diagnosis.findings import Finding
from dqn_cli.diagnosis.history import History
from dqn_cli.diagnosis.verdict import describe_levels, describe_score
from dqn_cli.training.job import Job, TrainResult


def closing_words(job: Job, result: TrainResult, ranks: int) -> str:
    outcome = result.status.replace("_target", " the target").capitalize()
    summary = (
        f"\n{outcome} after {result.steps:,} steps and {result.updates:,} updates, in {duration(result.seconds)} "
        f"({result.steps_per_second:,.0f} steps/s)."
    )
    code = all_code(job.config) if result.status == "interrupted" else playing_code(job.config)
    run = quoted(job.directory.path) + (" --trust-code" if code else "")
    if result.status == "interrupted" and ranks > 1:
        return (
            f"{summary} The run is saved. To continue, give torchrun {ranks} ranks:\n  -m dqn_cli train --resume {run}"
        )
    if result.status == "interrupted":
        return f"{summary} The run is saved. To continue:\n  {program('dqn')} train --resume {run}"
    if record := job.directory.read_record():
        summary += "\n" + verdict(History(job.directory, job.config, record), result.findings)
    if not job.config.env.exists:
        return (
            f"{summary}\n\nNext:\n"
            f"  {program('dqn')} report {run}\n"
            f"  {program('dqn')} export --checkpoint {run} --onnx policy.onnx"
        )
    return (
        f"{summary}\n\nNext:\n"
        f"  {program('dqn')} report {run}\n"
        f"  {program('dqn')} eval --checkpoint {run}\n"
        f"  {program('dqn')} play --checkpoint {run} --render\n"
        f"  {program('tensorboard')} --logdir {quoted(job.directory.tensorboard)}"
    )


def verdict(run: History, findings: Sequence[Finding]) -> str:
    lines = [f"{describe_score(run)} {describe_levels(run.levels)}".rstrip()]
    lines += ["\nFindings:", *(f"  - {finding.message}" for finding in findings)] if findings else []
    return "\n".join(lines)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"
