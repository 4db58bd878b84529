"""The version of what is stored: policy files, checkpoints and run.json."""

from pathlib import Path

from dqn_cli.core.errors import InputError

FORMAT_VERSION = 1


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this dqn reads up to {FORMAT_VERSION}. Upgrade dqn."
        )
