"""Voxels in memory: a base that the batch shares, and a fixed pool of edited chunks in each state.

A column is a few words with a bit for each voxel, so one gather answers for 32 of them.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, UInt8, UInt32

from jaxworld.ops.bits import pack_bits
from jaxworld.ops.indexing import take
from jaxworld.ops.trees import from_numpy
from jaxworld.terrain.voxels.volume import AIR, Volume, check_extent

WORD = 32  # layers
CHUNK = 4  # columns a side; a chunk is one word high
SOLID = np.uint32(2**32 - 1)

Index = Int[Array, "*n"]


class Edits(struct.PyTreeNode):
    """A chunk is copied here when it is first changed, and is never given back."""

    slot: Int[Array, " chunks"]  # 1 + its place in the pool; 0 if it is as in the base
    chunk: Int[Array, " pool"]  # the reverse; -1 for a free place
    words: UInt32[Array, "pool 16"]
    material: UInt8[Array, "pool 16 32"]
    # In a world that is only partly known, a bit for each voxel of the level. An unknown one is solid, of no material.
    known: UInt32[Array, " x*y*words"] | None = None
    searched: UInt32[Array, " x*y*words"] | None = None  # it is settled whether an entity starts there


class VoxelState(struct.PyTreeNode):
    index: Int[Array, ""]  # which of the terrain's levels
    alert: Bool[Array, ""]  # a noise has been made
    edits: Edits | None


class Voxels(struct.PyTreeNode):
    """Beside and under the grid everything is solid, and over it nothing is."""

    words: UInt32[Array, " levels*x*y*words"]
    material: UInt8[Array, " levels*x*y*z"]
    shape: tuple[int, int, int] = struct.field(pytree_node=False)  # columns along x and y, and words in each
    pool: int = struct.field(pytree_node=False)  # chunks that a state can change

    @property
    def layers(self) -> int:
        return self.shape[2] * WORD

    def no_edits(self) -> Edits | None:
        if not self.pool:
            return None
        return Edits(
            jnp.zeros(int(np.prod(self.shape)) // CHUNK**2, jnp.int16),
            jnp.full(self.pool, -1, jnp.int32),
            jnp.zeros((self.pool, CHUNK**2), jnp.uint32),
            jnp.zeros((self.pool, CHUNK**2, WORD), jnp.uint8),
        )

    def holds(self, x: Index, y: Index) -> Bool[Array, "*n"]:
        return (x >= 0) & (x < self.shape[0]) & (y >= 0) & (y < self.shape[1])

    def _inside(self, x: Index, y: Index, word: Index) -> tuple[Index, Index, Index]:
        return (
            jnp.clip(x, 0, self.shape[0] - 1),
            jnp.clip(y, 0, self.shape[1] - 1),
            jnp.clip(word, 0, self.shape[2] - 1),
        )

    def _place(self, level: Int[Array, ""] | int, x: Index, y: Index, word: Index) -> Index:
        return ((level * self.shape[0] + x) * self.shape[1] + y) * self.shape[2] + word

    def _chunk(self, x: Index, y: Index, word: Index) -> tuple[Index, Index]:
        """Its number, and the column within it."""
        number = ((x >> 2) * (self.shape[1] // CHUNK) + (y >> 2)) * self.shape[2] + word
        return number, (x & 3) * CHUNK + (y & 3)

    def _columns_of(self, chunk: Index) -> tuple[Index, Index, Index]:
        """With one more axis, for a chunk's columns."""
        pile, word = jnp.divmod(chunk[..., None], self.shape[2])
        x, y = jnp.divmod(pile, self.shape[1] // CHUNK)
        within = jnp.expand_dims(jnp.arange(CHUNK**2, dtype=jnp.int32), range(chunk.ndim))
        return x * CHUNK + within // CHUNK, y * CHUNK + within % CHUNK, word

    def word_at(self, ground: VoxelState, x: Index, y: Index, word: Index) -> UInt32[Array, "*n"]:
        inside = self._inside(x, y, word)
        found = take(self.words, self._place(ground.index, *inside))
        if ground.edits is not None:
            chunk, column = self._chunk(*inside)
            slot = take(ground.edits.slot, chunk).astype(jnp.int32)
            edited = take(ground.edits.words.ravel(), jnp.maximum(slot - 1, 0) * CHUNK**2 + column)
            found = jnp.where(slot > 0, edited, found)
            if ground.edits.known is not None:
                found |= ~take(ground.edits.known, self._place(0, *inside))
        return jnp.where(self.holds(x, y) & (word >= 0), jnp.where(word < self.shape[2], found, 0), SOLID)

    def material_at(self, ground: VoxelState, x: Index, y: Index, z: Index) -> Int[Array, "*n"]:
        """Air outside the grid."""
        inside = self._inside(x, y, z >> 5)
        found = take(self.material, self._place(ground.index, *inside) * WORD + (z & 31))
        if ground.edits is not None:
            chunk, column = self._chunk(*inside)
            slot = take(ground.edits.slot, chunk).astype(jnp.int32)
            place = (jnp.maximum(slot - 1, 0) * CHUNK**2 + column) * WORD + (z & 31)
            found = jnp.where(slot > 0, take(ground.edits.material.ravel(), place), found)
            if ground.edits.known is not None:
                found = jnp.where(take(ground.edits.known, self._place(0, *inside)) & _bit(z) != 0, found, AIR)
        return jnp.where(self.holds(x, y) & (z >= 0) & (z < self.layers), found, AIR).astype(jnp.int32)

    def merged(self, ground: VoxelState) -> tuple["Voxels", VoxelState]:
        """For a caller of `word_at` who will read more words than a level has."""
        if ground.edits is None:
            return self, ground
        count = int(np.prod(self.shape))
        words = take(self.words.reshape(-1, count), ground.index)
        places = jnp.where(
            ground.edits.chunk[:, None] >= 0, self._place(0, *self._columns_of(ground.edits.chunk)), count
        )
        words = words.at[places].set(ground.edits.words, mode="drop")
        if ground.edits.known is not None:
            words |= ~ground.edits.known
        return self.replace(words=words), ground.replace(index=jnp.int32(0), edits=None)

    def with_voxel(
        self, ground: VoxelState, voxel: Int[Array, "3"], material: Int[Array, ""], wanted: Bool[Array, ""]
    ) -> tuple[VoxelState, Bool[Array, ""]]:
        """Sets a voxel of the grid, and says whether the pool had room for that."""
        edits = ground.edits
        assert edits is not None
        chunk, column = self._chunk(*self._inside(voxel[0], voxel[1], voxel[2] >> 5))
        slot = take(edits.slot, chunk).astype(jnp.int32)
        place = jnp.where(slot > 0, slot - 1, jnp.sum(edits.chunk >= 0, dtype=jnp.int32))
        done = wanted & (place < self.pool)
        base = take(self.material.reshape(-1, WORD), self._place(ground.index, *self._columns_of(chunk)))
        block = jnp.where(slot > 0, take(edits.material, jnp.minimum(place, self.pool - 1)), base)
        block = block.at[column, voxel[2] & 31].set(material.astype(block.dtype))
        if edits.known is not None:
            word = self._place(0, *self._inside(voxel[0], voxel[1], voxel[2] >> 5))
            edits = edits.replace(known=edits.known.at[word].set(take(edits.known, word) | done * _bit(voxel[2])))
        return ground.replace(edits=_stored(edits, chunk, place, block, done)), done

    def with_chunks(
        self,
        ground: VoxelState,
        chunk: Int[Array, " n"],
        material: Int[Array, "n 16 32"],
        wanted: Bool[Array, "n 16 32"],
    ) -> tuple[VoxelState, Bool[Array, " n"]]:
        """Sets the wanted voxels of distinct chunks, and says for which chunks the pool had no room."""
        edits = ground.edits
        assert edits is not None
        x, y, word = self._columns_of(chunk)
        changes, slot = jnp.any(wanted, axis=(1, 2)), take(edits.slot, chunk).astype(jnp.int32)
        next_free = jnp.sum(edits.chunk >= 0, dtype=jnp.int32) + jnp.cumsum(changes & (slot == 0), dtype=jnp.int32) - 1
        place = jnp.where(slot > 0, slot - 1, next_free)
        done = changes & (place < self.pool)
        layers = word[..., None] * WORD + np.arange(WORD, dtype=np.int32)[None, None]
        block = jnp.where(wanted, material, self.material_at(ground, x[..., None], y[..., None], layers))
        if edits.known is not None:
            words = self._place(0, x, y, word)
            known = take(edits.known, words) | pack_bits(jnp.moveaxis(wanted, -1, 0))
            words = jnp.where(done[:, None], words, len(edits.known))
            edits = edits.replace(known=edits.known.at[words].set(known, mode="drop"))
        return ground.replace(edits=_stored(edits, chunk, place, block.astype(jnp.uint8), done)), changes & ~done


def _bit(z: Index) -> UInt32[Array, "*n"]:
    return jnp.uint32(1) << (z & 31).astype(jnp.uint32)


def _stored(
    edits: Edits, chunk: Index, place: Index, block: UInt8[Array, "*n 16 32"], done: Bool[Array, "*n"]
) -> Edits:
    place = jnp.where(done, place, len(edits.chunk))
    return edits.replace(
        slot=edits.slot.at[jnp.where(done, chunk, len(edits.slot))].set((place + 1).astype(jnp.int16), mode="drop"),
        chunk=edits.chunk.at[place].set(chunk, mode="drop"),
        words=edits.words.at[place].set(pack_bits(jnp.moveaxis(block, -1, 0) != AIR), mode="drop"),
        material=edits.material.at[place].set(block, mode="drop"),
    )


def common_shape(volumes: Sequence[Volume]) -> tuple[int, int, int]:
    """In voxels, of whole chunks."""
    most = np.max([volume.voxels.shape for volume in volumes], axis=0)
    x, y, z = (-(-most // (CHUNK, CHUNK, WORD)) * (CHUNK, CHUNK, WORD)).tolist()
    check_extent(volumes[0].name, (x, y, z), len(volumes))
    return x, y, z


def padded_to(shape: Sequence[int], table: np.ndarray, value: float = 0) -> np.ndarray:
    return np.pad(
        table, [(0, size - own) for size, own in zip(shape, table.shape, strict=False)], constant_values=value
    )


def pack_voxels(volumes: Sequence[Volume], pool: int) -> Voxels:
    shape = common_shape(volumes)
    material = np.concatenate([padded_to(shape, volume.voxels).ravel() for volume in volumes])
    words = np.packbits(material != AIR, bitorder="little").view("<u4")
    return from_numpy(Voxels)(words, material, (shape[0], shape[1], shape[2] // WORD), pool)
