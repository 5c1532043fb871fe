"""`State`, the one pytree that holds everything about a world that can change, and its `Entities`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.attributes import EYE_OFFSET, EYE_RISE, EYE_SINK
from jaxworld.core.display import Shown
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.masks import tree_where
from jaxworld.ops.trees import LABEL

TICKS_PER_SECOND = 35

# Whatever puts a player somewhere else sets these to 0, so that the view does not trail behind.
EYE_ATTRIBUTES = (EYE_OFFSET.name, EYE_SINK.name, EYE_RISE.name)


class Entities(struct.PyTreeNode):
    """All players, monsters, projectiles and items, as a struct of arrays with a fixed number of slots.

    The slots are ordered by pool: players, actors, obstacles, projectiles and items. Lengths are in world units, and
    z points up.

    Attributes:
        id: Identifies an entity, int32 `[slots]`. Ids count from 1 and are never reused within an episode. A slot that
            was never used has 0.
        kind: The index into `world.kinds.names`, int32 `[slots]`.
        active: Whether the slot holds an entity, bool `[slots]`. A corpse is still active.
        position: The position of the feet, float `[slots, 3]`.
        velocity: In units per tick, float `[slots, 3]`.
        yaw: In radians counter-clockwise from +x, float `[slots]`.
        pitch: In radians above the horizon, float `[slots]`.
        health: Hit points, float `[slots]`.
        activity: The animation clip that the entity plays, as an `Activity`, int32 `[slots]`.
        since: The tick at which that clip began, int32 `[slots]`.
        cell: The terrain's triangle or voxel that holds the entity, int32 `[slots]`. It is derived from `position`.
        floor: The height at which the body would rest, float `[slots]`. It is derived from `position`.
        attributes: Further float arrays by name, such as "bullets". An attribute's array can be shorter than the
            others: it ends with the last pool that has the attribute.
    """

    id: Int[Array, " slots"]
    kind: Int[Array, " slots"]
    active: Bool[Array, " slots"]
    position: Float[Array, "slots 3"]
    velocity: Float[Array, "slots 3"]
    yaw: Float[Array, " slots"]
    pitch: Float[Array, " slots"]
    health: Float[Array, " slots"]
    activity: Int[Array, " slots"]
    since: Int[Array, " slots"]
    cell: Int[Array, " slots"]
    floor: Float[Array, " slots"]
    attributes: dict[str, Array]

    @property
    def grounded(self) -> Bool[Array, " slots"]:
        """Whether each entity stands on its floor, bool `[slots]`."""
        return self.position[..., 2] <= self.floor

    def head(self, count: int) -> "Entities":
        """Selects the first slots.

        Args:
            count: The number of slots. For example, `world.seats` selects the players.

        Returns:
            The entities in those slots.
        """
        return self.in_range(range(count))

    def in_range(self, slots: range) -> "Entities":
        """Selects a contiguous range of slots.

        Args:
            slots: The range, such as `world.kinds.slots(pool)`.

        Returns:
            The entities in those slots. An attribute that ends before the range is empty.
        """
        return jax.tree.map(lambda field: field[slots.start : slots.stop], self)

    def with_head(self, **fields: Array) -> "Entities":
        """Overwrites the first slots of some fields or attributes.

        Args:
            **fields: The new rows, by the name of a field or an attribute. Each array overwrites as many slots as it
                has rows, and is cast to the field's dtype.

        Returns:
            The updated entities.
        """
        return self._update(overwrite_rows, fields)

    def with_range(self, slots: range, **fields: Array) -> "Entities":
        """Overwrites a contiguous range of slots in some fields or attributes.

        Args:
            slots: The range.
            **fields: The new rows, `[len(slots), ...]`, by the name of a field or an attribute.

        Returns:
            The updated entities.
        """
        return self._update(lambda field, rows: overwrite_rows(field, rows, slots.start), fields)

    def with_slot(self, slot: Int[Array, "*n"] | int, **fields: Any) -> "Entities":
        """Overwrites some fields or attributes of one entity, as in `entities.with_slot(0, health=50, bullets=10)`.

        Args:
            slot: The slot, or an array of slots. A slot past the end of a field leaves that field unchanged.
            **fields: The new values, by the name of a field or an attribute.

        Returns:
            The updated entities.
        """

        def write(field: Array, value: Any) -> Array:
            return field.at[slot].set(jnp.asarray(value, field.dtype), mode="drop")

        return self._update(write, fields)

    def with_rows_where(self, mask: Bool[Array, " n"], start: int, **fields: Any) -> "Entities":
        """Overwrites some fields or attributes in the slots that a mask selects.

        Args:
            mask: Selects among the `n` slots from `start` on.
            start: The slot that `mask[0]` refers to.
            **fields: The new values, each broadcastable to `[n, ...]`, by the name of a field or an attribute.

        Returns:
            The updated entities.
        """

        def write(field: Array, value: Any) -> Array:
            old = field[start : start + len(mask)]
            if not len(old):
                return field
            new = jnp.broadcast_to(value, (len(mask), *field.shape[1:]))[: len(old)].astype(field.dtype)
            return overwrite_rows(field, tree_where(mask[: len(old)], new, old), start)

        return self._update(write, fields)

    def _update(self, write: Callable[[Array, Any], Array], values: dict[str, Any]) -> "Entities":
        attributes = dict(self.attributes)
        fields: dict[str, Any] = {}
        for name, value in values.items():
            if name in attributes:
                attributes[name] = write(attributes[name], value)
            else:
                fields[name] = write(getattr(self, name), value)
        return self.replace(attributes=attributes, **fields)


def overwrite_rows(field: Array, rows: Array, start: int = 0) -> Array:
    """Returns `field` with `rows` written at `start`, in the field's dtype."""
    rows = rows.astype(field.dtype)
    if len(rows) == len(field):
        return rows
    return jax.lax.dynamic_update_slice_in_dim(field, rows, start, axis=0)


class State(struct.PyTreeNode, Shown):
    """One world at one tick, as an immutable pytree.

    Equal states have equal futures under equal actions. `state.replace(...)` returns a modified copy.

    Attributes:
        entities: The players, monsters, projectiles and items.
        terrain: The part of the terrain that can change, such as the heights of doors. Its type depends on the terrain.
        variables: The world file's variables by name, each a float scalar.
        memory: The private memory of each stage that has any, under the stage's name.
        events: What happened in this tick, by name. A world has only the events that it can cause. "fired", "struck",
            "damage", "died" and "taken" are indexed by entity slot, and "triggered" by trigger. The events that a
            user's stage declares are indexed by entity slot too.
        level: The current level, one of `world.levels`.
        tick: The number of ticks since the episode began. A second has 35.
        key: Together with `tick`, the source of all randomness. Replace it to draw another future.
        next_id: The id of the next entity to spawn.
        overflow: How many spawns, delayed effects and voxel edits were dropped for lack of room since `world.reset`.
            Auto-reset keeps the count. It is at least 2**30 if an ACS script could not go on.
        reward: Each player's reward for this tick, float `[players]`.
        terminated: Whether the episode has reached an end of the task, such as a death or an exit.
        truncated: Whether the episode has reached its time limit.
        fingerprint: The fingerprint of the world as it was made, before any change of stages. It is static.
    """

    entities: Entities
    terrain: Any
    variables: dict[str, Array]
    memory: dict[str, Any]
    events: dict[str, Array]
    level: Int[Array, ""]
    tick: Int[Array, ""]
    key: PRNGKeyArray
    next_id: Int[Array, ""]
    overflow: Int[Array, ""]
    reward: Float[Array, " players"]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    fingerprint: str = struct.field(pytree_node=False, metadata=LABEL)

    @property
    def ended(self) -> Bool[Array, ""]:
        """Whether the episode is terminated or truncated."""
        return jnp.logical_or(self.terminated, self.truncated)

    def with_events(self, **events: Any) -> "State":
        """Overwrites the first slots of some events, as in `state.with_events(bitten=is_near)`.

        Args:
            **events: The new rows, by the event's name. Each array overwrites as many slots as it has rows, and is
                cast to the event's dtype.

        Returns:
            The updated state.

        Raises:
            JaxworldValueError: If the state has no such event, or an array does not fit it.
        """
        updated = dict(self.events)
        for name, value in events.items():
            if name not in updated:
                raise JaxworldValueError(
                    f'there is no event {name!r}. A stage declares it: events = {{"{name}": bool}}'
                )
            rows = jnp.asarray(value)
            event = updated[name]
            if rows.ndim != event.ndim or len(rows) > len(event):
                raise JaxworldValueError(
                    f"the event {name!r} takes rows for some first slots of its shape {event.shape}, not {rows.shape}"
                )
            updated[name] = overwrite_rows(event, rows)
        return self.replace(events=updated)

    def cleared(self) -> "State":
        """Resets the outputs of a tick, as the start of each tick does.

        Returns:
            The state with all events and the reward set to zero.
        """
        return self.replace(events=jax.tree.map(jnp.zeros_like, self.events), reward=jnp.zeros_like(self.reward))
