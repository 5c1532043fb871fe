"""The cores and the memory that this process may use, and checks that work will fit.

A container or a cluster job has less than its host. Work that cannot fit is refused before the system kills the
process for it.
"""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxworld.errors import JaxworldError

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_NO_LIMIT = (OSError, ValueError)  # a file is missing, or says "max"
_MIN_CHECKED_BYTES = 2**27  # asking what is free takes a millisecond or two, which a short rollout would notice


def usable_cores() -> int:
    """Returns the number of usable cores, within the limits of affinity, control groups and Slurm."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # versions 2 and 1
            with contextlib.suppress(*_NO_LIMIT):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                limits.append(math.ceil(quota / period))
    limits.append(_from_slurm("CPUS_PER_TASK"))
    return min(limit for limit in limits if limit > 0)


def free_host_bytes() -> int:
    """Returns the free memory of the host, within the limits of control groups and Slurm."""
    free = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        for names in ("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes"):
            with contextlib.suppress(*_NO_LIMIT):
                limit, used = (int((group / name).read_text()) for name in names)
                free.append(limit - used + _cached_file_bytes(group))
    if megabytes := _from_slurm("MEM_PER_NODE") or _from_slurm("MEM_PER_CPU") * _from_slurm("CPUS_ON_NODE"):
        free.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(min(free), 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, since a limit on any of them binds it."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _CGROUPS / (controllers and controller)
                path_in_root = Path(path.lstrip("/"))
                yield from (root / group for group in (path_in_root, *path_in_root.parents))


def _cached_file_bytes(group: Path) -> int:
    """The group's page cache. It counts as used, but the system frees it on demand."""
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return sum(
        int(statistics.get(f"total_{name}", statistics.get(name, 0))) for name in ("active_file", "inactive_file")
    )


def _from_slurm(name: str) -> int:
    """A limit of the Slurm job, or 0. Not every cluster enforces its limits through control groups."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def tree_bytes(tree: Any) -> int:
    """Returns the size of a pytree of arrays or of `ShapeDtypeStruct`s."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require_memory(needed: int, what: str, remedy: str) -> None:
    """Raises unless the host's memory, where NumPy arrays lie, has that many bytes free."""
    _require(needed, free_host_bytes(), "memory", what, remedy)


def require_device_memory(needed: int, what: str, remedy: str, devices: Sequence[Any] = ()) -> None:
    """Raises unless each device, or else the default one, has that many bytes free. A CPU's memory is the host's."""
    if needed < _MIN_CHECKED_BYTES:
        return
    for device in devices or jax.device_put(0).devices():
        if "bytes_limit" in (statistics := device.memory_stats() or {}):
            free = statistics["bytes_limit"] - statistics["bytes_in_use"]
            _require(needed, free, f"memory on {device} ({device.device_kind})", what, remedy)
        elif device.platform == "cpu":
            require_memory(needed, what, remedy)
            break


def _require(needed: int, free: int, memory: str, what: str, remedy: str) -> None:
    if needed > free:
        raise JaxworldError(
            f"{what} would need {needed / 1e9:,.1f} GB of {memory}, and {free / 1e9:.1f} GB is free. {remedy}"
        )
