"""Keeps the processes of `jax.distributed` in step. All of them must make the same calls in the same order."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxworld.errors import JaxworldError

T = TypeVar("T")

_SHORT_MESSAGE_BYTES = 256  # a message this short takes one exchange


def is_single_process() -> bool:
    """Returns whether this is the only process. Unlike `jax.process_count`, it does not start JAX to find out."""
    return not jax.distributed.is_initialized() or jax.process_count() == 1


def is_main_process() -> bool:
    """Returns whether this is process 0."""
    return is_single_process() or jax.process_index() == 0


def all_gather(value: Any) -> list[Any]:
    """Returns the `value` of every process, in order. Values must be serialisable as JSON."""
    if is_single_process():
        return [value]
    message = json.dumps(value).encode()
    sized = _exchange(len(message).to_bytes(4) + message, _SHORT_MESSAGE_BYTES)
    longest = max(int.from_bytes(row[:4]) for row in sized)
    rows = (
        [row[4:] for row in sized]
        if longest + 4 <= _SHORT_MESSAGE_BYTES
        else _exchange(message, 2 ** longest.bit_length())
    )
    return [json.loads(row) for row in rows]


def _exchange(message: bytes, size: int) -> list[bytes]:
    rows = multihost_utils.process_allgather(np.frombuffer(message[:size].ljust(size), np.uint8))
    return [row.tobytes() for row in rows]


def run_on_all(action: Callable[[], T]) -> T:
    """Runs local work in each process. If it fails in any, it raises in all, so that none is left waiting."""
    if is_single_process():
        return action()
    try:
        result = action()
    except Exception as error:
        all_gather(str(error) if isinstance(error, JaxworldError) else f"{type(error).__name__}: {error}")
        raise
    for process, failure in enumerate(all_gather(None)):
        if failure is not None:
            raise JaxworldError(f"{failure} (in process {process})")
    return result


def run_on_main(action: Callable[[], object]) -> None:
    """Runs local work, such as a write, in process 0. The others wait for it and share its failure."""
    run_on_all(action if is_main_process() else lambda: None)
