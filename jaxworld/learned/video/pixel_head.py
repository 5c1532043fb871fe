"""The transformer's output layer, from tokens to pixels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.learned.video.tokenizer import Patches, Tiling
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int

_FLOW_SCALE = 1 / 8  # the fraction of the frame's side by which an output of 1 moves a patch in one frame
_BLUR_SIGMA = 2.0  # pixels

# For sampling, the three channels of a pixel are quantised and packed into one int32.
_CHANNEL_BITS = 10
_CHANNEL_MAX = 2**_CHANNEL_BITS - 1
_MIN_VALUE = -1.5  # the normalised colour at level 0
_LEVELS_PER_UNIT = 256.0

Images = Float[Array, "latents 3 height width"]
PerPixel = Float[Array, "latents tokens frames pixels"]


class PixelHead(nn.Module):
    """Predicts each pixel as a blend of a generated colour and one that is warped from the previous frame.

    A token also predicts a colour for each of the conditioning's pixel features. Without these two shortcuts, a network
    small enough to train on a CPU spends all of its capacity on copying pixels and edges.
    """

    tiling: Tiling

    @nn.compact
    def __call__(
        self, x: Float[Array, "latents*tokens width"], previous: Images, pixel_features: Patches | None
    ) -> Patches:
        """Returns normalised colours. `previous` is the last frame before each latent."""
        frames = self.tiling.frames
        pixels = self.tiling.patch**2

        def head(name: str, *shape: int) -> Float[Array, "latents tokens frames *shape"]:
            output = nn.Dense(frames * int(np.prod(shape)), kernel_init=nn.initializers.zeros, name=name)(x)
            return output.reshape(len(previous), -1, frames, *shape)

        generated = head("own", 3, pixels) / 4
        if pixel_features is not None:
            palette = head("colours", 3, pixel_features.shape[-2]) / 4
            generated += palette @ pixel_features.reshape(*generated.shape[:3], -1, pixels)
        warp_weight = jax.nn.sigmoid(head("share", pixels))
        blur_weight = jax.nn.sigmoid(head("blur", 1))
        rows, columns = self._source_coordinates(jnp.cumsum(head("moves", 2, 2), axis=2))

        # The blurred frame gives the flow a gradient towards a match that is too far away for the sharp one.
        sharp = _sample_bilinear(lax.stop_gradient(previous), rows, columns)
        blurred = _sample_bilinear(lax.stop_gradient(_gaussian_blur(previous)), rows, columns)
        channels = []
        for channel, colour in enumerate(jnp.unstack(generated, axis=3)):
            warped = sharp[channel] + blur_weight * (blurred[channel] - sharp[channel])
            channels.append(colour + warp_weight * (warped - colour))
        return jnp.stack(channels, axis=3)

    def _source_coordinates(self, flow: Float[Array, "latents tokens frames axis 2"]) -> list[PerPixel]:
        """Returns the row and the column that each pixel copies. `flow` has a shift and a stretch for each axis."""
        patch = self.tiling.patch
        corners = np.indices(self.tiling.grid) * patch
        offsets = np.indices((patch, patch)).reshape(2, -1)
        coordinates = []
        for axis, size in enumerate(self.tiling.resolution):
            identity = (corners[axis].reshape(1, -1, 1, 1) + offsets[axis]).astype(np.float32)
            shift_and_stretch = np.stack([np.ones(patch**2), (offsets[axis] + 0.5) / patch / 2 - 0.25])
            displacement = flow[..., axis, :] @ (size * _FLOW_SCALE * shift_and_stretch).astype(np.float32)
            coordinates.append(clip(identity + displacement, 0, size - 1))
        return coordinates


def _gaussian_blur(images: Images) -> Images:
    def blur_matrix(size: int) -> Float[np.ndarray, "size size"]:
        distance = np.abs(np.arange(size)[:, None] - np.arange(size)[None])
        weights = np.where(distance <= 3 * _BLUR_SIGMA, np.exp(-0.5 * (distance / _BLUR_SIGMA) ** 2), 0)
        weights = weights.astype(np.float32)
        return weights / weights.sum(axis=0, keepdims=True)

    height, width = images.shape[2:]
    return jnp.einsum("lkyx,xc,yr->lkrc", images, blur_matrix(width), blur_matrix(height))


def _sample_bilinear(images: Images, row: PerPixel, column: PerPixel) -> list[PerPixel]:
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
