"""Least squares by damped Gauss-Newton, with the Jacobian from `jax.jacfwd`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_DAMPING, _SETTLED = 1e-3, 3e-3


class Best(NamedTuple):
    loss: float
    x: np.ndarray


def blur(image: Float[Array, "height width 3"], pixels: Float[Array, ""]) -> Float[Array, "3 height width"]:
    """A Gaussian whose width is traced, so that all stages of a search share one program."""

    def kernel(size: int) -> Float[Array, "size size"]:
        return jax.nn.softmax(-0.5 * ((jnp.arange(size)[:, None] - jnp.arange(size)) / pixels) ** 2, axis=1)

    return kernel(image.shape[0]) @ jnp.moveaxis(image, -1, 0) @ kernel(image.shape[1]).T


class Fit:
    """Of `residuals(x, *given)`. Residuals beyond `outlier` count less and less, by Cauchy's loss."""

    def __init__(self, residuals: Callable[..., Array], outlier: float) -> None:
        def linearise(x: Array, *given: Any) -> tuple[Array, Array, Array]:
            jacobian, errors = jax.jacfwd(lambda x: (residuals(x, *given).ravel(),) * 2, has_aux=True)(x)
            excess = (errors / outlier) ** 2
            weighted = jacobian.T / (1 + excess)
            return jnp.mean(jnp.log1p(excess)), weighted @ errors, weighted @ jacobian

        self._linearise = jax.jit(linearise)

    def descend(self, x: np.ndarray, given: tuple[Any, ...], iterations: int, stride: np.ndarray) -> Iterator[Best]:
        """The best so far, after each iteration. No step is longer than one `stride`, which also sets the units.

        A step that raises the loss is taken all the same: a frame has small jumps, at which a line search sticks.
        """
        best = Best(np.inf, x)
        for _ in range(iterations):
            loss, gradient, curvature = jax.device_get(self._linearise(x, *given))
            best = Best(float(loss), x) if loss < best.loss else best
            yield best
            scaled = curvature * np.outer(stride, stride)
            step = -np.linalg.solve(scaled + (_DAMPING * np.trace(scaled) + 1e-12) * np.eye(len(x)), gradient * stride)
            if np.linalg.norm(step) < _SETTLED:
                return
            x = (x + stride * step / max(np.linalg.norm(step), 1)).astype(x.dtype)
