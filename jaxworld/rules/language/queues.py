"""Bounded queues of what is to happen later, kept in the stage's memory."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxworld.core.arrays import take
from jaxworld.core.bits import nth_true
from jaxworld.core.state import State

STAGE = "rules"  # the name under which a world holds the stage, and so a state its memory
LEAST_ROOM = 16

# Columns by name. "due" is the tick at which an entry is due, or -1 where there is none.
Queue = dict[str, Array]


def recall(state: State, name: str) -> Any:
    return state.memory[STAGE][name]


def remember(state: State, name: str, value: Any) -> State:
    return state.replace(memory=state.memory | {STAGE: state.memory[STAGE] | {name: value}})


def empty_queue(room: int, dtypes: Mapping[str, Any]) -> Queue:
    return {"due": jnp.full(room, -1, jnp.int32)} | {name: jnp.zeros(room, dtype) for name, dtype in dtypes.items()}


def enqueue(state: State, name: str, wanted: Bool[Array, "*n"], columns: Mapping[str, Array]) -> State:
    """Entries that find no room add to `state.overflow`."""
    queue = recall(state, name)
    free = queue["due"] < 0
    source, exists = nth_true(wanted.ravel(), jnp.maximum(jnp.cumsum(free, dtype=jnp.int32) - 1, 0))
    filled = free & exists
    queue = {
        column: jnp.where(filled, take(jnp.broadcast_to(columns[column], wanted.shape).ravel(), source), old).astype(
            old.dtype
        )
        for column, old in queue.items()
    }
    return remember(overflowed(state, jnp.sum(wanted) - jnp.sum(filled)), name, queue)


def due(state: State, name: str) -> Bool[Array, " room"]:
    ticks = recall(state, name)["due"]
    return (ticks >= 0) & (ticks <= state.tick)


def dequeue(state: State, name: str, done: Bool[Array, " room"]) -> State:
    queue = recall(state, name)
    return remember(state, name, queue | {"due": jnp.where(done, -1, queue["due"])})


def overflowed(state: State, lost: Array) -> State:
    return state.replace(overflow=state.overflow + lost.astype(jnp.int32))
