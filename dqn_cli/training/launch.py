"""From a job to its result: what `dqn train` and `dqn_cli.train` both do. Torch is imported only to train."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from dqn_cli.config.loading import Sources
from dqn_cli.config.resolving import cautions
from dqn_cli.core.messages import say, table
from dqn_cli.core.signals import StopRequest
from dqn_cli.distributed.ranks import ALONE, Team
from dqn_cli.training.callbacks import Callback
from dqn_cli.training.job import Job, TrainResult


def prepare(job: Job, sources: Sources) -> TrainResult | None:
    """Says what the user should know first. Returns the result if the run is complete already."""
    if result := job.result_if_done():
        more = "--steps" if result.steps >= job.config.steps else "or clear eval.stop_at"
        say(f"There is nothing left to do in {result.run_dir}. To train on, raise {more}.")
        return result
    if sources.had_noisy_layers() and not job.config.network.noisy and job.config.uses_epsilon:
        say("Noisy layers are turned off, so epsilon-greedy is back on.")
    for caution in cautions(job.config):
        say(f"Warning: {caution}")
    job.directory.check_usable()
    return None


def launch(
    job: Job,
    stop: StopRequest,
    callbacks: Sequence[Callback] = (),
    on_failure: Callable[[TrainResult], object] = lambda _: None,
    team: Team = ALONE,
) -> TrainResult:
    with ExitStack() as stack:
        # A run is locked before its checkpoints are read. A new folder is made only once the plan has passed.
        if job.continues:
            stack.enter_context(job.directory.locked())

        from dqn_cli.backends.compute import torch_threads
        from dqn_cli.training.describing import describe_plan
        from dqn_cli.training.plan import make_plan
        from dqn_cli.training.run import Run

        plan = make_plan(job, team)
        if not job.continues:
            stack.enter_context(job.directory.locked())
        job.check_unchanged()
        say(table(describe_plan(plan)) + "\n")
        stack.enter_context(torch_threads(plan.compute.threads))
        run = Run(plan, stop, callbacks)
        try:
            run.execute()
        except Exception:
            if run.result().status == "failed":
                on_failure(run.result())
            raise
        return run.result()
