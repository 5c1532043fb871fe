"""Division, clipping and rounding, in forms that are cheaper than JAX's or have safer gradients."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


def safe_divide(numerator: Any, denominator: Float[Array, "*n"], epsilon: float = 1e-9) -> Float[Array, "*n"]:
    """Divides with a finite value and gradient. A denominator smaller in magnitude than `epsilon` is replaced by it."""
    return numerator / jnp.where(jnp.abs(denominator) < epsilon, epsilon, denominator)


def clip_to_unit(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Clips to [-1, 1]. Unlike `jnp.clip`, it keeps the whole gradient at the ends, where a held key's value lies."""
    return jnp.where(jnp.abs(value) > 1, jnp.sign(value), value)


def clip(value: Float[Array, "*n"], low: Any, high: Any) -> Float[Array, "*n"]:
    """Clips in two instructions, and turns NaN into `low`. `jnp.clip` takes six, in order to propagate NaN."""
    value = jnp.where(value > low, value, low)
    return jnp.where(value < high, value, high)


def floor_to_int(value: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Rounds down a value in [0, 2**23) to an int32. A plain conversion takes more instructions, since it saturates."""
    # After adding 2**23, a float32's mantissa holds exactly the integer.
    shifted = (jnp.floor(lax.stop_gradient(value)) + 2**23).astype(jnp.float32)
    return lax.bitcast_convert_type(shifted, jnp.int32) & (2**23 - 1)
