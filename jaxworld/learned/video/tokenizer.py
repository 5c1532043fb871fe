"""Frames to latents and back."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Shaped, UInt8

_MIDDLE, _UNIT = 80.0, 128.0  # of a colour, so that a usual frame lies round 0

Patches = Shaped[Array, "*latents tokens frames channels pixels"]
Latents = Float[Array, "*latents tokens width"]


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How one latent's frames are cut into tokens. A patch's pixels come last, which suits vector instructions."""

    resolution: tuple[int, int]
    patch: int  # pixels along a side
    frames: int  # in a latent

    @property
    def grid(self) -> tuple[int, int]:
        return self.resolution[0] // self.patch, self.resolution[1] // self.patch

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def colours(self) -> int:
        """The numbers in a token's pixels."""
        return self.frames * self.patch**2 * 3

    def cut(self, images: Shaped[Any, "*latents frames height width channels"]) -> Patches:
        *lead, frames, _, _, channels = images.shape
        parts = images.reshape(-1, frames, self.grid[0], self.patch, self.grid[1], self.patch, channels)
        return parts.transpose(0, 2, 4, 1, 6, 3, 5).reshape(*lead, self.tokens, frames, channels, -1)

    def join(self, patches: Patches) -> Shaped[Array, "*latents frames channels height width"]:
        *lead, _, frames, channels, _ = patches.shape
        parts = patches.reshape(-1, *self.grid, frames, channels, self.patch, self.patch)
        return parts.transpose(0, 3, 4, 1, 5, 2, 6).reshape(*lead, frames, channels, *self.resolution)


class Tokenizer(struct.PyTreeNode):
    """Keeps the principal components of each patch, or with no basis all of it.

    The basis is orthonormal, so an error in a latent is the same error in its pixels.
    """

    basis: Float[Array, "colours width"] | None
    tiling: Tiling = struct.field(pytree_node=False)

    @classmethod
    def fitted(cls, tiling: Tiling, width: int, rgb: UInt8[np.ndarray, "latents frames height width 3"]) -> "Tokenizer":
        patches = np.asarray(as_colours(tiling.cut(rgb))).reshape(-1, tiling.colours)
        vectors = np.linalg.eigh((patches.T @ patches).astype(np.float64))[1][:, : -width - 1 : -1]
        return cls(jnp.asarray(vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(width)]), "f4"), tiling)

    @property
    def width(self) -> int:
        return self.tiling.colours if self.basis is None else self.basis.shape[1]

    def encode(self, rgb: UInt8[Array, "*latents frames height width 3"]) -> Latents:
        return self.from_patches(as_colours(self.tiling.cut(rgb)))

    def decode(self, latents: Latents) -> UInt8[Array, "*latents frames height width 3"]:
        levels = jnp.clip(jnp.round(self.colours(latents) * _UNIT + _MIDDLE), 0, 255).astype(jnp.uint8)
        return jnp.moveaxis(levels, -3, -1)

    def from_patches(self, patches: Patches) -> Latents:
        flat = patches.reshape(-1, self.tiling.colours)
        return (flat if self.basis is None else flat @ self.basis).reshape(*patches.shape[:-3], -1)

    def colours(self, latents: Latents, frames: int | None = None) -> Float[Array, "*latents frames 3 height width"]:
        """Of all of each latent's frames, or only of its last ones."""
        frames, patch, flat = frames or self.tiling.frames, self.tiling.patch, latents.reshape(-1, self.width)
        last = slice(-frames * patch**2 * 3, None)
        flat = flat[:, last] if self.basis is None else flat @ self.basis[last].T
        return self.tiling.join(flat.reshape(*latents.shape[:-1], frames, 3, patch**2))


def as_colours(rgb: UInt8[Any, "*shape"]) -> Float[Array, "*shape"]:
    return (rgb.astype(np.float32) - _MIDDLE) / _UNIT


def as_decibels(square_error: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The PSNR of a mean square error of colours. It levels off at 35, so that a loss does not dwell on easy frames."""
    return -10 * jnp.log10(square_error * (_UNIT / 255) ** 2 + 10**-3.5)
