"""The environment in which a rule is evaluated.

A rule is evaluated for all its candidates at once. They form a table, with a row for each slot that `self` ranges over
and a column for each slot that `other` ranges over. A missing axis has length 1. Every value broadcasts to that table,
and a mask says which of its cells are matches. A match's index counts along the rows.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.levels import level_index
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import add_at, level_row, take
from jaxworld.ops.random import HashRng


class PlaceSet(struct.PyTreeNode):
    """The places in each level that have any of a set of tags."""

    pose: Float[Array, "levels places 3"]  # x and y in world units, and yaw in radians; padded with zeros
    count: Int[Array, " levels"]  # places before the padding


class EntityRef(NamedTuple):
    """The value of an expression of entity type: one entity, or none, for each cell of the match table."""

    slot: Int[Array, "#rows #columns"]  # -1 for none
    slot_range: range  # the slots that it can be in
    is_dense: bool = False  # `slot` is the whole range along one axis, so slices can replace gathers
    id: Int[Array, "#rows #columns"] | None = None  # given where the slot may have been reused since it was chosen

    @classmethod
    def over_range(cls, slot_range: range, axis: int) -> "EntityRef":
        """Returns a reference to each slot of a range, laid along one axis of the table."""
        slots = jnp.arange(slot_range.start, slot_range.stop, dtype=jnp.int32)
        return cls(jnp.expand_dims(slots, 1 - axis), slot_range, is_dense=True)

    def read(self, field: Array) -> Array:
        """Returns each entity's entry of a field. It is zero for no entity, and for a slot past the field's end."""
        start = self.slot_range.start
        stop = self.slot_range.stop
        if len(field) < stop:
            field = jnp.pad(field, (0, stop - len(field)))
        if self.is_dense:
            return field[start:stop].reshape(self.slot.shape)
        return jnp.where(self.slot >= 0, take(field, jnp.maximum(self.slot, 0)), jnp.zeros((), field.dtype))

    def sum_by_slot(self, values: Float[Array, "rows columns"]) -> Float[Array, " range"]:
        """Returns, for each slot of the range, the sum over the cells that refer to it."""
        if self.is_dense:
            return jnp.sum(values, self._broadcast_axes).reshape(-1)
        return add_at(jnp.zeros(len(self.slot_range), values.dtype), self._range_offsets(values.shape), values)

    def first_match(self, mask: Bool[Array, "rows columns"]) -> tuple[Int[Array, " range"], Bool[Array, " range"]]:
        """Returns, for each slot of the range, the index of the first match that refers to it, and if there is one."""
        no_match = mask.size
        index = jnp.where(mask, jnp.arange(mask.size, dtype=jnp.int32).reshape(mask.shape), no_match)
        if self.is_dense:
            first = jnp.min(index, self._broadcast_axes).reshape(-1)
        else:
            first = jnp.full(len(self.slot_range), no_match, jnp.int32)
            first = first.at[self._range_offsets(mask.shape)].min(index, mode="drop")
        return jnp.minimum(first, no_match - 1), first < no_match

    @property
    def _broadcast_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in (0, 1) if self.slot.shape[axis] == 1)

    def _range_offsets(self, shape: tuple[int, ...]) -> Int[Array, "rows columns"]:
        """Returns each cell's slot as an index into the range. No entity gives an index past the end."""
        offsets = jnp.where(self.slot >= 0, self.slot - self.slot_range.start, len(self.slot_range))
        return jnp.broadcast_to(offsets, shape)


@dataclasses.dataclass(frozen=True)
class Scope:
    """Everything that an expression or an effect can see."""

    world: World
    state: State  # as the effects so far have left it
    action: Action
    place_sets: Mapping[str, PlaceSet]
    rng: HashRng
    event_ids: Int[Array, " slots"]  # the id in each slot when this tick's events happened
    entities_before: Entities  # as they were when the rule began
    mask: Bool[Array, "rows columns"]  # which cells of the table are matches
    bindings: Mapping[str, Any]  # an EntityRef or an array for `self`, `other`, each local and each captured value
    trigger_sets: Mapping[str, Bool[Array, "levels triggers"]] = dataclasses.field(default_factory=dict)
    stage_name: str = ""  # the key of `state.memory` under which the rules keep theirs
    is_reset: bool = False  # whether these are the spawns that run in `reset`
    # In a world with softness: zeros, with the gradient of how nearly the condition holds in each cell
    mask_gradient: Float[Array, "rows columns"] | None = None

    @classmethod
    def create(
        cls, world: World, state: State, action: Action, place_sets: Mapping[str, PlaceSet], key: PRNGKeyArray
    ) -> "Scope":
        """Returns a scope with a single match and no bindings."""
        return cls(
            world=world,
            state=state,
            action=action,
            place_sets=place_sets,
            rng=HashRng.from_key(key),
            event_ids=state.entities.id,
            entities_before=state.entities,
            mask=jnp.ones((1, 1), bool),
            bindings={},
        )

    def replace(self, **changes: Any) -> "Scope":
        """Returns a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def starting_from(self, state: State) -> "Scope":
        """Returns the scope for a rule, or a traced branch of one, that begins in this state."""
        return self.replace(state=state, entities_before=state.entities)

    def bind(self, name: str, value: Any) -> "Scope":
        """Returns the scope with one more binding."""
        return self.replace(bindings={**self.bindings, name: value})

    def where(self, condition: Bool[Array, "#rows #columns"]) -> "Scope":
        """Returns the scope with only the matches for which a condition holds."""
        return self.replace(mask=self.mask & condition)

    def gather(self, values: Array, matches: Int[Array, " n"]) -> Array:
        """Returns the entries of `values`, which broadcast to the table, at some indices of matches."""
        if values.size == 1:
            return jnp.broadcast_to(values.reshape(()), matches.shape)
        return take(jnp.broadcast_to(values, self.mask.shape).ravel(), matches)

    def select_matches(self, matches: Int[Array, " n"], wanted: Bool[Array, " n"]) -> "Scope":
        """Returns a scope with a row for each given match. Matches may repeat, and each row has its own draws."""

        def select(value: Any) -> Any:
            if value is None:
                return None
            if isinstance(value, EntityRef):
                return EntityRef(select(value.slot), value.slot_range, id=select(value.id))
            return self.gather(value, matches)[:, None]

        bindings = {name: select(value) for name, value in self.bindings.items()}
        return self.replace(mask=wanted[:, None], bindings=bindings)

    def triggers(self, trigger_set: str) -> Bool[Array, " triggers"]:
        """Returns which of the current level's triggers are in a set."""
        return level_row(self.trigger_sets[trigger_set], self.state.terrain.index)

    def places(self, place_set: str) -> tuple[Float[Array, "places 3"], Bool[Array, " places"]]:
        """Returns the poses of a set's places in the current level, and which rows are places and not padding."""
        places = self.place_sets[place_set]
        levels = self.world.levels
        index = level_index(levels, self.state.level) if len(levels) > 1 else 0
        return take(places.pose, index), jnp.arange(places.pose.shape[1]) < take(places.count, index)
