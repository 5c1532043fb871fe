"""Blends the two pixels on either side of each edge of the terrain, by where between them the edge lies.

That is a box filter across the edge, and it is what gives a moving wall or step its gradient.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.ops.indexing import take
from jaxworld.render.camera import Camera
from jaxworld.render.sectors.ray_casting import NEAREST
from jaxworld.render.sectors.surfaces import Surfaces
from jaxworld.render.sectors.texturing import Spots
from jaxworld.render.smooth.filtering import Colour
from jaxworld.terrain.sectors.terrain import SectorTerrain


class End(NamedTuple):
    """Where each pixel's surface ends in one direction."""

    place: Float[Array, "height width"]  # a row or a column, as a fraction
    exists: Bool[Array, "height width"]


def soften_edges(colour: Colour, terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, spots: Spots) -> Colour:
    """Up and down, the edges are those of floors and ceilings. Sideways, they are the ends of walls."""
    near, far = terrain.edges.sectors(spots.face)
    height = terrain.height(2 * jnp.where(spots.is_wall, far, near) + spots.above)
    row = camera.row_of(height, spots.face_depth)
    colour = blend_edges(colour, 0, End(row, spots.above), End(row, ~spots.above), spots.face_depth)

    ends = []
    for side in (1, 0):
        depth, right = camera.in_view(*[take(surfaces.ends, 4 * spots.face + 2 * side + at) for at in (0, 1)])
        column = camera.centre + right / jnp.maximum(depth, NEAREST) * camera.focal_x
        ends.append(End(column, spots.is_wall & (depth > NEAREST)))
    return blend_edges(colour, 1, ends[0], ends[1], spots.face_depth)


def blend_edges(colour: Colour, axis: int, onwards: End, backwards: End, depth: Float[Array, "height width"]) -> Colour:
    """If the surfaces of two neighbours both end between them, the nearer one hides the other's end."""

    def first(field: Array) -> Array:
        return lax.slice_in_dim(field, 0, field.shape[axis] - 1, axis=axis)

    def second(field: Array) -> Array:
        return lax.slice_in_dim(field, 1, None, axis=axis)

    def padded(field: Array, before: int) -> Array:
        return jnp.pad(field, [(before, 1 - before) if other == axis else (0, 0) for other in range(2)])

    place = lax.broadcasted_iota(depth.dtype, first(depth).shape, axis)
    own, other = first(onwards.place) - place, second(backwards.place) - place
    owns, others = first(onwards.exists) & (own > 0) & (own <= 1), second(backwards.exists) & (other > 0) & (other <= 1)
    owns &= ~others | (first(depth) <= second(depth))
    past_middle = jnp.where(owns, own, jnp.where(others, other, 0.5)) - 0.5
    to_first, to_second = [jnp.where(past_middle * sign > 0, -past_middle, 0) for sign in (-1, 1)]

    def blend(channel: Float[Array, "height width"]) -> Float[Array, "height width"]:
        step = second(channel) - first(channel)
        return channel + padded(to_first * step, 0) + padded(to_second * step, 1)

    # In a loop, or XLA would work each colour out again for both of its neighbours.
    return lax.map(blend, colour)
