"""Refuses work that cannot fit in memory, before the system kills the process for it."""

import math
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxworld.core.errors import JaxworldError


def tree_bytes(tree: Any) -> int:
    """The size of a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _free_bytes() -> int:
    if (device := jax.local_devices()[0].memory_stats()) and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    free = psutil.virtual_memory().available
    try:  # a container or a cluster job may have less than its machine
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return free
    return min(free, limit - psutil.Process().memory_info().rss)


def require_memory(needed: int, what: str, remedy: str) -> None:
    if needed > (free := _free_bytes()):
        raise JaxworldError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free. {remedy}"
        )
