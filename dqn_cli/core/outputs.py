"""The files that a user asks a command to write.

An output replaces only an earlier output of its own kind, which is told by content, so no name or link gets round it.
It appears whole or not at all.
"""

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.files import PARTIAL, remove, rename, sync, unused_name
from dqn_cli.core.messages import say
from dqn_cli.core.signals import Stopped, raising_on_stop

_SUFFIXES_OF_INPUTS = (".npz", ".safetensors", ".yaml", ".yml", ".py")
# What a run may write, whether or not it has done so yet.
_ENTRY_OF_A_RUN = re.compile(
    r"config\.yaml|run\.json|\.(lock|init-from|mlflow-store)|(episodes|evaluations)(\.new)?\.csv|\w+-id\.txt|checkpoints|tensorboard|wandb",
    re.I,
)
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
_BYTES_AT_EACH_END = 2**16


@dataclass(frozen=True)
class Kind:
    name: str
    """With its article, for messages."""
    signature: bytes | None
    """A regular expression that is found near the start or the end of such a file. With None, none is replaced."""
    suffixes: tuple[str, ...] = ()
    """With none, any name will do that is not an input's."""
    is_folder: bool = False


class Output:
    """Making one checks the path, so make it before the work starts. `flag` is the option that named it."""

    def __init__(self, path: Path, flag: str, kind: Kind) -> None:
        self.path, self._flag, self._kind = path, flag, kind
        try:
            problem = self._wrong_name() or self._part_of_a_run() or self._occupied() or self._unwritable()
        except OSError as error:
            problem = f"{error.strerror}. Choose another path."
        if problem:
            raise InputError(f"{flag} {path}: {problem}")

    def write(self, content: bytes) -> None:
        with self.writing() as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields where to make the file or folder. Whatever else is put beside it is removed afterwards."""
        path = Path(os.path.realpath(self.path)) if self._kind.is_folder else self.path.absolute()
        workspace = path.with_name(f".{secrets.token_hex(4)}{PARTIAL}")
        try:
            with raising_on_stop():
                try:
                    workspace.mkdir(parents=True)
                    yield (scratch := workspace / path.name)
                    for each in (*scratch.rglob("*"), scratch):
                        sync(each)
                    self._put_in_place(scratch, path)
                finally:
                    remove(workspace)
        except (Stopped, KeyboardInterrupt):
            say(f"Stopped, so {self.path} was not written.")
            raise
        except OSError as error:
            # The block may also run an environment, whose errors are its own.
            if error.errno not in _STORAGE_ERRORS and workspace.name not in str(error.filename):
                raise
            raise self.failure(os.strerror(error.errno or errno.EIO)) from None

    def failure(self, cause: str) -> RunError:
        return RunError(f"Could not write {self.path}: {cause}. Make room there, or choose another {self._flag}.")

    def _put_in_place(self, scratch: Path, path: Path) -> None:
        """Another command may have taken the name since it was checked. Both results are then kept."""
        target = path
        while not self._has_moved(scratch, target):
            target = unused_name(path)
        if target != path:
            raise RunError(f"Something else wrote {self.path} meanwhile. It is kept, and this is beside it: {target}")

    def _has_moved(self, scratch: Path, target: Path) -> bool:
        try:
            if self._kind.is_folder:
                with suppress(FileNotFoundError):
                    target.rmdir()
            elif not self._is_replaceable(target):
                # Of two commands that get here together, only one can create the file.
                target.touch(exist_ok=False)
            rename(scratch, target)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                raise
            return False
        return True

    def _wrong_name(self) -> str | None:
        suffix, wanted = self.path.suffix.lower(), self._kind.suffixes
        if wanted and suffix not in wanted:
            return f"the name must end in {' or '.join(wanted) if len(wanted) < 3 else 'one of ' + ', '.join(wanted)}."
        if not wanted and suffix in _SUFFIXES_OF_INPUTS:
            return f"{suffix} is the suffix of another kind of file than {self._kind.name}. Choose another name."
        return None

    def _part_of_a_run(self) -> str | None:
        written = Path(os.path.abspath(self.path))  # noqa: PTH100 (it must not follow links)
        for path in (
            written,
            Path(os.path.realpath(self.path.parent), self.path.name),
            Path(os.path.realpath(self.path)),
        ):
            for entry in (path, *path.parents):
                if _ENTRY_OF_A_RUN.fullmatch(entry.name) and (entry.parent / "run.json").exists():
                    return f"{entry.name} is a run's own log or file. Choose another name."
        return None

    def _occupied(self) -> str | None:
        path = self.path
        if not os.path.lexists(path):
            return None
        if self._kind.is_folder and path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
            return None
        if self._kind.signature is None:
            return "it exists already. Choose another name, or remove it."
        if not self._is_replaceable(path):
            return f"it exists already, and is not {self._kind.name}. Choose another name, or remove it."
        return None if os.access(path, os.W_OK) else "it is read-only. Choose another name."

    def _unwritable(self) -> str | None:
        folder = next(filter(os.path.lexists, self.path.absolute().parents))
        is_writable = folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
        return None if is_writable else f"cannot write a file in {folder}. Choose another path."

    def _is_replaceable(self, path: Path) -> bool:
        if self._kind.signature is None or not path.is_file():
            return False
        with path.open("rb") as file:
            ends = file.read(_BYTES_AT_EACH_END)
            file.seek(max(path.stat().st_size - _BYTES_AT_EACH_END, len(ends)))
            ends += file.read()
        # An empty file, as `mktemp` makes, has nothing to lose.
        return not ends or re.search(self._kind.signature, ends, re.DOTALL) is not None
