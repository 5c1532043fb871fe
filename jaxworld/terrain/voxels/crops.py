"""A box of voxels as dense arrays, for networks to read and write."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.bits import pack_bits
from jaxworld.ops.indexing import take
from jaxworld.terrain.voxels.ray_casting import floor_of
from jaxworld.terrain.voxels.storage import CHUNK, WORD, Voxels, VoxelState

Flags = Bool[Array, "side side layers"]
Mask = UInt32[Array, " x*y*words"]  # a bit for each voxel of a level


@dataclasses.dataclass(frozen=True)
class CropShape:
    """In voxels. The side is an even number of chunks."""

    side: int
    layers: int
    below: int  # of the layers, those under the feet

    def corner(self, feet: Float[Array, "3"]) -> Int[Array, "3"]:
        """Of the crop round a place that is given in voxels. It moves a whole chunk at a time."""
        steps, offset = np.array([[CHUNK, CHUNK, 1], [self.side // 2, self.side // 2, self.below]], np.int32)
        return floor_of(feet / steps + 0.5) * steps - offset


class Crop(NamedTuple):
    """It may reach beyond the grid, where no mask is set and nothing is written."""

    voxels: Voxels
    shape: CropShape
    corner: Int[Array, "3"]

    def indices(self) -> tuple[Int[Array, "side 1 1"], Int[Array, "1 side 1"], Int[Array, "1 1 layers"]]:
        x, y, z = np.indices((self.shape.side, self.shape.side, self.shape.layers), np.int32, sparse=True)
        return self.corner[0] + x, self.corner[1] + y, self.corner[2] + z

    def solid(self, ground: VoxelState) -> Flags:
        x, y, z = self.indices()
        return self.voxels.word_at(ground, x, y, z >> 5) >> (z & 31).astype(jnp.uint32) & 1 != 0

    def material(self, ground: VoxelState) -> Int[Array, "side side layers"]:
        return self.voxels.material_at(ground, *self.indices())

    def read(self, mask: Mask) -> Flags:
        z = self.indices()[2]
        words = jnp.take(self._words(mask), jnp.clip(z[0, 0] >> 5, 0, self.voxels.shape[2] - 1), axis=2)
        return (words >> (z & 31).astype(jnp.uint32) & 1 != 0) & (z >= 0) & (z < self.voxels.layers)

    def has_any(self, mask: Mask) -> Bool[Array, ""]:
        """As `read(mask).any()`, without unpacking."""
        return jnp.any(self._words(mask) & self._packed(jnp.ones((1, 1, self.shape.layers), bool)) != 0)

    def marked(self, mask: Mask, flags: Flags) -> Mask:
        return mask.at[self._places()].set(self._words(mask) | self._packed(flags), mode="drop")

    def written(
        self, ground: VoxelState, material: Int[Array, "side side layers"], wanted: Flags
    ) -> tuple[VoxelState, Int[Array, ""]]:
        """Sets the wanted voxels, which become known. Also counts the chunks for which the pool had no room."""
        x, y, _ = self.indices()
        wide, deep, words = self.voxels.shape
        column, row = (jnp.clip(at, 0, end - 1)[::CHUNK, ::CHUNK] // CHUNK for at, end in ((x, wide), (y, deep)))
        chunks = (column * (deep // CHUNK) + row) * words + np.arange(words, dtype=np.int32)[None, None]
        blocks = (
            self._whole(part).reshape(len(column), CHUNK, -1, CHUNK, words, WORD).transpose(0, 2, 4, 1, 3, 5)
            for part in (material, wanted & self.voxels.holds(x, y))
        )
        ground, refused = self.voxels.with_chunks(
            ground, chunks.ravel(), *(part.reshape(-1, CHUNK**2, WORD) for part in blocks)
        )
        return ground, jnp.sum(refused, dtype=jnp.int32)

    def _places(self) -> Int[Array, "side side words"]:
        """In a mask, or else just past its end."""
        (x, y, _), (wide, deep, words) = self.indices(), self.voxels.shape
        places = (x * deep + y) * words + np.arange(words, dtype=np.int32)[None, None]
        return jnp.where(self.voxels.holds(x, y), places, wide * deep * words)

    def _words(self, mask: Mask) -> UInt32[Array, "side side words"]:
        places = self._places()
        return jnp.where(places < len(mask), take(mask, jnp.minimum(places, len(mask) - 1)), 0)

    def _whole(self, values: Array) -> Array:
        """With all of the grid's layers along the last axis, and zero in those that the crop lacks."""
        layer = jnp.arange(self.voxels.layers, dtype=jnp.int32) - self.corner[2]
        found = jnp.take(values, jnp.clip(layer, 0, self.shape.layers - 1), axis=2)
        return jnp.where(((layer >= 0) & (layer < self.shape.layers))[None, None], found, jnp.zeros((), values.dtype))

    def _packed(self, flags: Bool[Array, "x y layers"]) -> UInt32[Array, "x y words"]:
        return words_of(self._whole(flags))


def words_of(flags: Bool[Array, "x y layers"]) -> UInt32[Array, "x y words"]:
    padded = jnp.pad(flags, ((0, 0), (0, 0), (0, -flags.shape[2] % WORD)))
    return pack_bits(jnp.moveaxis(padded.reshape(*flags.shape[:2], -1, WORD), -1, 0))
