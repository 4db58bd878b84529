"""The places where a config names Python code."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqn_cli.config.schema import Config
from dqn_cli.core import held_code, kept_code
from dqn_cli.core.errors import InputError
from dqn_cli.core.user_code import file_hash, file_of, hash_from_elsewhere, own_files, source_of

# Importing these runs nothing that dqn does not run anyway.
_OWN_IMPORTS = ("ale_py", "gymnasium")
PLUGIN_PATHS = (
    ("network", "head"),
    ("learner", "extra_losses"),
    ("exploration", "rule"),
    ("replay", "sampler"),
    ("callbacks",),
)
_CODE_PATHS = (("env",), ("env", "wrappers"), ("network", "torso"), *PLUGIN_PATHS)
_UNTIL = " until step "


def env_code(config: Config) -> list[str]:
    """The references that making the environment would import."""
    source, _, name = config.env.id.rpartition(":")
    # Without a version it may be no id, but any function of the package.
    is_own = not source or (source in _OWN_IMPORTS and "-v" in name)
    env = [] if is_own else [config.env.id]
    # Of Gymnasium's own wrappers, this one writes files where its arguments say.
    return env + [wrapper.id for wrapper in config.env.wrappers if source_of(wrapper.id) or "RecordVideo" in wrapper.id]


def network_code(config: Config) -> list[str]:
    """All that a policy needs in order to act."""
    network = config.network
    return [network.torso] * network.has_custom_torso + ([network.custom_head.id] if network.custom_head else [])


def playing_code(config: Config) -> list[str]:
    return env_code(config) + network_code(config)


def all_code(config: Config) -> list[str]:
    return list(dict.fromkeys(playing_code(config) + [plugin.id for _, plugin in config.plugins()]))


def code_hashes(references: list[str]) -> dict[str, str]:
    """The SHA-256 of the user's files, as they were read for this run."""
    in_memory = {name: digest for name in references if (digest := held_code.source_hash(name))}
    elsewhere = {name: digest for name in references if (digest := hash_from_elsewhere(name))}
    return {name: file_hash(path) for name, path in _files(references).items()} | in_memory | elsewhere


def with_earlier_code(hashes: dict[str, str], stored_hashes: dict[str, str], step: int) -> dict[str, str]:
    """A run that goes on after an edit is of both versions, and must not pass for a run of the new one alone."""
    earlier = {name: digest for name, digest in stored_hashes.items() if digest not in hashes.values()}
    return hashes | {name if _UNTIL in name else f"{name}{_UNTIL}{step}": digest for name, digest in earlier.items()}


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
    references = [reference for reference in references if not held_code.is_held(reference)]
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
    if isinstance(data := values.get("data"), dict) and isinstance(name := data.get("path"), str) and name:
        path = os.path.normpath(folder.absolute() / os.path.expanduser(name))  # noqa: PTH111
        # Anything else may be the id of a Minari dataset.
        if name.startswith((".", "~")) or name.lower().endswith((".npz", ".h5", ".hdf5")) or os.path.exists(path):  # noqa: PTH110
            data["path"] = path


def rewrite_references(values: dict[str, Any], rewrite: Callable[[str], str]) -> None:
    for holder, key in code_places(values):
        if isinstance(holder[key], str):
            holder[key] = rewrite(holder[key])


def code_places(values: dict[str, Any]) -> Iterator[tuple[Any, str | int]]:
    """Where unvalidated settings may name code: each dict or list, and the key or index in it."""

    def within(holder: Any, key: Any) -> Iterator[tuple[Any, str | int]]:
        value = holder[key]
        if isinstance(value, list) or is_by_position(value):
            for inner in range(len(value)) if isinstance(value, list) else value:
                yield from within(value, inner)
        elif not isinstance(value, dict):
            yield holder, key
        elif "id" in value:
            yield value, "id"

    for *section, key in _CODE_PATHS:
        holder = values.get(section[0]) if section else values
        if isinstance(holder, dict) and key in holder:
            yield from within(holder, key)


def is_by_position(value: Any) -> bool:
    """Whether it changes some items of a list, as `learner.extra_losses.0.kwargs.weight=2` does."""
    return isinstance(value, dict) and bool(value) and all(str(key).isdecimal() for key in value)
