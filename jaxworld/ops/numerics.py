"""TODO"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


def safe_divide(numerator: Any, denominator: Float[Array, "*n"], least: float = 1e-9) -> Float[Array, "*n"]:
    """A division whose value and gradient stay finite."""
    return numerator / jnp.where(jnp.abs(denominator) < least, least, denominator)


def clip_to_unit(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Clips to [-1, 1]. Unlike `clip`, it keeps the whole gradient at the ends, where a held key puts it."""
    return jnp.where(jnp.abs(value) > 1, jnp.sign(value), value)


def clip(value: Float[Array, "*n"], low: Any, high: Any) -> Float[Array, "*n"]:
    """Clips in two instructions, where `clip` takes six to pass on NaN. This turns NaN into `low`."""
    value = jnp.where(value > low, value, low)
    return jnp.where(value < high, value, high)


def floor_to_int(value: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Rounds down a value from 0 to 2**23. A plain conversion takes more instructions, since it saturates."""
    shifted = (jnp.floor(lax.stop_gradient(value)) + 2**23).astype(jnp.float32)
    return lax.bitcast_convert_type(shifted, jnp.int32) & (2**23 - 1)
