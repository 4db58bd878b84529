"""The run directory: where its files are, and how a run takes it and writes them."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from dqn_cli.config.budget import file_values
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.core.errors import InputError, LockedError
from dqn_cli.core.experience import State
from dqn_cli.core.files import PARTIAL, remove, unshare_folder, write_atomically
from dqn_cli.core.messages import say
from dqn_cli.core.redaction import has_secrets, public_path
from dqn_cli.runs import upgrade
from dqn_cli.runs.checkpoints import MANIFEST_FILE, Checkpoints
from dqn_cli.runs.locked_folder import LOCK_FILE, LockedFolder, Written
from dqn_cli.runs.policy_file import StoredPolicy, policy_bytes
from dqn_cli.runs.private_settings import CONFIG_FILE
from dqn_cli.runs.record import RunRecord
from dqn_cli.runs.versions import parse_stored

RUNS_FOLDER = Path("runs")
RECORD_FILE = "run.json"
# A run that is killed before its first checkpoint needs the whole path of its first weights, which run.json lacks.
INIT_FROM_FILE = ".init-from"


@dataclass(frozen=True)
class _Entry:
    """A path that follows its run."""

    directory: "RunDirectory"
    name: str

    def __fspath__(self) -> str:
        return str(self.directory.path / self.name)


class RunDirectory:
    """While it is locked, its paths follow the folder wherever that goes, so they are not to be kept."""

    def __init__(self, path: Path, flag: str = "--run-dir") -> None:
        self._path = path
        self._locked: LockedFolder | None = None
        self.flag = flag
        """The option by which the user chose it, for messages."""
        self.checkpoints = Checkpoints(_Entry(self, "checkpoints"))

    @property
    def path(self) -> Path:
        return self._locked.path if self._locked else self._path

    @property
    def config(self) -> Path:
        return self.path / CONFIG_FILE

    @property
    def record(self) -> Path:
        return self.path / RECORD_FILE

    @property
    def episodes(self) -> Path:
        return self.path / "episodes.csv"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations.csv"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def best_policy(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def last_policy(self) -> Path:
        return self.path / "last.safetensors"

    @property
    def has_lost_checkpoints(self) -> bool:
        """Whether its folder has been deleted since the last one was saved."""
        return bool(self._locked and self._locked.was_emptied)

    def entry(self, path: Path) -> os.PathLike[str]:
        """One of its paths, in a form that may be kept."""
        return _Entry(self, path.name)

    def read_record(self) -> RunRecord | None:
        """None where there is no run.json of ours, or it is damaged."""
        try:
            record = parse_stored(self.record, self.record.read_bytes(), RunRecord, upgrade.record)
        except (OSError, ValueError):
            return None
        with suppress(OSError):
            return record.model_copy(update={"init_from": os.fsdecode((self.path / INIT_FROM_FILE).read_bytes())})
        return record

    def is_locked(self) -> bool:
        lock = self.path / LOCK_FILE
        try:
            if lock.is_file() and not lock.is_symlink():
                with FileLock(lock, blocking=False):
                    pass
        except OSError:
            # It is held, or it is not ours to try.
            return True
        return False

    def holds_run(self) -> bool:
        manifests = (checkpoint.path / MANIFEST_FILE for checkpoint in self.checkpoints.newest_first())
        return self.read_record() is not None or any(map(Path.exists, manifests))

    def check_usable(self) -> None:
        """Refuses a path that cannot be written, or holds something other than a run, without touching it."""
        try:
            nearest = self._nearest_existing()
            if not nearest.is_dir():
                raise InputError(f"{nearest} is a file, not a folder. Choose another {self.flag}.")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(f"Cannot write to {nearest}. Choose another {self.flag}.")
            content = set(self.path.glob("*")) - {self.path / LOCK_FILE, self.path / INIT_FROM_FILE, *self._leftovers()}
            if content and not self.holds_run():
                why = ": its run.json is damaged, or another program's" if self.record in content else ""
                raise InputError(f"{self.path} is not empty, and holds no dqn run{why}. Choose another {self.flag}.")
            self._check_entries()
        except OSError as error:
            raise self.unusable(error) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second writer out. The system drops the lock when the process ends, however it ends."""
        try:
            self._locked = folder = LockedFolder(self._path)
        except Timeout:
            raise LockedError(
                f"Another dqn is training in {self.path}. Stop it, or choose another {self.flag}."
            ) from None
        except OSError as error:
            raise self.unusable(error) from None
        try:
            yield
        finally:
            self._path, self._locked = folder.release(), None

    def take_over(self) -> None:
        """Sees that no write leaves the run, and removes what a killed job was in the middle of writing."""
        for folder in filter(Path.is_symlink, (self.checkpoints.path, self.tensorboard)):
            unshare_folder(folder)
            say(f"{folder} was a link. Its target is left as it is, and new files go into the run itself.")
        for path in self._leftovers():
            remove(path)
        if self.record.exists() and self.read_record() is None:
            say(f"{self.record} is damaged. It is written anew from the checkpoint.")

    def free_bytes(self) -> int:
        """The room for checkpoints, counting what the present ones and the leftovers will give back."""
        leftovers = sum(file.lstat().st_size for path in self._leftovers() for file in path.glob("*"))
        return shutil.disk_usage(self._nearest_existing()).free + self.checkpoints.bytes_on_disk() + leftovers

    def write_config(self, config: Config) -> None:
        values = file_values(config)
        self.write(self.config, to_yaml(values).encode(), private=has_secrets(values))

    def write_record(self, record: RunRecord) -> None:
        # An environment's arguments may hold NaN or Infinity, which JSON has only as text.
        content = json.loads(json.dumps(record.model_dump()), parse_constant=str)
        if record.init_from:
            content["init_from"] = public_path(Path(record.init_from))
            if record.checkpoint_step is None:
                self.write(self.path / INIT_FROM_FILE, os.fsencode(record.init_from))
        self.write(self.record, f"{json.dumps(content, indent=2)}\n".encode())
        if record.checkpoint_step is not None:
            self.delete(self.path / INIT_FROM_FILE)

    def write_policy(self, path: Path, policy: StoredPolicy) -> None:
        self.write(path, policy_bytes(policy))

    def write(self, path: Path, content: bytes, private: bool = False) -> None:
        """Replaces one of the run's small files."""
        if self._locked:
            self._locked.write(path.name, content, private)
        else:
            write_atomically(path, content, private)

    def delete(self, path: Path) -> None:
        if self._locked:
            self._locked.forget(path.name)
        (self.path / path.name).unlink(missing_ok=True)

    def retrying(self, write: Callable[[], Written]) -> Written:
        """Writes again if the folder has moved meanwhile."""
        return self._locked.retrying(write) if self._locked else write()

    def save_checkpoint(
        self, state: State, policy: StoredPolicy, keep: int, add_ranks: Callable[[Path], object]
    ) -> None:
        assert self._locked, "only the holder of the lock trains"
        self._locked.retrying(lambda: self.checkpoints.save(state, policy, self.best_policy, keep, add_ranks))
        self._locked.was_emptied = False

    def policy(self) -> Path | None:
        return next((path for path in (self.best_policy, self.last_policy) if path.is_file()), None)

    def _check_entries(self) -> None:
        """A read-only file could be replaced all the same, but whoever made it so wants it kept."""
        files = [self.config, self.record, self.episodes, self.evaluations, self.best_policy, self.last_policy]
        folders = [self.tensorboard, self.checkpoints.path]
        if not self.tensorboard.is_symlink():
            files += self.tensorboard.glob("events.*")
        if not self.checkpoints.path.is_symlink():
            folders += filter(Path.is_dir, (checkpoint.path for checkpoint in self.checkpoints.newest_first()))
        for path in filter(Path.exists, (*files, *folders)):
            if not (path.is_dir() if path in folders else path.is_file()):
                raise InputError(f"{path} should be a {'folder' if path in folders else 'file'}. Move it away.")
            if not os.access(path, os.R_OK if path.is_symlink() else os.R_OK | os.W_OK):
                state = "read-only" if os.access(path, os.R_OK) else "unreadable"
                raise InputError(
                    f"Cannot write to {path}: it is {state}. Make the run's files writable to continue it."
                )
        for table in (path for path in (self.episodes, self.evaluations) if path.exists() and not path.is_symlink()):
            try:
                table.open("r+b").close()
            except PermissionError:
                raise InputError(f"Another program, such as a spreadsheet, holds {table}. Close it there.") from None

    def _leftovers(self) -> list[Path]:
        folders = (self.path, self.checkpoints.path, self.tensorboard)
        return [path for folder in folders for path in folder.glob(f".*{PARTIAL}")]

    def _nearest_existing(self) -> Path:
        return next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())

    def unusable(self, error: OSError) -> InputError:
        return InputError(f"Cannot use {self.path}: {error.strerror}. Choose another {self.flag}.")


def new_run_path(config: Config) -> Path:
    name = config.env.id if config.env.exists else Path(config.data.paths[0]).stem
    env_name = re.sub(r"[^\w-]+", "-", re.split(r"[:/]", name)[-1]).strip("-")
    # The random tail keeps apart the jobs that a script launches in the same second.
    return RUNS_FOLDER / f"{env_name}-seed{config.seed}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
