"""The cores and memory that this process may really use. On a cluster that is far less than the machine has."""

import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

_core_limits: list[int] = []


def limit_cores(count: int) -> None:
    """For a process that shares the machine with the other runs of an experiment."""
    _core_limits.append(count)


def usable_cores() -> int:
    """The cores in the affinity mask, cut down to any cgroup CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return min([cores, *_core_limits])


def physical_cores() -> int:
    return psutil.cpu_count(logical=False) or usable_cores()


def total_memory_bytes() -> int:
    """The machine's memory, cut down to any cgroup limit. It does not vary from one moment to the next."""
    total: int = psutil.virtual_memory().total
    return min([total, *(limit for _, limit in _memory_limits())])


def available_memory_bytes() -> int:
    """The memory that the machine has to spare, cut down to the room under any cgroup limit."""
    available: int = psutil.virtual_memory().available
    for group, limit in _memory_limits():
        words = _words(group / "memory.stat")
        usage = dict(zip(words[::2], words[1::2], strict=False))
        # The group's page cache is not counted as used: the kernel gives it up on demand.
        used = int(usage.get("anon") or usage.get("total_rss") or 0)
        available = min(available, max(limit - used, 0))
    return available


def address_space_left() -> int | None:
    """The bytes that this process may still map under `ulimit -v` and `ulimit -d`. None where there is no limit."""
    if sys.platform != "linux":
        return None
    process = psutil.Process()
    memory = process.memory_info()
    limits = ((process.rlimit(psutil.RLIMIT_AS)[0], memory.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], memory.data))
    return min((max(limit - used, 0) for limit, used in limits if limit != psutil.RLIM_INFINITY), default=None)


def processor_name() -> str:
    for line in _text(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _cgroups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            yield group, int(limit[0])


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders, version 1 or 2, and their ancestors, whose limits bind it too."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
