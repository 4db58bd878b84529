"""Tasks on a Ray cluster. Ray places them, and runs one again, from its checkpoint, when its worker or node dies."""

import logging
import os
import secrets
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.experiments.running.training import MAX_RETRIES, train_task

SECONDS_FOR_CHECKS = 120


def keep_ray_to_this_machine() -> None:
    """For a Ray that this process starts. It must come before Ray's first import, which reads these."""
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    from ray._private.node import Node

    # Ray's API server asks the cloud metadata addresses where it is, even with reports off, and has no switch.
    if not hasattr(Node, "start_api_server"):
        raise InputError("This Ray cannot be kept off the network. Leave --ray out, or give a cluster's address.")
    Node.start_api_server = lambda *_, **__: None


class RayExecutor:
    def __init__(self, address: str, tasks: Sequence[Task], jobs: int | None, max_at_once: int, out: Path) -> None:
        # Ray installs a handler of its own, which would end us without saving the runs.
        on_sigterm = signal.getsignal(signal.SIGTERM)
        self._ray = _connect(address)
        signal.signal(signal.SIGTERM, on_sigterm)
        self._running: dict[Any, Task] = {}
        try:
            nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            self._has_gpus = any(node["Resources"].get("GPU") for node in nodes)
            self._check_sizes(tasks, nodes)
            self._check_shared(out, nodes)
        except BaseException:
            self.close()
            raise
        self.jobs = min(jobs or max_at_once, max_at_once)
        room = (sum(self._room(task, node) for node in nodes) for task in tasks)
        self.slots = min(room) if nodes else jobs or 1

    def start(self, task: Task) -> None:
        needs = self._needs(task)
        # One call for each worker: a run takes over its process, and gives its memory back by ending it.
        remote = self._ray.remote(max_calls=1, max_retries=MAX_RETRIES)(train_task)
        options = remote.options(name=task.name, num_cpus=needs["CPU"], num_gpus=needs["GPU"], memory=needs["memory"])
        self._running[options.remote(task, bool(needs["GPU"]))] = task

    def stop(self, task: Task) -> None:
        # Ray sends it a SIGINT.
        self._ray.cancel(next(reference for reference, running in self._running.items() if running == task))

    def collect(self) -> dict[Task, str | None]:
        ended: dict[Task, str | None] = {}
        ready = (
            self._ray.wait(list(self._running), num_returns=len(self._running), timeout=0)[0] if self._running else []
        )
        for reference in ready:
            task = self._running.pop(reference)
            try:
                ended[task] = self._ray.get(reference)
            except self._ray.exceptions.TaskCancelledError:
                ended[task] = None
            except self._ray.exceptions.RayError as error:
                ended[task] = f"Ray: {str(error).strip().splitlines()[-1]}"
        return ended

    def close(self) -> None:
        self._ray.shutdown()

    def _needs(self, task: Task) -> dict[str, int]:
        gpus = int(task.needs_gpu or (task.wants_gpu and self._has_gpus))
        return {"CPU": task.cores, "GPU": gpus, "memory": task.memory_bytes}

    def _room(self, task: Task, node: Any) -> int:
        """How many such tasks the node can hold."""
        return min(int(node["Resources"].get(key, 0) // need) for key, need in self._needs(task).items() if need)

    def _check_sizes(self, tasks: Sequence[Task], nodes: list[Any]) -> None:
        """Ray would keep such a task waiting for ever. A cluster with no workers yet is taken to scale up."""
        for task in tasks if nodes else ():
            if not any(self._room(task, node) for node in nodes):
                needs = self._needs(task)
                raise InputError(
                    f"No node of the Ray cluster has the {needs['CPU']} core(s), {needs['GPU']} GPU(s) and "
                    f"{task.memory_bytes / 1e9:.1f} GB that {task.name} needs. Add a larger one, or shrink the run."
                )

    def _check_shared(self, out: Path, nodes: list[Any]) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        marker = out.absolute() / f".shared-{secrets.token_hex(8)}"
        marker.touch()
        try:
            look = self._ray.remote(num_cpus=0)(_sees)
            places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
            looks = [look.options(scheduling_strategy=place).remote(marker) for place in places]
            answers = self._ray.get(looks, timeout=SECONDS_FOR_CHECKS)
        except self._ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(
                f"A node of the Ray cluster cannot run dqn ({reason}). Install it on every node."
            ) from None
        finally:
            marker.unlink()
        if blind := [node["NodeManagerHostname"] for node, sees in zip(nodes, answers, strict=True) if not sees]:
            raise InputError(
                f"{out} cannot be written from {', '.join(blind)}. Put --out on a file system that all nodes share."
            )


def _sees(marker: Path) -> bool:
    return marker.exists() and os.access(marker.parent, os.W_OK)


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address == "local":
            keep_ray_to_this_machine()
        import ray
    except ImportError:
        raise missing_extra("--ray", "ray") from None
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        # Tasks pass no data, so the object store gets the least that Ray allows.
        size = {"num_cpus": hardware.usable_cores(), "object_store_memory": 80 << 20}
        ray.init("local", include_dashboard=False, **size, **quiet)
        return ray
    try:
        ray.init(address, **quiet)
    except (ConnectionError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot join the Ray cluster at {address}: {reason} Give HOST:PORT, auto or local.") from None
    return ray
