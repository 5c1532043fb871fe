"""Migrates a state that jaxworld 0.1 saved.

That release gave a fixed number of slots to whatever rules spawn. The number now follows from the rules, so the same
world can have more slots than its saved states.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError

if TYPE_CHECKING:
    from jaxworld.core.world import World


def migrate_state(world: World, state: State) -> State:
    """Pads one state, or a batch, to the world's slots.

    A stage whose memory depends on the number of slots pads it in a method `widened(world, state)`.
    """
    kinds = world.kinds
    slots = jnp.shape(state.entities.id)[-1]
    if slots != kinds.pool_ends[-1]:
        if not kinds.earlier_pool_ends or slots != kinds.earlier_pool_ends[-1]:
            raise JaxworldValueError(
                f"this state has {slots:,} entity slots, and {world.label} has {kinds.pool_ends[-1]:,}. "
                "Make the world with the `slots` that the state was made with."
            )
        state = _pad_pools(world, state)
    state = _add_missing(world, state)
    for name, stage in world.stage_table.items():
        if hasattr(stage, "widened") and name in state.memory:
            state = stage.widened(world, state)
    return state


def _add_missing(world: World, state: State) -> State:
    """Gives initial values to the attributes and events, such as counters, that the state's own world did without."""
    spawner: Any = world.spawner
    entities = state.entities
    attributes = {
        name: world.kinds.attributes[name][entities.kind[..., :slots]]
        for name, slots in spawner.attribute_slots
        if name not in entities.attributes
    }
    events = {
        name: jnp.zeros((*jnp.shape(state.tick), *np.atleast_1d(shape)), float if dtype == "float" else dtype)
        for name, shape, dtype in spawner.events
        if name not in state.events
    }
    entities = entities.replace(attributes=entities.attributes | attributes)
    return state.replace(entities=entities, events=state.events | events) if attributes or events else state


def _pad_pools(world: World, state: State) -> State:
    """Moves each pool's entities to the first slots of the larger pool."""
    kinds = world.kinds
    batch_axes = jnp.ndim(state.tick)
    old_sizes = np.diff(kinds.earlier_pool_ends, prepend=0)
    new_slots = np.concatenate([kinds.slots(pool).start + np.arange(size) for pool, size in enumerate(old_sizes)])

    def pad(old: Array, new: jax.ShapeDtypeStruct) -> Array:
        if old.shape[batch_axes:] == new.shape:
            return old
        index = (*[slice(None)] * batch_axes, new_slots[: old.shape[batch_axes]])
        return jnp.zeros((*old.shape[:batch_axes], *new.shape), old.dtype).at[index].set(old)

    shapes = jax.eval_shape(lambda world: world.reset(jax.random.key(0)), world)
    # The world's stages may add attributes and events that the state does not have yet.
    attributes = {name: shapes.entities.attributes[name] for name in state.entities.attributes}
    events = {name: shapes.events[name] for name in state.events}
    entities = jax.tree.map(pad, state.entities, shapes.entities.replace(attributes=attributes))
    return state.replace(entities=entities, events=jax.tree.map(pad, state.events, events))
