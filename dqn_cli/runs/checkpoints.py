"""Checkpoint folders. One appears only when it is whole and on disk, and goes only when a newer one is."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import State
from dqn_cli.core.files import PARTIAL, remove, rename, sync, unused_name
from dqn_cli.runs import upgrade
from dqn_cli.runs.policy_file import StoredPolicy, policy_bytes, read_policy, write_policy
from dqn_cli.runs.state_files import ARRAYS_FILE, STRUCTURE_FILE, read_state, write_state
from dqn_cli.runs.versions import FORMAT_VERSION, Versioned, parse_stored

MANIFEST_FILE = "manifest.json"
POLICY_FILE = "policy.safetensors"
BEST_POLICY_FILE = "best.safetensors"


class _Manifest(Versioned):
    sha256: dict[Annotated[str, Field(pattern=r"^[a-z0-9./-]{1,99}$")], str]


def damage_in(folder: Path) -> str | None:
    """What is wrong with a checkpoint, if anything."""
    try:
        expected = parse_stored(folder, (folder / MANIFEST_FILE).read_bytes(), _Manifest).sha256
        found = _checksums(folder)
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (OSError, ValueError):
        return f"{MANIFEST_FILE} or another of its files cannot be read"
    for name in sorted({STRUCTURE_FILE, ARRAYS_FILE, POLICY_FILE, *expected, *found}):
        if name not in found:
            return f"{name} is missing"
        if found[name] != expected.get(name):
            return f"{name} does not match its checksum"
    return None


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int

    def policy(self) -> StoredPolicy:
        return read_policy(self.path / POLICY_FILE)

    def best_policy(self) -> bytes | None:
        """Written anew, since one from before format 3 may hold secrets."""
        path = self.path / BEST_POLICY_FILE
        return policy_bytes(read_policy(path)) if path.exists() else None

    @property
    def ranks(self) -> int:
        return 1 + len(_rank_folders(self.path))

    def state(self, rank: int = 0) -> State:
        return upgrade.checkpoint_state(read_state(self.path / f"rank-{rank}" if rank else self.path))

    def set_aside(self) -> Path:
        return rename(self.path, unused_name(self.path.with_name(f"damaged-{self.path.name}")))


class Checkpoints:
    def __init__(self, folder: os.PathLike[str]) -> None:
        self._folder = folder

    @property
    def path(self) -> Path:
        return Path(self._folder)

    def newest_first(self) -> list[Checkpoint]:
        names = (re.fullmatch(r"step-(\d+)(\.replaced)?", path.name) for path in self.path.glob("step-*"))
        found = [Checkpoint(self.path / name[0], int(name[1])) for name in names if name]
        return sorted(found, key=lambda checkpoint: (-checkpoint.step, checkpoint.path.name))

    def newest_good(self) -> tuple[Checkpoint | None, dict[Checkpoint, str]]:
        """The checkpoint to go on from, and what is wrong with each newer one."""
        damaged: dict[Checkpoint, str] = {}
        for checkpoint in self.newest_first():
            if (damage := damage_in(checkpoint.path)) is None:
                return checkpoint, damaged
            damaged[checkpoint] = damage
        if damaged:
            reasons = "; ".join(f"{checkpoint.path.name}: {damage}" for checkpoint, damage in damaged.items())
            raise InputError(
                f"Every checkpoint in {self.path} is damaged ({reasons}). Restore one from a backup, or start a new "
                f"run from these weights with --init-from {self.path.parent}."
            )
        return None, damaged

    def save(
        self,
        state: State,
        policy: StoredPolicy,
        best_policy: Path,
        keep: int,
        add_ranks: Callable[[Path], object] = lambda _: None,
    ) -> None:
        """`add_ranks` returns once the other ranks have called `write_rank_state` on the folder that it is given."""
        final = self.path / f"step-{policy.step}"
        scratch, replaced = self.path / f".{final.name}{PARTIAL}", self.path / f"{final.name}.replaced"
        self.path.mkdir(exist_ok=True)
        scratch.mkdir()
        try:
            write_state(scratch, state)
            add_ranks(scratch)
            write_policy(scratch / POLICY_FILE, policy)
            if best_policy.exists():
                shutil.copyfile(best_policy, scratch / BEST_POLICY_FILE)
            manifest = {"format_version": FORMAT_VERSION, "sha256": _checksums(scratch)}
            (scratch / MANIFEST_FILE).write_bytes(f"{json.dumps(manifest, indent=2)}\n".encode())
            for path in (*scratch.iterdir(), scratch):
                sync(path)
            if final.exists():
                # A folder cannot be renamed over another. Under this name the old one still counts as a checkpoint.
                _discard(replaced)
                rename(final, replaced)
            rename(scratch, final)
        finally:
            remove(scratch)
        sync(self.path)
        sync(self.path.parent)
        _discard(self.path / replaced.name)
        for old in self.newest_first()[keep:]:
            _discard(old.path)

    def discard_all(self) -> None:
        for checkpoint in self.newest_first():
            _discard(checkpoint.path)

    def bytes_on_disk(self) -> int:
        """What discarding them would free, which is nothing behind a link."""
        folders = (checkpoint.path for checkpoint in self.newest_first() if not checkpoint.path.is_symlink())
        return sum(file.lstat().st_size for folder in folders for file in folder.rglob("*"))


def write_rank_state(scratch: Path, rank: int, state: State) -> None:
    folder = scratch / f"rank-{rank}"
    folder.mkdir()
    write_state(folder, state)
    for path in (*folder.iterdir(), folder):
        sync(path)


def _rank_folders(checkpoint: Path) -> list[Path]:
    return sorted(checkpoint.glob("rank-*"))


def _discard(folder: Path) -> None:
    """On Windows it cannot go while one of its files is open. The next save then tries again."""
    with suppress(FileNotFoundError, PermissionError):
        # Renamed first, or a kill would leave half of it looking like a damaged checkpoint.
        remove(folder.replace(folder.with_name(f".{folder.name}.{secrets.token_hex(4)}{PARTIAL}")))


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    of_ranks = (f"{rank.name}/{name}" for rank in _rank_folders(folder) for name in (STRUCTURE_FILE, ARRAYS_FILE))
    for name in (STRUCTURE_FILE, ARRAYS_FILE, POLICY_FILE, BEST_POLICY_FILE, *of_ranks):
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
