"""The run directory: its files, its lock, and finding a policy in one."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, Field

from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.core.errors import InputError, LockedError
from dqn_cli.core.files import PARTIAL, remove, unshare_folder, write_atomically
from dqn_cli.core.messages import say
from dqn_cli.runs import zoo
from dqn_cli.runs.checkpoints import MANIFEST_FILE, POLICY_FILE, Checkpoints, damage_in
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.tables import last_row
from dqn_cli.runs.versions import FORMAT_VERSION, Counter, Finite, Seconds, Versioned, parse_stored

RUNS_FOLDER = Path("runs")
LOCK_FILE = ".lock"

Status = Literal["running", "finished", "reached_target", "interrupted", "failed"]
ENDED = ("finished", "reached_target")
# `dqn list` holds a lock for a moment, to see whether anyone else does.
SECONDS_TO_WAIT_FOR_LOCK = 0.25


class ChosenPolicy(BaseModel, frozen=True):
    """The policy that a run ends with as its result, and its score on episodes that played no part in the choice."""

    step: Counter
    score: Score


class Record(Versioned):
    """What run.json holds."""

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
    label: str | None = None
    data_sha256: str | None = None
    env: str
    protocol: dict[str, Any]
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


class RunDirectory:
    def __init__(self, path: Path, flag: str = "--run-dir") -> None:
        self.path = path
        self.flag = flag
        """The option by which the user chose it, for messages."""
        self.config = path / "config.yaml"
        self.record = path / "run.json"
        self.episodes = path / "episodes.csv"
        self.evaluations = path / "evaluations.csv"
        self.tensorboard = path / "tensorboard"
        self.best_policy = path / "best.safetensors"
        self.last_policy = path / "last.safetensors"
        self.checkpoints = Checkpoints(path / "checkpoints")

    def read_record(self) -> Record | None:
        """None where there is no run.json of ours, or it is damaged."""
        try:
            return parse_stored(self.record, self.record.read_bytes(), Record)
        except (OSError, ValueError):
            return None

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
            content = set(self.path.glob("*")) - {self.path / LOCK_FILE, *self._leftovers()}
            if content and not self.holds_run():
                why = ": its run.json is damaged, or another program's" if self.record in content else ""
                raise InputError(f"{self.path} is not empty, and holds no dqn run{why}. Choose another {self.flag}.")
            self._check_entries()
        except OSError as error:
            raise self.unusable(error) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second writer out. The system drops the lock when the process ends, however it ends."""
        lock = FileLock(self.path / LOCK_FILE, timeout=SECONDS_TO_WAIT_FOR_LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A copy that is made of links has one to the original's lock.
            if (self.path / LOCK_FILE).is_symlink():
                (self.path / LOCK_FILE).unlink()
            lock.acquire()
        except Timeout:
            raise LockedError(
                f"Another dqn is training in {self.path}. Stop it, or choose another {self.flag}."
            ) from None
        except OSError as error:
            raise self.unusable(error) from None
        try:
            yield
        finally:
            lock.release()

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

    def write_config(self, config: Config, directives: dict[str, Any] | None = None) -> None:
        """`directives` are top-level entries that say how the file is to be read, and are no settings themselves."""
        write_atomically(self.config, to_yaml(config.model_dump(mode="json") | (directives or {})).encode())

    def write_record(self, record: Record) -> None:
        # An environment's arguments may hold NaN or Infinity, which JSON has only as text.
        content = json.loads(json.dumps(record.model_dump()), parse_constant=str)
        write_atomically(self.record, f"{json.dumps(content, indent=2)}\n".encode())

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
    name = config.env.id if config.env.exists else Path(config.data.path or "").stem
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
