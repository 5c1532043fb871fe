"""Surrogate gradients for discrete events, such as a pickup or a death. They never change a value."""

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

_MAX_MARGIN = 1e6  # in widths of the soft step


class Softness(struct.PyTreeNode):
    """A soft step function, whose gradient stands in for that of a hard threshold."""

    width: Float[Array, ""]  # an event that was missed by this margin has a degree of 0.15

    def degree(self, margin: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns how nearly an event happened, from 0 to 1. `margin` is positive if it did, and negative for a miss.

        This is an algebraic sigmoid. Its tails are long, so that a far miss still has a gradient.
        """
        width = lax.stop_gradient(jnp.maximum(self.width, 1 / _MAX_MARGIN))
        scaled = clip(margin / width, -_MAX_MARGIN, _MAX_MARGIN)
        return 0.5 + 0.5 * scaled * lax.rsqrt(1 + scaled**2)


def gradient_only(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns zero, with the gradient of `value`."""
    return value - lax.stop_gradient(value)


def straight_through(value: Float[Array, "*n"], smooth: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns exactly `value`, with the gradient of `smooth`: the straight-through estimator."""
    return lax.stop_gradient(value) + gradient_only(smooth)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_gradient_of(function: Callable[..., Array], value: Array, *args: Any) -> Array:
    """Returns `value`, with the gradient of `function(*args)`. The function runs only if `args` are differentiated."""
    return value


@with_gradient_of.defjvp
@standard_promotion()
def _with_gradient_of_jvp(function: Callable[..., Array], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    _, tangent = jax.jvp(function, primals[1:], tangents[1:])
    return primals[0], tangent


def penetration_depth(
    dx: Float[Array, "*n"], dy: Float[Array, "*n"], half_width: Float[Array, "*n"]
) -> Float[Array, "*n"]:
    """Returns how deep the point (dx, dy) lies in a square round the origin. Outside, it is minus the distance."""
    gap_x = jnp.abs(dx) - half_width
    gap_y = jnp.abs(dy) - half_width
    is_past_corner = (gap_x > 0) & (gap_y > 0)
    corner_distance = jnp.sqrt(jnp.where(is_past_corner, gap_x**2 + gap_y**2, 1))
    return -jnp.where(is_past_corner, corner_distance, jnp.maximum(gap_x, gap_y))
