"""Who can see whom."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.arrays import take
from jaxworld.core.protocols import STOPS_SIGHT, UP
from jaxworld.core.searching import search_where
from jaxworld.core.state import State
from jaxworld.core.world import World

_EYE = 0.75  # of a body's height


def in_sight(
    world: World, state: State, looker: Int[Array, "*n"], target: Int[Array, "*n"], asked: Bool[Array, "*n"]
) -> Bool[Array, "*n"]:
    """Whether the terrain leaves a line free between two slots' eyes, whichever way they face. False unless asked."""
    entities, lookers, targets = state.entities, looker.ravel(), target.ravel()

    def eye(slot: Int[Array, ""]) -> Float[Array, "3"]:
        height = take(world.kinds.height, take(entities.kind, slot))
        return take(entities.position, slot) + _EYE * height * UP

    def look(pair: Int[Array, ""]) -> Bool[Array, ""]:
        one, other = take(lookers, pair), take(targets, pair)
        start = eye(one)
        return world.terrain.trace(state.terrain, take(entities.cell, one), start, eye(other) - start, STOPS_SIGHT) >= 1

    return search_where(asked.ravel(), look, jnp.zeros(asked.size, bool)).reshape(asked.shape)
