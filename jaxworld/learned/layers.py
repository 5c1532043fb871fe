"""The layers without weights that several networks share."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def rms_norm(x: Float[Array, "*n width"]) -> Float[Array, "*n width"]:
    """Scales each vector to a root mean square of 1."""
    return nn.RMSNorm(use_scale=False)(x)


def stack_neighbours(x: Float[Array, "batch rows columns n"]) -> Float[Array, "batch rows columns 9*n"]:
    """Concatenates each patch's 3x3 neighbourhood, so that a `Dense` layer after it is a convolution.

    On a CPU, that trains several times as fast as `nn.Conv`.
    """
    _, rows, columns, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifted = [padded[:, row : row + rows, column : column + columns] for row, column in np.ndindex(3, 3)]
    return jnp.concatenate(shifted, axis=-1)
