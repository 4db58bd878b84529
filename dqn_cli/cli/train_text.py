"""The words that `dqn train` closes with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec

from dqn_cli.cli.shared import program, quoted
from dqn_cli.cli.streams import results_only
from dqn_cli.diagnosis.findings import Finding
from dqn_cli.diagnosis.summary import describe_levels, describe_score
from dqn_cli.evaluation.watchable import may_have_display, require_pictures
from dqn_cli.runs.reader import StoredRun
from dqn_cli.training.job import Job, TrainResult
from dqn_cli.user_code import all_code, playing_code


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
        summary += "\n" + verdict(StoredRun(job.directory, record, job.config), result.findings)
    return f"{summary}\n\nNext:\n  " + "\n  ".join(_next_commands(job, run))


def _next_commands(job: Job, run: str) -> Iterator[str]:
    dqn = program("dqn")
    yield f"{dqn} report {run}"
    if not job.config.env.exists:
        yield f"{dqn} explain --checkpoint {run}"
        if find_spec("onnxscript"):
            yield f"{dqn} export --checkpoint {run} --onnx policy.onnx"
        return
    yield f"{dqn} eval --checkpoint {run}"
    if job.config.env.self_play:
        yield f"{dqn} play --checkpoint {run} --human"
    elif _can_be_watched(job):
        watching = "--render" if may_have_display() else "--video policy.mp4"
        yield f"{dqn} play --checkpoint {run} {watching}"
    yield f"{program('tensorboard')} --logdir {quoted(job.directory.tensorboard)}"


def _can_be_watched(job: Job) -> bool:
    # The run is over and saved, so a fault of its environment costs only a hint.
    with suppress(Exception), results_only():
        require_pictures(job.config.env.for_evaluation())
        return True
    return False


def verdict(run: StoredRun, findings: Sequence[Finding]) -> str:
    lines = [f"{describe_score(run)} {describe_levels(run.levels)}".rstrip()]
    lines += ["\nFindings:", *(f"  - {finding.message}" for finding in findings)] if findings else []
    return "\n".join(lines)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"
