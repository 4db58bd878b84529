"""The runs of this process that were interrupted, so that a notebook's cell goes on when it is run again."""

from pathlib import Path

from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.job import Job
from dqn_cli.user_code import all_code, code_hashes, reload_if_changed

_directories: dict[str, Path] = {}


def request_of(job: Job) -> str:
    """Equal for two new jobs only if they have the same settings, first weights and code."""
    reload_if_changed(code := all_code(job.config))
    return repr((job.config.model_dump(), job.init_from, code_hashes(code), Path.cwd()))


def remember(request: str, directory: RunDirectory) -> None:
    _directories[request] = directory.path


def interrupted_run(request: str) -> RunDirectory | None:
    if request not in _directories:
        return None
    directory = RunDirectory(_directories[request])
    record = directory.read_record()
    return directory if record and record.status == "interrupted" else None
