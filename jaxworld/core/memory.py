"""Refuses work that cannot fit in memory, before the system kills the process for it."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxworld.backend.limits import free_host_bytes
from jaxworld.core.errors import JaxworldError

_MIN_CHECKED_BYTES = 2**27  # asking what is free takes a millisecond or two, which a short rollout would notice


def tree_bytes(tree: Any) -> int:
    """The size of a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require_memory(needed: int, what: str, remedy: str) -> None:
    """Raises unless the host's memory, where NumPy arrays lie, has that many bytes free."""
    _require(needed, free_host_bytes(), "memory", what, remedy)


def require_device_memory(needed: int, what: str, remedy: str, devices: Sequence[Any] = ()) -> None:
    """Raises unless each device, or else the default one, has that many bytes free. A CPU's memory is the host's."""
    if needed < _MIN_CHECKED_BYTES:
        return
    for device in devices or jax.device_put(0).devices():
        if "bytes_limit" in (figures := device.memory_stats() or {}):
            free = figures["bytes_limit"] - figures["bytes_in_use"]
            _require(needed, free, f"memory on {device} ({device.device_kind})", what, remedy)
        elif device.platform == "cpu":
            require_memory(needed, what, remedy)
            break


def _require(needed: int, free: int, memory: str, what: str, remedy: str) -> None:
    if needed > free:
        raise JaxworldError(
            f"{what} would need {needed / 1e9:,.1f} GB of {memory}, and {free / 1e9:.1f} GB is free. {remedy}"
        )
