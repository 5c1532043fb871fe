"""Decorrelates a video model's colour channels, and gives them equal variance.

A game's scenery has few hues, and varies mostly in brightness. In RGB, a small monster of another hue then counts for
less than the grain of a wall, and a model learns to leave it out. After whitening it stands out.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_STD = 0.5  # of each whitened channel
_MIN_VARIANCE = 1e-3  # about that of 2 in 255, so that rounding to uint8 is not magnified much

Patches = Float[Array, "*batch tokens 3 pixels"]


class Whitening(NamedTuple):
    """An affine map of the colour channels, and its inverse."""

    mean: Float[Array, "3"]
    matrix: Float[Array, "3 3"]
    inverse: Float[Array, "3 3"]

    @classmethod
    def fit(cls, patches: Float[Any, "*batch tokens 3 pixels"]) -> "Whitening":
        """Fits the ZCA transform of some patches' colours."""
        colours = np.moveaxis(np.asarray(patches, np.float64), -2, 0).reshape(3, -1)
        variances, axes = np.linalg.eigh(np.cov(colours))
        matrix = axes @ np.diag(_STD / np.sqrt(variances + _MIN_VARIANCE)) @ axes.T
        return cls(*(jnp.asarray(part, jnp.float32) for part in (colours.mean(axis=1), matrix, np.linalg.inv(matrix))))

    def apply(self, patches: Patches) -> Patches:
        """Whitens patches."""
        return _mix(self.matrix, patches - _as_channels(self.mean, patches))

    def undo(self, patches: Patches) -> Patches:
        """Restores the colours of whitened patches."""
        return _mix(self.inverse, patches) + _as_channels(self.mean, patches)


def _as_channels(values: Float[Array, "3"], patches: Patches) -> Array:
    return values.reshape(*[1] * (patches.ndim - 2), 3, 1)


def _mix(matrix: Float[Array, "3 3"], patches: Patches) -> Patches:
    """These sums fuse with what follows, which a product with so small a matrix would not."""
    red, green, blue = (_as_channels(matrix[:, index], patches) * patches[..., index, None, :] for index in range(3))
    return red + green + blue
