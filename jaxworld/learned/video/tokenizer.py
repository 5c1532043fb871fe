"""Converts frames to latents and back. A latent holds a few consecutive frames, as one token for each patch."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Shaped, UInt8

# Pixels are normalised with these, so that a typical frame lies round 0.
_PIXEL_OFFSET = 80.0
_PIXEL_SCALE = 128.0

# A patch's pixels come last, which suits vector instructions.
Patches = Shaped[Array, "*latents tokens frames channels pixels"]
Latents = Float[Array, "*latents tokens width"]


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How the frames of one latent are cut into patches."""

    resolution: tuple[int, int]  # the height and the width of a frame
    patch: int  # pixels along each side of a patch
    frames: int  # in a latent

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and the columns of patches."""
        return self.resolution[0] // self.patch, self.resolution[1] // self.patch

    @property
    def tokens(self) -> int:
        """The number of tokens in a latent."""
        return self.grid[0] * self.grid[1]

    @property
    def patch_dim(self) -> int:
        """The number of RGB values that one token covers, over all of the latent's frames."""
        return self.frames * self.patch**2 * 3

    def patchify(self, images: Shaped[Any, "*latents frames height width channels"]) -> Patches:
        """Cuts JAX or NumPy images into patches."""
        *leading, frames, _, _, channels = images.shape
        split = images.reshape(-1, frames, self.grid[0], self.patch, self.grid[1], self.patch, channels)
        return split.transpose(0, 2, 4, 1, 6, 3, 5).reshape(*leading, self.tokens, frames, channels, -1)

    def unpatchify(self, patches: Patches) -> Shaped[Array, "*latents frames channels height width"]:
        """Joins patches into images, whose channels come before their rows."""
        *leading, _, frames, channels, _ = patches.shape
        split = patches.reshape(-1, *self.grid, frames, channels, self.patch, self.patch)
        return split.transpose(0, 3, 4, 1, 5, 2, 6).reshape(*leading, frames, channels, *self.resolution)


class Tokenizer(struct.PyTreeNode):
    """A linear autoencoder that keeps the principal components of each patch.

    Attributes:
        basis: The components, or None to keep every pixel. They are orthonormal, so an error in a latent is an equal
            error in its pixels.
        tiling: How frames are cut into patches.
    """

    basis: Float[Array, "patch_dim width"] | None
    tiling: Tiling = struct.field(pytree_node=False)

    @classmethod
    def fit(cls, tiling: Tiling, width: int, rgb: UInt8[np.ndarray, "latents frames height width 3"]) -> "Tokenizer":
        """Returns a tokenizer with the first `width` principal components of the patches of `rgb`."""
        patches = np.asarray(normalise_pixels(tiling.patchify(rgb))).reshape(-1, tiling.patch_dim)
        _, eigenvectors = np.linalg.eigh((patches.T @ patches).astype(np.float64))
        components = eigenvectors[:, : -width - 1 : -1]
        # An eigenvector's sign is arbitrary, so its largest entry is made positive.
        largest = components[np.abs(components).argmax(axis=0), range(width)]
        return cls(jnp.asarray(components * np.sign(largest), jnp.float32), tiling)

    @property
    def width(self) -> int:
        """The number of channels in a token."""
        return self.tiling.patch_dim if self.basis is None else self.basis.shape[1]

    def encode(self, rgb: UInt8[Array, "*latents frames height width 3"]) -> Latents:
        """Converts uint8 frames to latents."""
        return self.encode_patches(normalise_pixels(self.tiling.patchify(rgb)))

    def decode(self, latents: Latents) -> UInt8[Array, "*latents frames height width 3"]:
        """Converts latents to uint8 frames."""
        pixels = jnp.round(self.decode_normalised(latents) * _PIXEL_SCALE + _PIXEL_OFFSET)
        return jnp.moveaxis(jnp.clip(pixels, 0, 255).astype(jnp.uint8), -3, -1)

    def encode_patches(self, patches: Patches) -> Latents:
        """Converts patches of normalised pixels to latents."""
        flat = patches.reshape(-1, self.tiling.patch_dim)
        if self.basis is not None:
            flat = flat @ self.basis
        return flat.reshape(*patches.shape[:-3], -1)

    def decode_normalised(
        self, latents: Latents, frames: int | None = None
    ) -> Float[Array, "*latents frames 3 height width"]:
        """Converts latents to images of normalised pixels. With `frames`, it decodes only each latent's last ones."""
        frames = frames or self.tiling.frames
        pixels = self.tiling.patch**2
        last = slice(-frames * pixels * 3, None)
        flat = latents.reshape(-1, self.width)
        flat = flat[:, last] if self.basis is None else flat @ self.basis[last].T
        return self.tiling.unpatchify(flat.reshape(*latents.shape[:-1], frames, 3, pixels))


def normalise_pixels(rgb: UInt8[Any, "*shape"]) -> Float[Array, "*shape"]:
    """Converts JAX or NumPy uint8 values to the floats that the network works with."""
    return (rgb.astype(np.float32) - _PIXEL_OFFSET) / _PIXEL_SCALE


def capped_psnr(mean_square_error: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns the PSNR for an error in normalised pixels. It saturates at 35 dB, so a loss ignores easy frames."""
    return -10 * jnp.log10(mean_square_error * (_PIXEL_SCALE / 255) ** 2 + 10**-3.5)
