"""Gymnasium environments shared out over worker processes, each of which runs a `GymEnvs`."""

import atexit
import copy
import multiprocessing
import os
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dqn_cli import user_code
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.errors import DqnError, RunError
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.signals import STOP_SIGNALS
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.ids import find_registration
from dqn_cli.envs.making import make_copies

SECONDS_TO_CLOSE = 3
# Python takes any value for true. This one tells our setting from the user's.
_SAFE_PATH, _OURS = "PYTHONSAFEPATH", "dqn"


class WorkerEnvs:
    """They step between `send` and `recv`, and give just what one `GymEnvs` would."""

    observations: Array

    def __init__(self, config: EnvConfig, count: int, seed: int = 0) -> None:
        shares = np.array_split(np.arange(count), min(config.workers, count))
        self._shares = [slice(share[0], share[-1] + 1) for share in shares]
        self._id = config.id
        self._pipes: list[Connection] = []
        self._processes: list[multiprocessing.process.BaseProcess] = []
        # A plain id may have been registered by the caller's own script or notebook.
        registration = None if user_code.source_of(config.id) else find_registration(config.id)
        code = user_code.pack([config.id, *(wrapper.id for wrapper in config.wrappers)], registration)
        # Never forked: that is unsafe once torch has threads or a GPU.
        context = multiprocessing.get_context("spawn")
        atexit.register(self.close)
        try:
            with _working_folder_hidden(), _stop_signals_held():
                for share in shares:
                    ours, theirs = context.Pipe()
                    arguments = (theirs, config, len(share), seed + int(share[0]), code)
                    process = context.Process(target=_serve, args=arguments)
                    self._pipes.append(ours)
                    with theirs:
                        process.start()
                    self._processes.append(process)
            self.spec: EnvSpec = self._replies()[0]
        except BaseException:
            self.close()
            raise

    def each(self) -> list["WorkerEnvs"]:
        """Each worker's environments, to be reset and stepped apart from the others'. They are closed with these."""
        views = [copy.copy(self) for _ in self._pipes]
        for view, pipe, process in zip(views, self._pipes, self._processes, strict=True):
            view._pipes, view._processes, view._shares = [pipe], [process], [slice(None)]
        return views

    def reset(self, seeds: Sequence[int]) -> Array:
        self._ask("reset", [seeds[share] for share in self._shares])
        self.observations = np.concatenate(self._replies())
        return self.observations

    def send(self, actions: Array) -> None:
        self._ask("step", [actions[share] for share in self._shares])

    def recv(self) -> Step:
        steps = self._replies()
        columns = {field.name: [getattr(step, field.name) for step in steps] for field in fields(Step)}
        step = Step(**{name: np.concatenate(arrays) for name, arrays in columns.items() if arrays[0] is not None})
        self.observations = step.observations
        return step

    def state_dict(self) -> State:
        self._ask("save", [None] * len(self._shares))
        return {"logs": [log for state in self._replies() for log in state["logs"]], "observations": self.observations}

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        self._ask("load", [{key: rows[share] for key, rows in state.items()} for share in self._shares])
        strayed, observations = zip(*self._replies(), strict=True)
        self.observations = np.concatenate(observations)
        return np.concatenate(strayed)

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(SECONDS_TO_CLOSE)
            process.kill()
            process.join()

    def _ask(self, request: str, arguments: Sequence[Any]) -> None:
        for pipe, argument in zip(self._pipes, arguments, strict=True):
            # A worker that has died is reported when its reply is due.
            with suppress(OSError):
                pipe.send((request, argument))

    def _replies(self) -> list[Any]:
        replies = []
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            try:
                replies.append(pipe.recv())
            except (EOFError, OSError):
                process.join(SECONDS_TO_CLOSE)
                raise RunError(
                    f"A worker of {self._id} died, with exit code {process.exitcode}. Set env.workers to 0 to see why. "
                    "A script that uses workers must call train under `if __name__ == '__main__':`."
                ) from None
            if isinstance(replies[-1], DqnError):
                raise replies[-1]
        return replies


@contextmanager
def _working_folder_hidden() -> Iterator[None]:
    """A new Python would import its first modules from there, and so run a pickle.py in a stranger's bundle."""
    os.environ[_SAFE_PATH] = os.environ.get(_SAFE_PATH) or _OURS
    try:
        yield
    finally:
        _unset_safe_path()


def _unset_safe_path() -> None:
    """A script that an environment starts must still find the files beside it."""
    if os.environ.get(_SAFE_PATH) == _OURS:
        del os.environ[_SAFE_PATH]


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """A process started meanwhile has them blocked until it can ignore them. The trainer's own arrive afterwards."""
    if os.name != "posix":
        yield
        return
    # Starting the tracker unblocks signals, so it must not happen inside.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@user_code.using_snapshot()
def _serve(pipe: Connection, config: EnvConfig, count: int, seed: int, code: user_code.PackedCode) -> None:
    _unset_safe_path()
    # Ctrl-C and schedulers signal the whole group, and the trainer needs its workers in order to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        registration = code.unpack()
        with closing(GymEnvs(make_copies(config, count, seed, registration), config)) as envs:
            reply: Any = envs.spec
            while (request := _exchange(pipe, reply)) is not None:
                reply = _answer(envs, *request)
    except DqnError as error:
        _exchange(pipe, error)
    except Exception:
        _exchange(pipe, RunError(f"{config.id} raised an exception in a worker:\n{traceback.format_exc()}"))


def _exchange(pipe: Connection, reply: Any) -> tuple[str, Any] | None:
    """Sends the reply and waits for the next request. None once the trainer has closed the pipe, or died."""
    try:
        pipe.send(reply)
        request: tuple[str, Any] = pipe.recv()
    except (EOFError, OSError):
        return None
    return request


def _answer(envs: GymEnvs, request: str, argument: Any) -> Any:
    if request == "step":
        envs.send(argument)
        return envs.recv()
    if request == "load":
        return envs.load_state_dict(argument), envs.observations
    return envs.reset(argument) if request == "reset" else envs.state_dict()
