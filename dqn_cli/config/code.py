"""The places where a config names Python code."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqn_cli.config.schema import Config
from dqn_cli.core import kept_code
from dqn_cli.core.errors import InputError
from dqn_cli.core.user_code import file_hash, file_of, own_files, source_of

# Importing these runs nothing that dqn does not run anyway.
_OWN_IMPORTS = ("ale_py", "gymnasium")


def env_code(config: Config) -> list[str]:
    """The references that making the environment would import."""
    source, _, name = config.env.id.rpartition(":")
    # Without a version it may be no id, but any function of the package.
    is_own = not source or (source in _OWN_IMPORTS and "-v" in name)
    env = [] if is_own else [config.env.id]
    # Of Gymnasium's own wrappers, this one writes files where its arguments say.
    return env + [wrapper.id for wrapper in config.env.wrappers if source_of(wrapper.id) or "RecordVideo" in wrapper.id]


def network_code(config: Config) -> list[str]:
    return [config.network.torso] if config.network.has_custom_torso else []


def all_code(config: Config) -> list[str]:
    return env_code(config) + network_code(config)


def code_hashes(references: list[str]) -> dict[str, str]:
    """The SHA-256 of the user's files, as they were read for this run."""
    return {name: file_hash(path) for name, path in _files(references).items()}


def changed_files(stored_hashes: dict[str, str], references: list[str]) -> list[Path]:
    """The files that are not as they were in training, wherever they lay then."""
    if not stored_hashes:
        return []
    kept_code.refresh()
    # The first release stored hashes only for the files that a config names.
    known = [path for name, path in _files(references).items() if name in references or name in stored_hashes]
    return sorted({path for path in known if file_hash(path) not in stored_hashes.values()})


def _files(references: list[str]) -> dict[str, Path]:
    return {name: path for reference in references for name, path in own_files(reference).items()}


def require_trust(references: list[str], source: Path, trust_code: bool) -> None:
    """Stored files are data: code that one of them names is imported only if the user allows it."""
    if references and not (trust_code or os.environ.get("DQN_TRUST_CODE") == "1"):
        names = " and ".join(sorted({repr(source_of(reference) or reference) for reference in references}))
        raise InputError(
            f"{source} asks to import the Python code {names}, which runs it. "
            "If you trust it, pass --trust-code (trust_code=True in Python) or set DQN_TRUST_CODE=1."
        )


def anchor_files(values: dict[str, Any], folder: Path) -> None:
    """Makes the paths in unvalidated settings absolute, taking them as relative to this folder."""

    def anchored(reference: str) -> str:
        if not file_of(reference):
            return reference
        source, _, name = reference.rpartition(":")
        return f"{os.path.normpath(folder.absolute() / os.path.expanduser(source))}:{name}"  # noqa: PTH111

    rewrite_references(values, anchored)


def rewrite_references(values: dict[str, Any], rewrite: Callable[[str], str]) -> None:
    def visit(holder: Any, key: str | int) -> None:
        if isinstance(holder[key], str):
            holder[key] = rewrite(holder[key])
        elif isinstance(holder[key], dict) and isinstance(holder[key].get("id"), str):
            visit(holder[key], "id")

    env, network = values.get("env"), values.get("network")
    if env:
        visit(values, "env")
    if isinstance(env, dict) and isinstance(wrappers := env.get("wrappers"), list):
        for index in range(len(wrappers)):
            visit(wrappers, index)
    if isinstance(network, dict) and "torso" in network:
        visit(network, "torso")
