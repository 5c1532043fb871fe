"""The transformer's output layer, from tokens to pixels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxworld.learned.video.sampling import Images, PerPixel, gaussian_blur, sample_bilinear
from jaxworld.learned.video.tokenizer import Patches, Tiling
from jaxworld.ops.numerics import clip

_FLOW_SCALE = 1 / 8  # the fraction of the frame's side by which an output of 1 moves a patch in one frame
_BLUR_SIGMA = 2.0  # pixels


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
        sharp = sample_bilinear(lax.stop_gradient(previous), rows, columns)
        soft = gaussian_blur(previous, jnp.full(1, _BLUR_SIGMA, jnp.float32), cutoff=3 * _BLUR_SIGMA)
        blurred = sample_bilinear(lax.stop_gradient(soft), rows, columns)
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
