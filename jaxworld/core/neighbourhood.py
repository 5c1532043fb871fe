"""Samples of the terrain around an entity, in a form that is the same for every type of terrain."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.step import find_footing

if TYPE_CHECKING:
    from jaxworld.core.world import World

DIRECTIONS = 32
HEIGHTS = (1.0, 25.0, 55.0)  # units above the feet: below any step, above every climbable step, and just below the head
MAX_DISTANCE = 256.0  # units


class Neighbourhood(struct.PyTreeNode):
    """The terrain around an entity in its own frame, as `World.neighbourhood` returns it.

    Attributes:
        distance: The horizontal distance to whatever blocks a player, up to 256 units, float `[3, 32]`. The rows are
            1, 25 and 55 units above the feet. The columns run counter-clockwise from straight ahead.
        floor: The height of the highest floor under the body, relative to the feet.
        ceiling: The height of the lowest ceiling over the body, relative to the feet.
    """

    distance: Float[Array, "heights directions"]
    floor: Float[Array, ""]
    ceiling: Float[Array, ""]


def sample_neighbourhood(world: World, state: State, entity: Int[Array, ""] | int) -> Neighbourhood:
    """Casts rays all around the entity in a slot."""
    entities = state.entities
    position = entities.position[entity]
    footing = find_footing(world, state, entities.kind[entity], position)

    shape = (len(HEIGHTS), DIRECTIONS)
    angle = jnp.broadcast_to(entities.yaw[entity] + jnp.arange(DIRECTIONS) * (2 * jnp.pi / DIRECTIONS), shape)
    rays = MAX_DISTANCE * jnp.stack([jnp.cos(angle), jnp.sin(angle), jnp.zeros(shape)], axis=-1)
    origins = jnp.broadcast_to(position, rays.shape).at[..., 2].add(jnp.array(HEIGHTS)[:, None])
    fraction = world.terrain.trace(state.terrain, jnp.broadcast_to(footing.cell, shape), origins, rays, STOPS_PLAYERS)
    return Neighbourhood(fraction * MAX_DISTANCE, footing.floor - position[2], footing.ceiling - position[2])
