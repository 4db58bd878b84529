"""Changing files so that a reader, or a crash, sees the old one or the whole new one. No write follows a link."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".dqn-partial"
# In seconds, about 2.5 in all.
RENAME_PAUSES = tuple(0.01 * 2**attempt for attempt in range(8))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` if the block succeeds."""
    scratch = _scratch_for(path)
    try:
        yield scratch
        sync(scratch)
        rename(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | bytearray, private: bool = False) -> None:
    """Only its owner may read a private file."""
    with replacing(path) as scratch:
        scratch.touch(0o600 if private else 0o666)
        scratch.write_bytes(content)


def rename(source: Path, target: Path) -> Path:
    """Windows refuses while either is open, as a virus scanner or another dqn has it for a moment, so this waits."""
    for pause in RENAME_PAUSES:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(pause)
    return source.replace(target)


def remove(path: Path) -> None:
    """Removes a file, or what it can of a folder. Of a link it removes only the link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def unshare_folder(path: Path) -> None:
    """Turns a link to a folder into a folder of links, so that adding and removing entries changes nothing there."""
    scratch = _scratch_for(path)
    scratch.mkdir()
    for entry in path.resolve().glob("*") if path.is_dir() else ():
        (scratch / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
    path.unlink()
    rename(scratch, path)


def unused_name(path: Path) -> Path:
    """The path, or else the first of NAME-2, NAME-3 and so on that is free."""
    candidate, copy = path, 1
    while os.path.lexists(candidate):
        copy += 1
        candidate = path.with_stem(f"{path.stem}-{copy}")
    return candidate


def sync(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    # Windows cannot open a folder, and syncs a file only if it is open for writing.
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Nor can a Windows drive that is mounted elsewhere sync a folder.
        if not (is_folder and error.errno == errno.EINVAL):
            raise
    finally:
        os.close(descriptor)


def _scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
