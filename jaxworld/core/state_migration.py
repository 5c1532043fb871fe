"""Fits a state that jaxworld 0.1 saved to its world, which may have more slots now that they follow from its rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError

if TYPE_CHECKING:
    from jaxworld.core.world import World


def widened(world: World, state: State) -> State:
    """One state or a batch. A stage whose memory has room of its own gives that by `widened(world, state)`."""
    slots, kinds = jnp.shape(state.entities.id)[-1], world.kinds
    if slots != kinds.pool_ends[-1]:
        if (slots,) != kinds.earlier_pool_ends[-1:]:
            raise JaxworldValueError(
                f"this state has {slots:,} entity slots, and {world.name} has {kinds.pool_ends[-1]:,}. "
                "Make the world with the `slots` that the state was made with."
            )
        state = _with_all_slots(world, state)
    for name, stage in world.stage_table.items():
        if hasattr(stage, "widened") and name in state.memory:
            state = stage.widened(world, state)
    return state


def _with_all_slots(world: World, state: State) -> State:
    """Each pool keeps its entities in its first slots."""
    kinds, axis = world.kinds, jnp.ndim(state.tick)
    sizes = np.diff(kinds.earlier_pool_ends, prepend=0)
    places = np.concatenate([kinds.slots(pool).start + np.arange(size) for pool, size in enumerate(sizes)])
    fresh = jax.eval_shape(lambda world: world.reset(jax.random.key(0)), world)

    def widen(old: Array, new: jax.ShapeDtypeStruct) -> Array:
        if old.shape[axis:] == new.shape:
            return old
        where = (*[slice(None)] * axis, places[: old.shape[axis]])
        return jnp.zeros((*old.shape[:axis], *new.shape), old.dtype).at[where].set(old)

    entities, events = jax.tree.map(widen, (state.entities, state.events), (fresh.entities, fresh.events))
    return state.replace(entities=entities, events=events)
