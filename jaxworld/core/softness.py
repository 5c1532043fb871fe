"""Surrogate gradients for what either happens or does not. They never change a value."""

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float

from jaxworld.core.arrays import between

_FARTHEST = 1e6  # widths


class Softness(struct.PyTreeNode):
    width: Float[Array, ""]  # the margin by which an event that is 15% likely was missed

    def degree(self, margin: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """How nearly something happened, from 0 to 1. Its tails are long, so that a far miss still has a gradient."""
        widths = between(margin / lax.stop_gradient(jnp.maximum(self.width, 1 / _FARTHEST)), -_FARTHEST, _FARTHEST)
        return 0.5 + 0.5 * widths * lax.rsqrt(1 + widths**2)


def overlap(dx: Float[Array, "*n"], dy: Float[Array, "*n"], reach: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """How deep a point lies in a square of half-width `reach`. Outside, minus its distance from the square."""
    gap_x, gap_y = jnp.abs(dx) - reach, jnp.abs(dy) - reach
    past_corner = (gap_x > 0) & (gap_y > 0)
    to_corner = jnp.sqrt(jnp.where(past_corner, gap_x**2 + gap_y**2, 1))
    return -jnp.where(past_corner, to_corner, jnp.maximum(gap_x, gap_y))
