"""Multi-head attention, as one fused kernel where cuDNN has one.

MERGED: The transformer's last layer, from tokens to pixels."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.learned.video.tokenizer import Patches, Tiling
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int

HEAD = 32  # channels in one head

Heads = Float[Array, "batch tokens heads head"]
Bias = Float[np.ndarray, "queries keys"] | None

_MIN_FUSED_CAPABILITY = 8.0  # Ampere


def attend(inputs: Sequence[Float[Array, "batch tokens width"]], bias: Bias = None) -> Heads:
    """Scaled dot-product attention. `inputs` are the queries, the keys and the values."""
    queries, keys, values = (one.reshape(*one.shape[:2], -1, HEAD) for one in inputs)
    has_even_lengths = queries.shape[1] % 2 == keys.shape[1] % 2 == 0
    if queries.dtype == jnp.bfloat16 and has_even_lengths and has_fused_attention():
        fused, plain = functools.partial(_fused, bias=bias), functools.partial(_plain, bias=bias)
        return lax.platform_dependent(queries, keys, values, cuda=fused, default=plain)
    return _plain(queries, keys, values, bias)


def has_fused_attention() -> bool:
    """Whether the default device has cuDNN's kernel. JAX needs the card even to trace it."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= _MIN_FUSED_CAPABILITY


def _fused(queries: Heads, keys: Heads, values: Heads, bias: Bias) -> Heads:
    shared = None if bias is None else jnp.asarray(bias, queries.dtype)[None, None]
    return jax.nn.dot_product_attention(queries, keys, values, shared, implementation="cudnn")


def _plain(queries: Heads, keys: Heads, values: Heads, bias: Bias) -> Heads:
    queries, keys, values = (one.swapaxes(1, 2) for one in (queries, keys, values))
    scores = jnp.matmul(queries, keys.swapaxes(2, 3), preferred_element_type=jnp.float32) * HEAD**-0.5
    weights = jax.nn.softmax(scores if bias is None else scores + bias[None, None])
    return (weights.astype(values.dtype) @ values).swapaxes(1, 2)


_STRIDE = 1 / 8  # of the frame's side, by which an output of 1 moves a patch in one frame
_BLUR = 2.0  # pixels
_BITS, _DARKEST, _LEVELS_A_UNIT = 10, -1.5, 256.0  # of a packed colour

Plane = Float[Array, "latents tokens frames pixels"]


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
        source: Float[Array, "latents 3 height width"],
        maps: Patches | None,
    ) -> Patches:
        frames, pixels = self.tiling.frames, self.tiling.patch**2

        def head(name: str, *shape: int) -> Float[Array, "latents tokens frames *shape"]:
            output = nn.Dense(frames * int(np.prod(shape)), kernel_init=nn.initializers.zeros, name=name)(x)
            return output.reshape(len(source), -1, frames, *shape)

        own = head("own", 3, pixels) / 4
        if maps is not None:
            own += head("colours", 3, maps.shape[-2]) / 4 @ maps.reshape(*own.shape[:3], -1, pixels)
        share, blur = jax.nn.sigmoid(head("share", pixels)), jax.nn.sigmoid(head("blur", 1))
        places = self._places(jnp.cumsum(head("moves", 2, 2), axis=2))
        # The blurred picture feels a match that is too far off for the sharp one.
        sharp, soft = (_sampled(lax.stop_gradient(picture), *places) for picture in (source, _blurred(source)))
        colours = zip(jnp.unstack(own, axis=3), sharp, soft, strict=True)
        return jnp.stack([one + share * (a + blur * (b - a) - one) for one, a, b in colours], axis=3)

    def _places(self, moves: Float[Array, "latents tokens frames axis 2"]) -> list[Plane]:
        """The row and the column that each pixel copies. A patch is moved and stretched along each axis."""
        tiling, places = self.tiling, []
        corners, within = np.indices(tiling.grid) * tiling.patch, np.indices((tiling.patch,) * 2).reshape(2, -1)
        for axis, size in enumerate(tiling.resolution):
            still = (corners[axis].reshape(1, -1, 1, 1) + within[axis]).astype(np.float32)
            shapes = np.stack([np.ones(tiling.patch**2), (within[axis] + 0.5) / tiling.patch / 2 - 0.25])
            moved = still + moves[..., axis, :] @ (size * _STRIDE * shapes).astype(np.float32)
            places.append(clip(moved, 0, size - 1))
        return places


def _blurred(pictures: Float[Array, "latents 3 height width"]) -> Float[Array, "latents 3 height width"]:
    def weights(size: int) -> Float[np.ndarray, "size size"]:
        apart = np.abs(np.arange(size)[:, None] - np.arange(size)[None])
        heights = np.where(apart <= 3 * _BLUR, np.exp(-0.5 * (apart / _BLUR) ** 2), 0).astype(np.float32)
        return heights / heights.sum(axis=0, keepdims=True)

    return jnp.einsum("lkyx,xc,yr->lkrc", pictures, *map(weights, pictures.shape[:1:-1]))


def _sampled(pictures: Float[Array, "latents 3 height width"], row: Plane, column: Plane) -> list[Plane]:
    """Red, green and blue between the pixels. They are packed, so that one lookup serves all three."""
    latents, _, height, width = pictures.shape
    levels = floor_to_int(clip((pictures - _DARKEST) * _LEVELS_A_UNIT + 0.5, 0, 2**_BITS - 1))
    packed = (levels[:, 0] | levels[:, 1] << _BITS | levels[:, 2] << 2 * _BITS).ravel()
    top, left = floor_to_int(row), floor_to_int(column)
    first = np.arange(latents, dtype=np.int32)[:, None, None, None] * height

    def corner(down: int, across: int) -> Int[Array, "latents tokens frames pixels"]:
        address = (first + jnp.minimum(top + down, height - 1)) * width + jnp.minimum(left + across, width - 1)
        return take(packed, address)

    corners, colours = [corner(*step) for step in np.ndindex(2, 2)], []
    for shift in range(0, 3 * _BITS, _BITS):
        a, b, c, d = ((word >> shift & 2**_BITS - 1).astype(jnp.float32) for word in corners)
        upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
        colours.append((upper + (row - top) * (lower - upper)) / _LEVELS_A_UNIT + _DARKEST)
    return colours
