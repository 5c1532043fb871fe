"""What a rule sees as it is traced. Its matches form a table, with `self` down the rows and `other` along them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.action import Action
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import add_at, level_row, take
from jaxworld.ops.random import HashRng


class Marks(struct.PyTreeNode):
    """The places with some tags."""

    pose: Float[Array, "levels most 3"]  # x, y and yaw
    count: Int[Array, " levels"]


class Subject(NamedTuple):
    """An entity for each match."""

    slot: Int[Array, "#rows #columns"]  # -1 for nobody
    run: range  # the slots that it can be in
    whole: bool = False  # `slot` is just the run laid along an axis, so slices can stand in for gathers
    id: Int[Array, "#rows #columns"] | None = None  # where the slot may have been reused since it was chosen

    @classmethod
    def along(cls, run: range, axis: int) -> "Subject":
        return cls(jnp.expand_dims(jnp.arange(run.start, run.stop, dtype=jnp.int32), 1 - axis), run, whole=True)

    def read(self, field: Array) -> Array:
        """Zero for nobody, and for slots that the field does not reach."""
        field = jnp.pad(field, (0, self.run.stop - len(field))) if len(field) < self.run.stop else field
        if self.whole:
            return field[self.run.start : self.run.stop].reshape(self.slot.shape)
        return jnp.where(self.slot >= 0, take(field, jnp.maximum(self.slot, 0)), jnp.zeros((), field.dtype))

    def total(self, values: Float[Array, "rows columns"]) -> Float[Array, " run"]:
        """Each slot's sum over its matches."""
        if self.whole:
            return jnp.sum(values, self._shared_axes).reshape(-1)
        return add_at(jnp.zeros(len(self.run), values.dtype), self._places(values), values)

    def first(self, mask: Bool[Array, "rows columns"]) -> tuple[Int[Array, " run"], Bool[Array, " run"]]:
        """Each slot's first match, counted along the rows, and whether it has one."""
        order = jnp.where(mask, jnp.arange(mask.size, dtype=jnp.int32).reshape(mask.shape), mask.size)
        if self.whole:
            least = jnp.min(order, self._shared_axes).reshape(-1)
        else:
            least = jnp.full(len(self.run), mask.size, jnp.int32).at[self._places(mask)].min(order, mode="drop")
        return jnp.minimum(least, mask.size - 1), least < mask.size

    @property
    def _shared_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in (0, 1) if self.slot.shape[axis] == 1)

    def _places(self, table: Array) -> Int[Array, "rows columns"]:
        return jnp.broadcast_to(jnp.where(self.slot >= 0, self.slot - self.run.start, len(self.run)), table.shape)


@dataclasses.dataclass(frozen=True)
class Scope:
    world: World
    state: State
    action: Action
    marks: Mapping[str, Marks]
    dice: HashRng
    event_ids: Int[Array, " slots"]  # who was in each slot when this tick's events happened
    before: Entities  # as the rule began
    mask: Bool[Array, "rows columns"]  # the matches that count
    bound: Mapping[str, Any]  # a Subject or an array for self, other, and each local or kept name
    wires: Mapping[str, Bool[Array, "levels triggers"]] = dataclasses.field(default_factory=dict)
    opening: bool = False
    slope: Float[Array, "rows columns"] | None = None  # with softness: zero, with the gradient of each match's degree

    @classmethod
    def start(cls, world: World, state: State, action: Action, marks: Mapping[str, Marks], key: Array) -> "Scope":
        entities, once = state.entities, jnp.ones((1, 1), bool)
        return cls(world, state, action, marks, HashRng.of(key), entities.id, entities, once, {})

    def replace(self, **changes: Any) -> "Scope":
        return dataclasses.replace(self, **changes)

    def where(self, condition: Bool[Array, "#rows #columns"]) -> "Scope":
        return self.replace(mask=self.mask & condition)

    def pick(self, values: Array, matches: Int[Array, " n"]) -> Array:
        """The values of some matches, counted along the rows."""
        if values.size == 1:
            return jnp.broadcast_to(values.reshape(()), matches.shape)
        return take(jnp.broadcast_to(values, self.mask.shape).ravel(), matches)

    def narrowed(self, matches: Int[Array, " n"], wanted: Bool[Array, " n"]) -> "Scope":
        """One row for each of the given matches, which may repeat. Each row draws its own chance."""

        def narrow(value: Any) -> Any:
            if isinstance(value, Subject):
                return Subject(narrow(value.slot), value.run, id=narrow(value.id))
            return None if value is None else self.pick(value, matches)[:, None]

        return self.replace(mask=wanted[:, None], bound={name: narrow(value) for name, value in self.bound.items()})

    def triggers(self, tags: str) -> Bool[Array, " triggers"]:
        """Which of this level's have the tags."""
        return level_row(self.wires[tags], self.state.terrain.index)

    def places(self, tags: str) -> tuple[Float[Array, "most 3"], Bool[Array, " most"]]:
        """This level's poses with the tags, and which of them are real."""
        marks, levels = self.marks[tags], self.world.levels
        index = jnp.argmax(jnp.array(levels) == self.state.level) if len(levels) > 1 else 0
        return take(marks.pose, index), jnp.arange(marks.pose.shape[1]) < take(marks.count, index)
