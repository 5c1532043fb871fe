"""Trigonometry by polynomials, which vectorises. On a CPU, XLA's own calls the C library for each number."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev, Polynomial


def _fit_odd_polynomial(
    function: Callable[[np.ndarray], np.ndarray], limit: float, terms: int
) -> Callable[[Array], Array]:
    """Approximates an odd function on [-limit, limit] by `x * p(x**2)`, to float32's precision."""
    fit = Chebyshev.interpolate(lambda square: function(square**0.5) / square**0.5, terms - 1, [0, limit**2])
    *lower_coefficients, leading_coefficient = fit.convert(kind=Polynomial).coef.tolist()

    def polynomial(x: Array) -> Array:
        square = x * x
        total = leading_coefficient
        for coefficient in reversed(lower_coefficients):  # Horner's method
            total = total * square + coefficient
        return total * x

    return polynomial


_arctan = _fit_odd_polynomial(np.arctan, limit=1.0, terms=9)
_sin = _fit_odd_polynomial(np.sin, limit=np.pi / 2, terms=6)


def vector_angle(x: Float[Array, "*n"], y: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns the angle of the vector (x, y), which is `arctan2(y, x)`. Its gradient stays finite at the origin."""
    # The angle is that of the nearest axis, plus at most 45 degrees.
    is_steep = jnp.abs(y) > jnp.abs(x)
    minor = jnp.where(is_steep, -x, y)
    major = jnp.where(is_steep, y, x)
    axis_angle = jnp.where(y < 0, -np.pi, np.pi) * jnp.where(is_steep, 0.5, x < 0)
    return axis_angle + _arctan(minor / jnp.where(major == 0, 1, major))


def cos_sin(yaw: Float[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    """Returns the cosine and the sine of an angle in radians."""
    yaw = wrap_angle(yaw)
    reflected = jnp.where(jnp.abs(yaw) > np.pi / 2, jnp.where(yaw < 0, -np.pi, np.pi) - yaw, yaw)
    return _sin(np.pi / 2 - jnp.abs(yaw)), _sin(reflected)


def wrap_angle(angle: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Wraps an angle into [-pi, pi], where float32 is finest. One that is there already is returned exactly."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))
