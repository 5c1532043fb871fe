"""The generative network, which draws a frame from the recalled colours and the reprojected previous frame."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.learned.appearance.reprojection import Reprojected

Image = Float[Array, "height width 3"]  # from 0 to 1

COLOUR_MEAN = 0.25
COLOUR_SCALE = 0.2  # of the noise that the sampler starts from
_DIFFERENCE_GAIN = 8.0


class Sources(NamedTuple):
    """What a frame is drawn from."""

    recalled: Image
    previous: Reprojected
    geometry: Float[Array, "height width features"]


class Compositor(nn.Module):
    """A rectified flow model that predicts the clean frame.

    Each pixel is a blend of the recalled colours round it and of the previous frame, plus a colour of the network's
    own. The blend antialiases edges, which a single ray for each pixel cannot.
    """

    width: int

    @nn.compact
    def __call__(self, sources: Sources, noisy: Image, level: Float[Array, ""]) -> Image:
        """`noisy` is normalised with COLOUR_MEAN and COLOUR_SCALE, and `level` is its noise level."""
        recalled = sources.recalled
        previous = sources.previous
        is_valid = previous.is_valid.astype(jnp.float32)
        change = (previous.rgb - recalled) * is_valid[..., None]
        normalised = (recalled - COLOUR_MEAN) / COLOUR_SCALE
        innovation = (noisy - (1 - level) * normalised) * (1 - level**2)  # pure noise says nothing
        flags = [is_valid, previous.realness, is_valid * ~previous.is_aligned, jnp.full_like(is_valid, level)]
        inputs = [normalised, _DIFFERENCE_GAIN * change, innovation, jnp.stack(flags, axis=-1), sources.geometry]

        hidden = nn.relu(nn.Dense(self.width, name="pixel")(jnp.concatenate(inputs, axis=-1)))
        hidden += nn.relu(nn.Conv(self.width, (3, 3), name="neighbours")(hidden))
        hidden += nn.relu(nn.Dense(self.width, name="mix")(hidden))
        outputs = nn.Dense(13, kernel_init=nn.initializers.zeros, name="output")(hidden)
        own, blend = jnp.split(outputs, [3], axis=-1)

        height, width = is_valid.shape
        padded = jnp.pad(recalled, ((1, 1), (1, 1), (0, 0)), mode="edge")
        offsets = [(row, column) for row, column in np.ndindex(3, 3) if (row, column) != (1, 1)]
        terms = [padded[row : row + height, column : column + width] - recalled for row, column in offsets]
        terms += [4 * change, innovation]
        blended = sum(term * blend[..., index, None] for index, term in enumerate(terms))
        return recalled + blended / 4 + own / 32
