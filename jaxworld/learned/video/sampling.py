"""Blurs normalised images, and samples them at fractional coordinates."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int

# For sampling, the three channels of a pixel are quantised and packed into one int32.
_CHANNEL_BITS = 10
_CHANNEL_MAX = 2**_CHANNEL_BITS - 1
_MIN_VALUE = -1.5  # the normalised colour at level 0
_LEVELS_PER_UNIT = 256.0

Images = Float[Array, "latents 3 height width"]
PerPixel = Float[Array, "latents tokens frames pixels"]


def sample_bilinear(images: Images, row: PerPixel, column: PerPixel) -> list[PerPixel]:
    """Returns red, green and blue at fractional coordinates. They are packed so that one gather reads all three."""
    latents, _, height, width = images.shape
    levels = floor_to_int(clip((images - _MIN_VALUE) * _LEVELS_PER_UNIT + 0.5, 0, _CHANNEL_MAX))
    packed = (levels[:, 0] | (levels[:, 1] << _CHANNEL_BITS) | (levels[:, 2] << 2 * _CHANNEL_BITS)).ravel()
    top = floor_to_int(row)
    left = floor_to_int(column)
    first_row = np.arange(latents, dtype=np.int32)[:, None, None, None] * height

    def gather(down: int, across: int) -> Int[Array, "latents tokens frames pixels"]:
        index = (first_row + jnp.minimum(top + down, height - 1)) * width + jnp.minimum(left + across, width - 1)
        return take(packed, index)

    corners = [gather(down, across) for down, across in np.ndindex(2, 2)]
    channels = []
    for shift in range(0, 3 * _CHANNEL_BITS, _CHANNEL_BITS):
        unpacked = [((word >> shift) & _CHANNEL_MAX).astype(jnp.float32) for word in corners]
        top_left, top_right, bottom_left, bottom_right = unpacked
        upper = top_left + (column - left) * (top_right - top_left)
        lower = bottom_left + (column - left) * (bottom_right - bottom_left)
        channels.append((upper + (row - top) * (lower - upper)) / _LEVELS_PER_UNIT + _MIN_VALUE)
    return channels


def gaussian_blur(images: Images, sigma: Float[Array, " #latents"], cutoff: float = np.inf) -> Images:
    """Blurs each image by its own `sigma`. Pixels that are farther apart than `cutoff` do not mix."""

    def blur_matrices(size: int) -> Float[Array, "latents 1 size size"]:
        distance = np.abs(np.arange(size)[:, None] - np.arange(size)[None]).astype(np.float32)[None, None]
        weights = jnp.exp(-0.5 * jnp.square(distance / jnp.maximum(sigma, 1e-2)[:, None, None, None]))
        weights = jnp.where(distance <= cutoff, weights, 0)
        return weights / weights.sum(axis=-1, keepdims=True)

    height, width = images.shape[2:]
    return blur_matrices(height) @ images @ blur_matrices(width).swapaxes(2, 3)
