"""The hashes of the code that a run was trained with, and what has changed since."""

import hashlib
import sys
from pathlib import Path

from dqn_cli.config.references import source_of
from dqn_cli.core.messages import say
from dqn_cli.user_code import in_memory, snapshot
from dqn_cli.user_code.importing import own_files

_UNTIL = " until step "


def code_hashes(references: list[str]) -> dict[str, str]:
    """The SHA-256 of the user's files, as they were read for this run."""
    of_objects = {name: digest for name in references if (digest := in_memory.source_hash(name))}
    elsewhere = {name: digest for name in references if (digest := _hash_from_elsewhere(name))}
    return {name: _file_hash(path) for name, path in _files(references).items()} | of_objects | elsewhere


def with_earlier_code(hashes: dict[str, str], stored_hashes: dict[str, str], step: int) -> dict[str, str]:
    """A run that goes on after an edit is of both versions, and must not pass for a run of the new one alone."""
    earlier = {name: digest for name, digest in stored_hashes.items() if digest not in hashes.values()}
    return hashes | {name if _UNTIL in name else f"{name}{_UNTIL}{step}": digest for name, digest in earlier.items()}


def changed_files(stored_hashes: dict[str, str], references: list[str]) -> list[Path]:
    """The files that are not as they were in training, wherever they lay then."""
    if not stored_hashes:
        return []
    snapshot.refresh()
    # The first release stored hashes only for the files that a config names.
    known = [path for name, path in _files(references).items() if name in references or name in stored_hashes]
    return sorted({path for path in known if _file_hash(path) not in stored_hashes.values()})


def warn_of_changes(stored_hashes: dict[str, str], references: list[str]) -> None:
    hashes = {name: in_memory.source_hash(name) for name in in_memory.among(references)}
    redefined = [name for name, digest in hashes.items() if digest and stored_hashes.get(name, digest) != digest]
    for file in (*changed_files(stored_hashes, references), *redefined):
        say(f"Warning: {file} is not the code that this policy was trained with: its hash differs.")


def _files(references: list[str]) -> dict[str, Path]:
    return {name: path for reference in references for name, path in own_files(reference).items()}


def _file_hash(path: Path) -> str:
    return hashlib.sha256(snapshot.read(path)).hexdigest()


def _hash_from_elsewhere(reference: str) -> str | None:
    """Of a module that was imported from neither the working folder nor an installed package, as from `src/`."""
    file = getattr(sys.modules.get(source_of(reference)), "__file__", None)
    if not file or {"site-packages", "dist-packages"} & set(Path(file).parts) or own_files(reference):
        return None
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if Path(file).is_file() else None
