"""The terrain round an entity, in a form that is the same for every kind of terrain."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.step import footing_of

if TYPE_CHECKING:
    from jaxworld.core.world import World

DIRECTIONS = 32
HEIGHTS = (1.0, 25.0, 55.0)  # above the feet: under any step, over every step, and under the head
REACH = 256.0


class Neighbourhood(struct.PyTreeNode):
    # To whatever stops a player, at most REACH. Directions run counter-clockwise from straight ahead.
    distance: Float[Array, "heights directions"]
    floor: Float[Array, ""]  # under the whole body, relative to the feet
    ceiling: Float[Array, ""]


def sample_neighbourhood(world: World, state: State, entity: Int[Array, ""] | int) -> Neighbourhood:
    position = state.entities.position[entity]
    footing = footing_of(world, state, state.entities.kind[entity], position)
    shape = (len(HEIGHTS), DIRECTIONS)
    angle = jnp.broadcast_to(state.entities.yaw[entity] + jnp.arange(DIRECTIONS) * (2 * jnp.pi / DIRECTIONS), shape)
    rays = REACH * jnp.stack([jnp.cos(angle), jnp.sin(angle), jnp.zeros(shape)], axis=-1)
    origins = jnp.broadcast_to(position, rays.shape).at[..., 2].add(jnp.array(HEIGHTS)[:, None])
    free = world.terrain.trace(state.terrain, jnp.broadcast_to(footing.cell, shape), origins, rays, STOPS_PLAYERS)
    return Neighbourhood(free * REACH, footing.floor - position[2], footing.ceiling - position[2])
