"""Opening what `--checkpoint` names: a stored policy, or a function from observation to action."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dqn_cli import user_code
from dqn_cli.config.loading import Sources, resolve, stack
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.envs.factory import probe_spec
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.loading import OpenPolicy, open_policy

Checkpoint = str | os.PathLike[str] | Callable[..., Any] | None
Opened = OpenPolicy | OpenFunction


def is_function(checkpoint: Checkpoint) -> bool:
    """A .py file with no function's name counts too, so that it gets the right advice."""
    if checkpoint is None or callable(checkpoint):
        return checkpoint is not None
    name = os.fspath(checkpoint)
    return name.endswith(".py") or user_code.file_of(name) is not None


def load_function(checkpoint: Checkpoint) -> tuple[Callable[..., Any], str]:
    """The function and its name. The user has named its file, and so trusts it."""
    if callable(checkpoint):
        return checkpoint, getattr(checkpoint, "__name__", type(checkpoint).__name__)
    written = os.fspath(checkpoint or "")
    reference = os.path.expanduser(written)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if not (file := user_code.file_of(reference)):
        raise InputError(f"{written} is a Python file. Add the function's name, as in {written}:rule.")
    if not file.is_file():
        raise InputError(f"{file} does not exist. Give a function as ./file.py:name.")
    user_code.reload_if_changed([reference])
    module, name = user_code.import_source(reference), reference.rpartition(":")[2]
    if not callable(function := getattr(module, name, None)):
        own = (key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__)
        raise InputError(f"{file} has no function {name}. It defines: {', '.join(own) or 'nothing'}.")
    return function, f"{file.name}:{name}"


def open_player(
    checkpoint: Checkpoint,
    changes: Sequence[Layer] = (),
    device: str = "auto",
    trust_code: bool = False,
    with_workers: bool = False,
) -> Opened:
    """Ready to act in its environment, which for a function `changes` must name."""
    if checkpoint is None or not (callable(checkpoint) or is_function(checkpoint)):
        path = None if checkpoint is None else Path(checkpoint)
        return open_policy(path, changes, device, trust_code, with_workers=with_workers)
    function, name = load_function(checkpoint)
    if not stack(changes).env_id:
        raise InputError(f'{name} needs an environment to play. Give one with --env ID, or in Python env="ID".')
    config = resolve(Sources([], list(changes), None), probe_spec)
    return OpenFunction(function, name, config, probe_spec(config.env.for_evaluation()))
