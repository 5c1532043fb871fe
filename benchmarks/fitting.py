"""Robust least squares by damped Gauss-Newton, with the Jacobian from `jax.jacfwd`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_DAMPING = 1e-3  # relative to the trace of the curvature
_MIN_STEP = 3e-3  # in units of the largest step; a smaller one ends the descent


class Estimate(NamedTuple):
    """A point, and the loss there."""

    loss: float
    x: np.ndarray


def blur(image: Float[Array, "height width 3"], sigma: Any) -> Float[Array, "3 height width"]:
    """Applies a Gaussian of `sigma` pixels. That is traced, so that a coarse-to-fine search compiles only once."""

    def kernel(size: int) -> Float[Array, "size size"]:
        return jax.nn.softmax(-0.5 * ((jnp.arange(size)[:, None] - jnp.arange(size)) / sigma) ** 2, axis=1)

    return kernel(image.shape[0]) @ jnp.moveaxis(image, -1, 0) @ kernel(image.shape[1]).T


class GaussNewton:
    """Minimises the Cauchy loss of `residuals(x, *arguments)`. Residuals beyond `outlier` count less and less."""

    def __init__(self, residuals: Callable[..., Array], outlier: float) -> None:
        def linearise(x: Array, *arguments: Any) -> tuple[Array, Array, Array]:
            def flat_residuals(x: Array) -> tuple[Array, Array]:
                values = residuals(x, *arguments).ravel()
                return values, values

            jacobian, errors = jax.jacfwd(flat_residuals, has_aux=True)(x)
            squared = (errors / outlier) ** 2
            weighted = jacobian.T / (1 + squared)
            return jnp.mean(jnp.log1p(squared)), weighted @ errors, weighted @ jacobian

        self._linearise = jax.jit(linearise)

    def descend(
        self, x: np.ndarray, arguments: tuple[Any, ...], iterations: int, max_step: np.ndarray
    ) -> Iterator[Estimate]:
        """Yields the best estimate so far after each iteration. `max_step` bounds a step, and scales each coordinate.

        A step that raises the loss is taken all the same: a frame has small jumps, at which a line search gets stuck.
        """
        best = Estimate(np.inf, x)
        for _ in range(iterations):
            loss, gradient, curvature = jax.device_get(self._linearise(x, *arguments))
            if loss < best.loss:
                best = Estimate(float(loss), x)
            yield best
            scaled = curvature * np.outer(max_step, max_step)
            damped = scaled + (_DAMPING * np.trace(scaled) + 1e-12) * np.eye(len(x))
            step = -np.linalg.solve(damped, gradient * max_step)
            length = np.linalg.norm(step)
            if length < _MIN_STEP:
                return
            x = (x + max_step * step / max(length, 1)).astype(x.dtype)
