"""Analytic antialiasing: blends the two pixels on either side of an edge, by where between them the edge lies.

That is a box filter across the edge, and it gives the silhouette of a moving wall or step its gradient.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.render.smooth.mipmaps import ColourImage


class SurfaceEdge(NamedTuple):
    """Where the surface that each pixel shows ends, in one direction on the screen."""

    position: Float[Array, "height width"]  # a fractional row or column
    exists: Bool[Array, "height width"]


def blend_edges(
    colour: ColourImage,
    axis: int,
    forward_edge: SurfaceEdge,
    backward_edge: SurfaceEdge,
    depth: Float[Array, "height width"],
) -> ColourImage:
    """Antialiases the edges that lie between neighbouring pixels along one axis.

    Args:
        axis: 0 to blend each pixel with those above and below it, and 1 with those to its left and right.
        forward_edge: Where each pixel's surface ends towards higher indices.
        backward_edge: Where it ends towards lower indices.
        depth: Each pixel's. If the surfaces of two neighbours both end between them, the nearer one's edge counts.
    """

    # These two select the first and the second pixel of every pair of neighbours.
    def first(image: Array) -> Array:
        return lax.slice_in_dim(image, 0, image.shape[axis] - 1, axis=axis)

    def second(image: Array) -> Array:
        return lax.slice_in_dim(image, 1, None, axis=axis)

    def pad(pairs: Array, before: int, after: int) -> Array:
        widths = [(0, 0), (0, 0)]
        widths[axis] = (before, after)
        return jnp.pad(pairs, widths)

    # An edge's offset is 0 at the first pixel of a pair and 1 at the second.
    index = lax.broadcasted_iota(depth.dtype, first(depth).shape, axis)
    first_offset = first(forward_edge.position) - index
    second_offset = second(backward_edge.position) - index
    first_has_edge = first(forward_edge.exists) & (first_offset > 0) & (first_offset <= 1)
    second_has_edge = second(backward_edge.exists) & (second_offset > 0) & (second_offset <= 1)
    first_has_edge &= ~second_has_edge | (first(depth) <= second(depth))

    # The pixel that the edge cuts moves towards its neighbour's colour, by the fraction that the neighbour covers.
    past_middle = jnp.where(first_has_edge, first_offset, jnp.where(second_has_edge, second_offset, 0.5)) - 0.5
    first_weight, second_weight = (jnp.where(past_middle * sign > 0, -past_middle, 0) for sign in (-1, 1))

    def blend_channel(channel: Float[Array, "height width"]) -> Float[Array, "height width"]:
        difference = second(channel) - first(channel)
        return channel + pad(first_weight * difference, 0, 1) + pad(second_weight * difference, 1, 0)

    # Without a loop, XLA would compute each colour again for both of its neighbours.
    return lax.map(blend_channel, colour)
