"""TODO

MERGED: Surrogate gradients for what either happens or does not. They never change a value."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float

from jaxworld.backend.promotion import standard_promotion
from jaxworld.ops.numerics import clip


def gradient_only(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Zero, with the gradient of `value`."""
    return value - lax.stop_gradient(value)


def straight_through(value: Float[Array, "*n"], smooth: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Exactly `value`, with the gradient of `smooth`."""
    return lax.stop_gradient(value) + gradient_only(smooth)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_gradient_of(function: Callable[..., Array], value: Array, *given: Any) -> Array:
    """`value`, with the gradient of `function(*given)`. That runs only if something in `given` is differentiated."""
    return value


@with_gradient_of.defjvp
@standard_promotion()
def _borrow_tangent(function: Callable[..., Array], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    return primals[0], jax.jvp(function, primals[1:], tangents[1:])[1]


_FARTHEST = 1e6  # widths


class Softness(struct.PyTreeNode):
    width: Float[Array, ""]  # the margin by which an event that is 15% likely was missed

    def degree(self, margin: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """How nearly something happened, from 0 to 1. Its tails are long, so that a far miss still has a gradient."""
        widths = clip(margin / lax.stop_gradient(jnp.maximum(self.width, 1 / _FARTHEST)), -_FARTHEST, _FARTHEST)
        return 0.5 + 0.5 * widths * lax.rsqrt(1 + widths**2)


def overlap(dx: Float[Array, "*n"], dy: Float[Array, "*n"], reach: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """How deep a point lies in a square of half-width `reach`. Outside, minus its distance from the square."""
    gap_x, gap_y = jnp.abs(dx) - reach, jnp.abs(dy) - reach
    past_corner = (gap_x > 0) & (gap_y > 0)
    to_corner = jnp.sqrt(jnp.where(past_corner, gap_x**2 + gap_y**2, 1))
    return -jnp.where(past_corner, to_corner, jnp.maximum(gap_x, gap_y))
