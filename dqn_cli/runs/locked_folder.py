"""A locked folder, which stays its holder's own whatever happens to its name."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil
from filelock import FileLock, Timeout

from dqn_cli.core.files import PARTIAL, remove, unused_name, write_atomically
from dqn_cli.core.messages import say

LOCK_FILE = ".lock"
# `dqn list` holds a lock for a moment, to see whether anyone else does.
SECONDS_TO_WAIT_FOR_LOCK = 0.25
RETRIES = 3

Written = TypeVar("Written")


class LockedFolder:
    """It is known by its inode and its lock's, and not by its path, which another run may have taken."""

    def __init__(self, path: Path) -> None:
        """Raises `filelock.Timeout` if another process holds it."""
        self.was_emptied = False
        """Set when it has had to start again from the files that `write` was given."""
        self._written: dict[str, tuple[bytes, bool]] = {}
        # A tracker's thread also asks for the path.
        self._mutex = threading.RLock()
        self._lock = self._take(path)

    @property
    def path(self) -> Path:
        """Where it is now. Ask again for each write."""
        with self._mutex:
            # It may move again while it is being looked for.
            for _ in range(RETRIES):
                if _identity(self._path) == self._identity:
                    break
                self._follow()
            return self._path

    def write(self, name: str, content: bytes, private: bool = False) -> None:
        """For small files, since the content is kept in case the folder is deleted."""
        self.retrying(lambda: write_atomically(self.path / name, content, private))
        with self._mutex:
            self._written[name] = content, private

    def forget(self, name: str) -> None:
        with self._mutex:
            self._written.pop(name, None)

    def retrying(self, write: Callable[[], Written]) -> Written:
        """Writes again if the folder, or a part of it, has gone from under it."""
        failures = 0
        while True:
            before = self.path
            try:
                written = write()
                if self.path == before:
                    return written
            except FileNotFoundError:
                failures += self.path == before
                if failures > RETRIES:
                    raise
            for leftover in (*self.path.glob(f".*{PARTIAL}"), *self.path.glob(f"*/.*{PARTIAL}")):
                remove(leftover)

    def release(self) -> Path:
        """Returns where it was last seen."""
        self._lock.release()
        return self._path

    def _take(self, path: Path) -> FileLock:
        path.mkdir(parents=True, exist_ok=True)
        # A copy that is made of links has one to the original's lock.
        if (path / LOCK_FILE).is_symlink():
            (path / LOCK_FILE).unlink()
        lock = FileLock(path / LOCK_FILE, timeout=SECONDS_TO_WAIT_FOR_LOCK, thread_local=False)
        lock.acquire()
        self._path, self._identity = path, _identity(path)
        return lock

    def _follow(self) -> None:
        old = self._path
        # The system knows the present name of an open file.
        for folder in (Path(file.path).parent for _ in range(RETRIES) for file in psutil.Process().open_files()):
            if _identity(folder) == self._identity:
                self._path = folder
                say(f"{old} has been moved. The run goes on in {folder}.")
                return
        self._lock.release()
        # Only the lock was deleted, or the folder was put back from a copy.
        if self._is_unchanged(old):
            with suppress(Timeout):
                self._lock = self._take(old)
                return
        self._lock = self._take(unused_name(old.absolute().with_name(f"{old.absolute().name}-recovered")))
        say(f"{old} has been deleted or replaced. The run goes on in {self._path}.")
        self.was_emptied = True
        for name, (content, private) in list(self._written.items()):
            self.write(name, content, private)

    def _is_unchanged(self, folder: Path) -> bool:
        try:
            return folder.is_dir() and all(
                (folder / name).read_bytes() == kept[0] for name, kept in self._written.items()
            )
        except OSError:
            return False


def _identity(folder: Path) -> tuple[int, ...] | None:
    try:
        lock = (folder / LOCK_FILE).stat()
        return folder.stat().st_ino, lock.st_dev, lock.st_ino
    except OSError:
        return None
