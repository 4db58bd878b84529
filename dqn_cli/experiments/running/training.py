"""Training one task, in the process that an executor has given it."""

import os
import sys
import time
import traceback

from dqn_cli.config.loading import read_sources
from dqn_cli.core import hardware
from dqn_cli.core.errors import DqnError, LockedError
from dqn_cli.core.messages import say
from dqn_cli.core.signals import stop_signals
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.job import define_job

# A run's last holder may be on a node that has only just died, whose lock NFS keeps for a lease of 90 s or so.
SECONDS_TO_WAIT_FOR_LOCK = 300
# A run that kills its worker every time, by exhausting the memory say, has to end.
MAX_RETRIES = 20


def train_task(task: Task, has_gpu: bool) -> str | None:
    """Starts or continues the run, and returns why it failed, if it did. It takes over the whole process."""
    with task.log_file.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    if not has_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    hardware.limit_cores(task.cores)
    try:
        _train_once_unlocked(task)
    except DqnError as error:
        say(f"Error: {error}")
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def _train_once_unlocked(task: Task) -> None:
    # Torch must not be imported before it is told which GPUs it may see.
    from dqn_cli.training.run import train

    deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_LOCK
    while True:
        try:
            with stop_signals(owns_process=False) as stop:
                job = define_job(read_sources(task.config_file), RunDirectory(task.run_dir, "--out"))
                if job.prepare() is None:
                    train(job, stop)
            return
        except LockedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
