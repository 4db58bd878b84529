"""The run directory: its files, its lock, and finding a policy in one."""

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
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, Field

from dqn_cli.config.budget import file_values
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.core.errors import InputError, LockedError
from dqn_cli.core.experience import State
from dqn_cli.core.files import PARTIAL, remove, unshare_folder, write_atomically
from dqn_cli.core.messages import say
from dqn_cli.core.redaction import has_secrets, public_path, redact
from dqn_cli.runs import upgrade, zoo
from dqn_cli.runs.checkpoints import MANIFEST_FILE, POLICY_FILE, Checkpoints, damage_in
from dqn_cli.runs.held_folder import LOCK_FILE, HeldFolder, Written
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.policy_file import StoredPolicy, policy_bytes
from dqn_cli.runs.private_settings import CONFIG_FILE
from dqn_cli.runs.tables import last_row
from dqn_cli.runs.versions import FORMAT_VERSION, Counter, Finite, Seconds, Versioned, parse_stored

RUNS_FOLDER = Path("runs")
# A run that is killed before its first checkpoint needs the whole path of its first weights, which run.json lacks.
INIT_FROM_FILE = ".init-from"

Status = Literal["running", "finished", "reached_target", "interrupted", "failed"]
ENDED = ("finished", "reached_target")


class ChosenPolicy(BaseModel, frozen=True):
    """The policy that a run ends with as its result, and its score."""

    step: Counter
    score: Score


class Record(Versioned):
    """What run.json holds. It may be handed on, so it has no secret and no path."""

    format_version: int = FORMAT_VERSION
    status: Status
    step: Counter
    updates: Counter
    seconds: Annotated[Seconds, AfterValidator(lambda seconds: round(seconds, 3))]
    checkpoint_step: Counter | None
    target_met: Finite | None
    """The `eval.stop_at` that an evaluation has reached."""
    first_budget: Counter | None = None
    """The `steps` that the run began with."""
    time_budget: Seconds | None = None
    """The `time` that the run was given in place of `steps`."""
    levels: Levels | None = None
    """Known from the first evaluation on."""
    result: ChosenPolicy | None = None
    """Known once the run has ended with an evaluation."""
    label: Annotated[str | None, AfterValidator(redact)] = None
    data_sha256: str | None = None
    env: Annotated[str, AfterValidator(redact)]
    protocol: Annotated[dict[str, Any], AfterValidator(redact)]
    preset: str | None
    init_from: str | None
    backend: str | None = None
    """None in a run from before there was a choice."""
    device: str
    precision: str
    threads: Counter
    ranks: Annotated[Counter, Field(ge=1)]
    versions: dict[str, str]
    hardware: dict[str, Any]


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
        self._held: HeldFolder | None = None
        self.flag = flag
        """The option by which the user chose it, for messages."""
        self.checkpoints = Checkpoints(_Entry(self, "checkpoints"))

    @property
    def path(self) -> Path:
        return self._held.path if self._held else self._path

    @property
    def config(self) -> Path:
        return self.path / CONFIG_FILE

    @property
    def record(self) -> Path:
        return self.path / "run.json"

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
        return bool(self._held and self._held.was_emptied)

    def entry(self, path: Path) -> os.PathLike[str]:
        """One of its paths, in a form that may be kept."""
        return _Entry(self, path.name)

    def read_record(self) -> Record | None:
        """None where there is no run.json of ours, or it is damaged."""
        try:
            record = parse_stored(self.record, self.record.read_bytes(), Record, upgrade.record)
        except (OSError, ValueError):
            return None
        with suppress(OSError):
            return record.model_copy(update={"init_from": os.fsdecode((self.path / INIT_FROM_FILE).read_bytes())})
        return record

    def status(self, record: Record) -> Status | Literal["killed"]:
        """A run that is killed cannot note that, but its lock goes with its process."""
        if record.status != "running":
            return record.status
        lock = self.path / LOCK_FILE
        try:
            if lock.is_file() and not lock.is_symlink():
                with FileLock(lock, blocking=False):
                    pass
        except OSError:
            # It is held, or it is not ours to try.
            return "running"
        # It may have ended since its record was read.
        return latest.status if (latest := self.read_record()) and latest.status != "running" else "killed"

    def logged_step(self) -> int:
        """The step at which its latest episode ended. It is only for showing progress, so it is 0 if in doubt."""
        return max(int(last_row(self.episodes).get("step", 0)), 0)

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
            self._held = held = HeldFolder(self._path)
        except Timeout:
            raise LockedError(
                f"Another dqn is training in {self.path}. Stop it, or choose another {self.flag}."
            ) from None
        except OSError as error:
            raise self.unusable(error) from None
        try:
            yield
        finally:
            self._path, self._held = held.release(), None

    def take_over(self) -> None:
        """Sees that no write leaves the run, and removes what a killed job was in the middle of writing."""
        for folder in filter(Path.is_symlink, (self.checkpoints.path, self.tensorboard)):
            unshare_folder(folder)
            say(f"{folder} was a link. What it led to is left as it is, and new files go into the run itself.")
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

    def write_record(self, record: Record) -> None:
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
        if self._held:
            self._held.write(path.name, content, private)
        else:
            write_atomically(path, content, private)

    def delete(self, path: Path) -> None:
        if self._held:
            self._held.forget(path.name)
        (self.path / path.name).unlink(missing_ok=True)

    def retrying(self, write: Callable[[], Written]) -> Written:
        """Writes again if the folder has moved meanwhile."""
        return self._held.retrying(write) if self._held else write()

    def save_checkpoint(
        self, state: State, policy: StoredPolicy, keep: int, add_ranks: Callable[[Path], object]
    ) -> None:
        assert self._held, "only the holder of the lock trains"
        self._held.retrying(lambda: self.checkpoints.save(state, policy, self.best_policy, keep, add_ranks))
        self._held.was_emptied = False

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


def find_policy(checkpoint: Path | None) -> Path:
    """The policy that `--checkpoint` means: that file, a checkpoint's, a run's best or else last, or a shipped one."""
    try:
        return _newest_policy() if checkpoint is None else _policy_at(checkpoint)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def newest_run() -> RunDirectory:
    if runs := _runs_newest_first():
        return runs[0]
    raise InputError(f"There is no run under ./{RUNS_FOLDER}. Train one, or give a run's directory.")


def _runs_newest_first() -> list[RunDirectory]:
    records = sorted(RUNS_FOLDER.glob("*/run.json"), key=lambda record: record.stat().st_mtime, reverse=True)
    return [RunDirectory(record.parent) for record in records]


def _newest_policy() -> Path:
    if newest := next(filter(None, (run.policy() for run in _runs_newest_first())), None):
        return newest
    raise InputError(f"There is no run with a policy under ./{RUNS_FOLDER}. Train one, or pass --checkpoint PATH.")


def _policy_at(path: Path) -> Path:
    if not path.exists():
        if zoo.has_prefix(path):
            return zoo.shipped_policy(str(path))
        if (shipped := zoo.PREFIX + str(path).lower()) in (agent.path for agent in zoo.shipped_agents()):
            raise InputError(f"{path} does not exist. For the agent that ships with dqn, write {shipped}.")
        raise InputError(f"{path} does not exist. Give a run directory or a .safetensors policy file.")
    if not path.is_dir():
        return path
    if (path / MANIFEST_FILE).exists():
        if damage := damage_in(path):
            raise InputError(f"The checkpoint {path} is damaged: {damage}. Give another, or the run directory.")
        return path / POLICY_FILE
    if policy := RunDirectory(path).policy():
        return policy
    raise InputError(f"{path} holds no policy. Give one run's directory, or a .safetensors policy file.")
