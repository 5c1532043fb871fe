"""Bounded queues of what is to happen later, kept in the stage's memory."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take

STAGE = "rules"  # the name under which a world holds the stage, and so a state its memory

# Columns by name. "due" is the tick at which an entry is due, or -1 where there is none.
Queue = dict[str, Array]


def recall(state: State, name: str) -> Any:
    return state.memory[STAGE][name]


def remember(state: State, name: str, value: Any) -> State:
    return state.replace(memory=state.memory | {STAGE: state.memory[STAGE] | {name: value}})


def empty_queue(room: int, dtypes: Mapping[str, Any]) -> Queue:
    return {"due": jnp.full(room, -1, jnp.int32)} | {name: jnp.zeros(room, dtype) for name, dtype in dtypes.items()}


def widened(queue: Queue, room: int, ids: Int[Array, " slots"]) -> Queue:
    """With more room, and with each noted entity in the slot that has its id now."""
    if (more := room - len(queue["due"])) < 0:
        raise JaxworldValueError(
            "this state has more room for delayed rules than its world. Use the `slots` that it had."
        )
    queue = {name: jnp.pad(column, (0, more), constant_values=-(name == "due")) for name, column in queue.items()}
    for name in [name for name in queue if f"{name}/id" in queue]:
        is_it = (queue[f"{name}/id"][:, None] == ids[None]) & (queue[name] >= 0)[:, None]
        queue[name] = jnp.where(is_it.any(axis=1), jnp.argmax(is_it, axis=1).astype(jnp.int32), queue[name])
    return queue


def enqueue(state: State, name: str, wanted: Bool[Array, "*n"], columns: Mapping[str, Array], is_capped: bool) -> State:
    """Entries that find no room add to `state.overflow`, unless the queue is capped on purpose."""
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
    state = remember(state, name, queue)
    return state if is_capped else overflowed(state, jnp.sum(wanted) - jnp.sum(filled))


def due(state: State, name: str) -> Bool[Array, " room"]:
    ticks = recall(state, name)["due"]
    return (ticks >= 0) & (ticks <= state.tick)


def dequeue(state: State, name: str, done: Bool[Array, " room"]) -> State:
    queue = recall(state, name)
    return remember(state, name, queue | {"due": jnp.where(done, -1, queue["due"])})


def overflowed(state: State, lost: Array) -> State:
    """The count stops short of wrapping round."""
    return state.replace(overflow=jnp.minimum(state.overflow + lost.astype(jnp.int32), 2**30))
