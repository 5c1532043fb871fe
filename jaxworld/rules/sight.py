"""Who can see whom."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.core.arrays import search_where, take
from jaxworld.core.protocols import STOPS_SIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World

_EYE = 0.75  # of a body's height
_GROUP = 4


def in_sight(
    world: World, state: State, looker: Int[Array, "*n"], target: Int[Array, "*n"], asked: Bool[Array, "*n"]
) -> Bool[Array, "*n"]:
    """Whether the terrain leaves a line free between two slots' eyes, whichever way they face. False unless asked."""
    world, state = lax.stop_gradient((world, state))
    entities = state.entities

    def eye(slot: Array) -> Array:
        return take(entities.position, slot).at[..., 2].add(_EYE * take(world.kinds.height, take(entities.kind, slot)))

    def look(pairs: Int[Array, " n"], exists: Bool[Array, " n"]) -> Bool[Array, " n"]:
        one, other = take(looker.ravel(), pairs), take(target.ravel(), pairs)
        ray = jnp.where(exists[:, None], eye(other) - eye(one), 0.0)
        return world.terrain.trace(state.terrain, take(entities.cell, one), eye(one), ray, STOPS_SIGHT) >= 1

    return search_where(asked.ravel(), _GROUP, look, jnp.zeros(asked.size, bool)).reshape(asked.shape)
