"""The transformer's last layer, from tokens to pixels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.learned.video.tokenizer import Patches, Tiling

_STRIDE = 1 / 8  # of the frame's side, by which an output of 1 moves a patch in one frame
_SHARPEST, _FIRST_BLUR = 0.35, 1.5  # pixels
_FAINTEST = -12.0  # the log of a weight; products of fainter ones are subnormal, and five times slower


class Painter(nn.Module):
    """Each pixel blends a colour of the token's own with one copied from some place in the frame before.

    A token also gives each feature of `maps` a colour. Without these two paths, a network that a CPU can train spends
    all that it has on copying pixels and edges.
    """

    tiling: Tiling

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "latents*tokens width"],
        source: Float[Array, "latents height width 3"],
        maps: Patches | None,
    ) -> Patches:
        frames, patch = self.tiling.frames, self.tiling.patch

        def head(name: str, *shape: int) -> Float[Array, "latents tokens frames *shape"]:
            output = nn.Dense(frames * int(np.prod(shape)), kernel_init=nn.initializers.zeros, name=name)(x)
            return output.reshape(len(source), -1, frames, *shape)

        own = head("own", patch, 3, patch) / 4
        if maps is not None:
            maps = maps.reshape(*own.shape[:4], -1, patch)
            own += jnp.einsum("ltfck,ltfykx->ltfycx", head("colours", 3, maps.shape[-2]) / 4, maps)
        # Joined and not broadcast, since a CPU sums over so short an axis slowly.
        share = jnp.concatenate([jax.nn.sigmoid(head("share", patch, 1, patch))] * 3, axis=-2)
        return own + share * (self._copied(source, jnp.cumsum(head("moves", 2, 2), axis=2), head("blur", 1)) - own)

    def _copied(
        self,
        source: Float[Array, "latents height width 3"],
        moves: Float[Array, "latents tokens frames axis 2"],
        blur: Float[Array, "latents tokens frames 1"],
    ) -> Patches:
        """Through Gaussian windows, moved and stretched along each axis. A wide one feels a far match."""
        tiling, (latents, height, width, _) = self.tiling, source.shape
        sharpness = -0.5 / (_SHARPEST + _FIRST_BLUR * jax.nn.softplus(blur)) ** 2
        across = np.linspace(-0.25, 0.25, tiling.patch, dtype=np.float32)[None, None, None]
        windows = []
        for axis, (size, corner) in enumerate(zip(tiling.resolution, np.indices(tiling.grid), strict=True)):
            still = (corner.reshape(1, -1, 1, 1) * tiling.patch + np.arange(tiling.patch)).astype(np.float32)
            centre = still + size * _STRIDE * (moves[..., axis, :1] + moves[..., axis, 1:] * across)
            windows.append(_gaussians(jnp.clip(centre, 0, size - 1), jnp.broadcast_to(sharpness, centre.shape), size))
        rows = windows[0].reshape(latents, -1, height) @ source.swapaxes(2, 3).reshape(latents, height, -1)
        copied = rows.reshape(*moves.shape[:3], -1, width) @ windows[1].swapaxes(3, 4)
        return copied.reshape(*moves.shape[:3], tiling.patch, 3, tiling.patch)


def _gaussians(centre: Float[Array, "*n"], sharpness: Float[Array, "*n"], size: int) -> Float[Array, "*n size"]:
    """Each sums to 1. The quadratic is a matrix product, as then its gradient is one too, which a CPU is good at."""
    powers = (np.arange(size, dtype=np.float32) - size / 2) ** np.arange(3, dtype=np.float32)[:, None]
    offset, steep = centre.ravel() - size / 2, sharpness.ravel()
    terms = jnp.stack([steep * offset**2, -2 * steep * offset, steep], axis=1)
    heights = jnp.exp(jnp.maximum(jnp.matmul(terms, powers, precision="highest"), _FAINTEST))
    return (heights / heights.sum(axis=1, keepdims=True)).reshape(*centre.shape, size)
