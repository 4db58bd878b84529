"""Reading a run's config.yaml."""

from pathlib import Path

from dqn_cli.config.loading import read_resolved
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import InputError
from dqn_cli.runs import upgrade


def read_config(path: Path) -> Config:
    try:
        return upgrade.config(read_resolved(path))
    except InputError as error:
        fix = "Mend it, or move it away to use the checkpoint's copy, which has no secrets and no paths."
        raise InputError(f"{path} is damaged. {fix}\n{error}") from None
