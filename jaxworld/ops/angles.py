"""Trigonometry that vectorises. On a CPU, XLA calls the C library for each number."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev, Polynomial


def _odd_series(function: Callable[[np.ndarray], np.ndarray], reach: float, terms: int) -> Callable[[Array], Array]:
    """An odd function from `-reach` to `reach`, to float32's precision."""
    fit = Chebyshev.interpolate(lambda square: function(square**0.5) / square**0.5, terms - 1, [0, reach**2])
    *lower, highest = fit.convert(kind=Polynomial).coef.tolist()

    def series(x: Array) -> Array:
        square, total = x * x, highest
        for coefficient in lower[::-1]:
            total = total * square + coefficient
        return total * x

    return series


_arctan, _sine = _odd_series(np.arctan, 1.0, 9), _odd_series(np.sin, np.pi / 2, 6)


def bearing_of(x: Float[Array, "*n"], y: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """`arctan2(y, x)`, whose gradient stays finite at the origin."""
    steep = jnp.abs(y) > jnp.abs(x)
    shorter, longer = jnp.where(steep, -x, y), jnp.where(steep, y, x)
    axis = jnp.where(y < 0, -np.pi, np.pi) * jnp.where(steep, 0.5, x < 0)
    return axis + _arctan(shorter / jnp.where(longer == 0, 1, longer))


def facing_of(yaw: Float[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    """The cosine and the sine."""
    yaw = wrap_angle(yaw)
    folded = jnp.where(jnp.abs(yaw) > np.pi / 2, jnp.where(yaw < 0, -np.pi, np.pi) - yaw, yaw)
    return _sine(np.pi / 2 - jnp.abs(yaw)), _sine(folded)


def wrap_angle(angle: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Into [-pi, pi], where float32 is finest. An angle that is there already is not rounded."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))
