"""Reads and writes a box of voxels as dense arrays, for networks."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.bits import pack_bits
from jaxworld.ops.indexing import take
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel
from jaxworld.terrain.voxels.storage import CHUNK_SIDE, WORD_BITS, Voxels, VoxelState

CropFlags = Bool[Array, "side side layers"]  # a flag for each voxel of a crop
VoxelMask = UInt32[Array, " x*y*words"]  # a bit for each voxel of a level


@dataclasses.dataclass(frozen=True)
class CropShape:
    """The size of a crop round a body, in voxels."""

    side: int  # along x and y; an even number of chunks
    layers: int  # along z
    below: int  # how many of the layers are under the body's feet

    def corner(self, feet: Float[Array, "3"]) -> Int[Array, "3"]:
        """Returns the minimum corner of the crop round a position in voxels. It is aligned to chunks along x and y."""
        alignment = np.array([CHUNK_SIDE, CHUNK_SIDE, 1], np.int32)
        offset = np.array([self.side // 2, self.side // 2, self.below], np.int32)
        return floor_to_voxel(feet / alignment + 0.5) * alignment - offset


class Crop(NamedTuple):
    """A box of a level's voxels. It may reach outside the grid, where no mask is set and nothing is written."""

    voxels: Voxels
    shape: CropShape
    corner: Int[Array, "3"]  # the minimum one, in voxels of the grid

    def indices(self) -> tuple[Int[Array, "side 1 1"], Int[Array, "1 side 1"], Int[Array, "1 1 layers"]]:
        """Returns the x, y and z in the grid of each of its voxels, as arrays that broadcast together."""
        x, y, z = np.indices((self.shape.side, self.shape.side, self.shape.layers), np.int32, sparse=True)
        return self.corner[0] + x, self.corner[1] + y, self.corner[2] + z

    def solid(self, ground: VoxelState) -> CropFlags:
        """Returns whether each voxel is solid."""
        x, y, z = self.indices()
        return _test_bit(self.voxels.word_at(ground, x, y, z >> 5), z)

    def material(self, ground: VoxelState) -> Int[Array, "side side layers"]:
        """Returns each voxel's material."""
        return self.voxels.material_at(ground, *self.indices())

    def read(self, mask: VoxelMask) -> CropFlags:
        """Returns each voxel's bit of a mask."""
        _, _, z = self.indices()
        word_index = jnp.clip(z[0, 0] >> 5, 0, self.voxels.shape[2] - 1)
        words = jnp.take(self._mask_words(mask), word_index, axis=2)
        return _test_bit(words, z) & (z >= 0) & (z < self.voxels.layers)

    def has_any(self, mask: VoxelMask) -> Bool[Array, ""]:
        """Returns `read(mask).any()`, without unpacking the bits."""
        crop_bits = self._pack(jnp.ones((1, 1, self.shape.layers), bool))
        return jnp.any(self._mask_words(mask) & crop_bits != 0)

    def mark(self, mask: VoxelMask, flags: CropFlags) -> VoxelMask:
        """Returns the mask with the bits of the flagged voxels set too."""
        return mask.at[self._mask_indices()].set(self._mask_words(mask) | self._pack(flags), mode="drop")

    def write(
        self, ground: VoxelState, material: Int[Array, "side side layers"], wanted: CropFlags
    ) -> tuple[VoxelState, Int[Array, ""]]:
        """Sets the material of the wanted voxels, which become known.

        Returns:
            The new state, and the number of chunks that were not written because the pool of edits was full.
        """
        x, y, _ = self.indices()
        width, depth, words = self.voxels.shape
        chunk_x = jnp.clip(x, 0, width - 1)[::CHUNK_SIDE, ::CHUNK_SIDE] // CHUNK_SIDE
        chunk_y = jnp.clip(y, 0, depth - 1)[::CHUNK_SIDE, ::CHUNK_SIDE] // CHUNK_SIDE
        chunks = (chunk_x * (depth // CHUNK_SIDE) + chunk_y) * words + np.arange(words, dtype=np.int32)[None, None]
        ground, is_refused = self.voxels.with_chunks(
            ground,
            chunks.ravel(),
            self._split_into_chunks(material),
            self._split_into_chunks(wanted & self.voxels.contains_column(x, y)),
        )
        return ground, jnp.sum(is_refused, dtype=jnp.int32)

    def _mask_indices(self) -> Int[Array, "side side words"]:
        """Returns where its columns' words are in a mask. Outside the grid, that is just past the mask's end."""
        x, y, _ = self.indices()
        width, depth, words = self.voxels.shape
        indices = (x * depth + y) * words + np.arange(words, dtype=np.int32)[None, None]
        return jnp.where(self.voxels.contains_column(x, y), indices, width * depth * words)

    def _mask_words(self, mask: VoxelMask) -> UInt32[Array, "side side words"]:
        indices = self._mask_indices()
        return jnp.where(indices < len(mask), take(mask, jnp.minimum(indices, len(mask) - 1)), 0)

    def _to_grid_layers(self, values: Array) -> Array:
        """Replaces the last axis, of the crop's layers, with the grid's. Layers outside the crop are zero."""
        layer = jnp.arange(self.voxels.layers, dtype=jnp.int32) - self.corner[2]
        gathered = jnp.take(values, jnp.clip(layer, 0, self.shape.layers - 1), axis=2)
        is_in_crop = (layer >= 0) & (layer < self.shape.layers)
        return jnp.where(is_in_crop[None, None], gathered, jnp.zeros((), values.dtype))

    def _split_into_chunks(self, values: Array) -> Array:
        """Rearranges a value for each of the crop's voxels to the shape `[chunks, 16, 32]`."""
        chunks_per_side = self.shape.side // CHUNK_SIDE
        words = self.voxels.shape[2]
        blocks = self._to_grid_layers(values).reshape(
            chunks_per_side, CHUNK_SIDE, chunks_per_side, CHUNK_SIDE, words, WORD_BITS
        )
        return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(-1, CHUNK_SIDE**2, WORD_BITS)

    def _pack(self, flags: Bool[Array, "x y layers"]) -> UInt32[Array, "x y words"]:
        return pack_layers(self._to_grid_layers(flags))


def pack_layers(flags: Bool[Array, "x y layers"]) -> UInt32[Array, "x y words"]:
    """Packs each column's flags into words, with the lowest layer in the lowest bit."""
    padded = jnp.pad(flags, ((0, 0), (0, 0), (0, -flags.shape[2] % WORD_BITS)))
    return pack_bits(jnp.moveaxis(padded.reshape(*flags.shape[:2], -1, WORD_BITS), -1, 0))


def _test_bit(word: UInt32[Array, "*n"], layer: Int[Array, "*#n"]) -> Bool[Array, "*n"]:
    """Returns a layer's bit of the word that holds it."""
    return (word >> (layer & 31).astype(jnp.uint32)) & 1 != 0
