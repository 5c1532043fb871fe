"""The rules stage's memory, and the bounded queues in it that hold delayed matches and blocked spawns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take

_FREE = -1  # the "due" of a row that holds no entry
_MAX_OVERFLOW = 2**30  # the count stops here, short of wrapping round

# A table of columns by name, each `[capacity]`, whose rows are in no order. The column "due" holds the tick at which an
# entry is due. A captured entity takes two columns: its slot under `name`, and its id under `id_column(name)`.
Queue = dict[str, Array]


class MemoryEntry(NamedTuple):
    """The address of `state.memory[stage_name][key]`."""

    stage_name: str
    key: str

    def read(self, state: State) -> Any:
        """Returns the entry's value."""
        return state.memory[self.stage_name][self.key]

    def write(self, state: State, value: Any) -> State:
        """Returns the state with a new value in the entry."""
        stage_memory = state.memory[self.stage_name] | {self.key: value}
        return state.replace(memory=state.memory | {self.stage_name: stage_memory})


def id_column(name: str) -> str:
    """Returns the name of the column that holds the id of a captured entity."""
    return f"{name}/id"


def empty_queue(capacity: int, dtypes: Mapping[str, Any]) -> Queue:
    """Returns a queue with no entries, which has the given columns beside "due"."""
    columns = {name: jnp.zeros(capacity, dtype) for name, dtype in dtypes.items()}
    return {"due": jnp.full(capacity, _FREE, jnp.int32)} | columns


def enqueue(
    state: State, entry: MemoryEntry, wanted: Bool[Array, "*n"], columns: Mapping[str, Array], is_capped: bool
) -> State:
    """Copies the wanted rows of `columns`, which broadcast to `wanted`, into a queue's free rows.

    Rows that do not fit add to `state.overflow`, unless the queue is capped on purpose.
    """
    queue = entry.read(state)
    is_free = queue["due"] < 0
    # The nth free row takes the nth wanted row.
    rank = jnp.maximum(jnp.cumsum(is_free, dtype=jnp.int32) - 1, 0)
    source, exists = nth_true(wanted.ravel(), rank)
    is_filled = is_free & exists
    updated = {}
    for name, old in queue.items():
        new = take(jnp.broadcast_to(columns[name], wanted.shape).ravel(), source)
        updated[name] = jnp.where(is_filled, new, old).astype(old.dtype)
    state = entry.write(state, updated)
    return state if is_capped else add_overflow(state, jnp.sum(wanted) - jnp.sum(is_filled))


def is_due(state: State, entry: MemoryEntry) -> Bool[Array, " capacity"]:
    """Returns which rows of a queue hold an entry whose tick has come."""
    due = entry.read(state)["due"]
    return (due >= 0) & (due <= state.tick)


def dequeue(state: State, entry: MemoryEntry, rows: Bool[Array, " capacity"]) -> State:
    """Frees some rows of a queue."""
    queue = entry.read(state)
    return entry.write(state, queue | {"due": jnp.where(rows, _FREE, queue["due"])})


def add_overflow(state: State, dropped: Array) -> State:
    """Adds to `state.overflow`, which counts what found no room."""
    return state.replace(overflow=jnp.minimum(state.overflow + dropped.astype(jnp.int32), _MAX_OVERFLOW))


def grow_queue(queue: Queue, capacity: int, ids: Int[Array, " slots"]) -> Queue:
    """Pads a saved queue to a larger capacity, and points each captured entity at the slot that has its id now."""
    extra = capacity - len(queue["due"])
    if extra < 0:
        raise JaxworldValueError(
            "this state has more room for delayed rules than its world. Use the `slots` that it had."
        )
    grown = {}
    for name, column in queue.items():
        grown[name] = jnp.pad(column, (0, extra), constant_values=_FREE if name == "due" else 0)
    for name in queue:
        if id_column(name) in queue:
            has_id = (grown[id_column(name)][:, None] == ids[None]) & (grown[name] >= 0)[:, None]
            grown[name] = jnp.where(has_id.any(axis=1), jnp.argmax(has_id, axis=1).astype(jnp.int32), grown[name])
    return grown
