"""Who can see whom."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxworld.core.arrays import take
from jaxworld.core.protocols import STOPS_SIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World

_EYE = 0.75  # of a body's height


def in_sight(
    world: World, state: State, looker: Int[Array, "*n"], target: Int[Array, "*n"], asked: Bool[Array, "*n"]
) -> Bool[Array, "*n"]:
    """Whether the terrain leaves a line free between two slots' eyes, whichever way they face. False unless asked."""
    entities = state.entities

    def eye(slot: Array) -> Array:
        return take(entities.position, slot).at[..., 2].add(_EYE * take(world.kinds.height, take(entities.kind, slot)))

    ray = jnp.where(asked[..., None], eye(target) - eye(looker), 0.0)
    return asked & (world.terrain.trace(state.terrain, take(entities.cell, looker), eye(looker), ray, STOPS_SIGHT) >= 1)
