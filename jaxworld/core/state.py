"""The one pytree that holds everything about a world that can change."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.display import Shown
from jaxworld.ops.masks import tree_where
from jaxworld.ops.trees import LABEL

TICKS_A_SECOND = 35

# The attributes by which a player's eye lags behind its feet. All are 0 at rest.
EYE_ATTRIBUTES = ("eye_offset", "eye_sink", "eye_rise")


class Entities(struct.PyTreeNode):
    """Players, monsters and things, in fixed slots. Players take the first ones."""

    id: Int[Array, " slots"]  # from 1, never reused in an episode; 0 in a slot that was never used
    kind: Int[Array, " slots"]  # row of world.kinds
    active: Bool[Array, " slots"]
    position: Float[Array, "slots 3"]  # of the feet, in world units, z up
    velocity: Float[Array, "slots 3"]  # units a tick
    yaw: Float[Array, " slots"]  # radians, counter-clockwise from +x
    pitch: Float[Array, " slots"]  # radians, up is +
    health: Float[Array, " slots"]
    activity: Int[Array, " slots"]  # an Activity: which of its kind's clips it plays
    since: Int[Array, " slots"]  # the tick at which that clip began
    cell: Int[Array, " slots"]  # derived from the position: the terrain's triangle or voxel
    floor: Float[Array, " slots"]  # derived from the position: the height that the body would rest at
    # One entry a slot, or one a player for what only players have, such as how long a key has been held.
    attributes: dict[str, Array]

    @property
    def grounded(self) -> Bool[Array, " slots"]:
        return self.position[..., 2] <= self.floor

    def head(self, count: int) -> "Entities":
        """The first `count` slots."""
        return self.run(range(count))

    def run(self, slots: range) -> "Entities":
        return jax.tree.map(lambda field: field[slots.start : slots.stop], self)

    def with_run(self, slots: range, **fields: Array) -> "Entities":
        return self._written(lambda field, rows: overwrite_rows(field, rows, slots.start), fields)

    def with_head(self, **fields: Array) -> "Entities":
        """Overwrites the first slots of the named fields or attributes, as many as each value has rows."""
        return self._written(overwrite_rows, fields)

    def with_slot(self, slot: Int[Array, "*n"] | int, **fields: Any) -> "Entities":
        """Overwrites the named fields or attributes at a slot. A slot past a field's end changes nothing."""
        return self._written(
            lambda field, value: field.at[slot].set(jnp.asarray(value, field.dtype), mode="drop"), fields
        )

    def with_rows_where(self, mask: Bool[Array, " n"], start: int, **fields: Any) -> "Entities":
        """Overwrites the named fields or attributes in the slots from `start` on, where the mask is set."""

        def write(field: Array, value: Any) -> Array:
            old = field[start : start + len(mask)]
            new = jnp.broadcast_to(value, (len(mask), *field.shape[1:]))[: len(old)].astype(field.dtype)
            return overwrite_rows(field, tree_where(mask[: len(old)], new, old), start) if len(old) else field

        return self._written(write, fields)

    def _written(self, write: Callable[[Array, Any], Array], fields: dict[str, Any]) -> "Entities":
        attributes = dict(self.attributes)
        changed: dict[str, Any] = {}
        for name, value in fields.items():
            if name in attributes:
                attributes[name] = write(attributes[name], value)
            else:
                changed[name] = write(getattr(self, name), value)
        return self.replace(attributes=attributes, **changed)


def overwrite_rows(field: Array, rows: Array, start: int = 0) -> Array:
    rows = rows.astype(field.dtype)
    return rows if len(rows) == len(field) else jax.lax.dynamic_update_slice_in_dim(field, rows, start, axis=0)


class State(struct.PyTreeNode, Shown):
    """One world at one tick. Equal states have equal futures."""

    entities: Entities
    terrain: Any  # only what can change; its type is the terrain's own
    variables: dict[str, Array]  # the rules' own
    memory: dict[str, Any]  # private to a stage, keyed by its name
    events: dict[str, Array]  # what happened in this tick; cleared before the next
    level: Int[Array, ""]  # one of world.levels
    tick: Int[Array, ""]  # since the episode began
    key: PRNGKeyArray  # with the tick, the source of all chance
    next_id: Int[Array, ""]
    overflow: Int[Array, ""]  # spawns, delayed effects and edits that found no room; auto-reset keeps the count
    reward: Float[Array, " players"]  # this tick's
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    # Of the world as it was made, before any change of stages
    fingerprint: str = struct.field(pytree_node=False, metadata=LABEL)

    @property
    def ended(self) -> Bool[Array, ""]:
        return jnp.logical_or(self.terminated, self.truncated)

    def cleared(self) -> "State":
        """With no events and no reward, as a tick begins."""
        return self.replace(events=jax.tree.map(jnp.zeros_like, self.events), reward=jnp.zeros_like(self.reward))
