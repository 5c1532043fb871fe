"""How voxels are stored: a base grid that a batch shares, and a fixed pool of edited chunks in each state.

A column's occupancy is a few 32-bit words with a bit for each voxel, so one gather answers for 32 layers. Layer z is
bit `z & 31` of word `z >> 5`. A chunk is 4 x 4 columns and one word high, and is copied to the pool on its first write.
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

WORD_BITS = 32  # layers in a word
CHUNK_SIDE = 4  # columns along each side of a chunk
SOLID_WORD = np.uint32(2**32 - 1)  # a word whose voxels are all solid

Index = Int[Array, "*n"]


class Edits(struct.PyTreeNode):
    """The pool of chunks that an episode has changed. It fills from the start, and a row is never freed."""

    slot: Int[Array, " chunks"]  # for each chunk of the level, 1 + its row in the pool; 0 if it is as in the base
    chunk: Int[Array, " pool"]  # for each row, the chunk that it holds; -1 for a free row
    words: UInt32[Array, "pool 16"]  # the occupancy of each of the chunk's columns
    material: UInt8[Array, "pool 16 32"]  # by column and layer
    # In a world that is only partly known, these have a bit for each voxel of the level.
    known: UInt32[Array, " x*y*words"] | None = None  # an unknown voxel is solid, and has no material
    searched: UInt32[Array, " x*y*words"] | None = None  # it has been decided whether an entity starts there


class VoxelState(struct.PyTreeNode):
    """The part of a voxel terrain that can change: `state.terrain`."""

    index: Int[Array, ""]  # which of the terrain's levels
    alert: Bool[Array, ""]  # whether a noise has been made
    edits: Edits | None  # None in a world that cannot be edited


class Voxels(struct.PyTreeNode):
    """The base grids of all levels. Everything beside or under a grid is solid, and everything above it is air."""

    words: UInt32[Array, " levels*x*y*words"]  # a set bit is a solid voxel
    material: UInt8[Array, " levels*x*y*z"]
    shape: tuple[int, int, int] = struct.field(pytree_node=False)  # columns along x and y, and words in each column
    pool: int = struct.field(pytree_node=False)  # the number of chunks that a state can change

    @property
    def layers(self) -> int:
        """The height of the grid, in voxels."""
        return self.shape[2] * WORD_BITS

    def empty_edits(self) -> Edits | None:
        """Returns an empty pool of edits, or None if the terrain cannot be edited."""
        if not self.pool:
            return None
        return Edits(
            slot=jnp.zeros(int(np.prod(self.shape)) // CHUNK_SIDE**2, jnp.int16),
            chunk=jnp.full(self.pool, -1, jnp.int32),
            words=jnp.zeros((self.pool, CHUNK_SIDE**2), jnp.uint32),
            material=jnp.zeros((self.pool, CHUNK_SIDE**2, WORD_BITS), jnp.uint8),
        )

    def contains_column(self, x: Index, y: Index) -> Bool[Array, "*n"]:
        """Returns whether a column is inside the grid."""
        return (x >= 0) & (x < self.shape[0]) & (y >= 0) & (y < self.shape[1])

    def word_at(self, ground: VoxelState, x: Index, y: Index, word: Index) -> UInt32[Array, "*n"]:
        """Returns one word of a column's occupancy, with the state's edits. It may lie outside the grid."""
        clamped = self._clamp(x, y, word)
        bits = take(self.words, self._word_index(ground.index, *clamped))
        edits = ground.edits
        if edits is not None:
            chunk, column = self._find_chunk(*clamped)
            slot = take(edits.slot, chunk).astype(jnp.int32)
            edited = take(edits.words.ravel(), jnp.maximum(slot - 1, 0) * CHUNK_SIDE**2 + column)
            bits = jnp.where(slot > 0, edited, bits)
            if edits.known is not None:
                bits |= ~take(edits.known, self._word_index(0, *clamped))
        return jnp.where(self.contains_column(x, y) & (word >= 0), jnp.where(word < self.shape[2], bits, 0), SOLID_WORD)

    def material_at(self, ground: VoxelState, x: Index, y: Index, z: Index) -> Int[Array, "*n"]:
        """Returns a voxel's material, with the state's edits. It is `AIR` outside the grid, and where unknown."""
        clamped = self._clamp(x, y, z >> 5)
        material = take(self.material, self._word_index(ground.index, *clamped) * WORD_BITS + (z & 31))
        edits = ground.edits
        if edits is not None:
            chunk, column = self._find_chunk(*clamped)
            slot = take(edits.slot, chunk).astype(jnp.int32)
            index = (jnp.maximum(slot - 1, 0) * CHUNK_SIDE**2 + column) * WORD_BITS + (z & 31)
            material = jnp.where(slot > 0, take(edits.material.ravel(), index), material)
            if edits.known is not None:
                is_known = take(edits.known, self._word_index(0, *clamped)) & _layer_bit(z) != 0
                material = jnp.where(is_known, material, AIR)
        return jnp.where(self.contains_column(x, y) & (z >= 0) & (z < self.layers), material, AIR).astype(jnp.int32)

    def merge_edits(self, ground: VoxelState) -> tuple["Voxels", VoxelState]:
        """Merges a state's edits into a copy of its level's words, which makes each later `word_at` cheaper.

        It is for a caller, such as a renderer, that will read more words than a level has. The result is not valid for
        `material_at`.
        """
        edits = ground.edits
        if edits is None:
            return self, ground
        words_per_level = int(np.prod(self.shape))
        words = take(self.words.reshape(-1, words_per_level), ground.index)
        is_used = edits.chunk[:, None] >= 0
        indices = jnp.where(is_used, self._word_index(0, *self._chunk_columns(edits.chunk)), words_per_level)
        words = words.at[indices].set(edits.words, mode="drop")
        if edits.known is not None:
            words |= ~edits.known
        return self.replace(words=words), ground.replace(index=jnp.int32(0), edits=None)

    def with_voxel(
        self, ground: VoxelState, voxel: Int[Array, "3"], material: Int[Array, ""], wanted: Bool[Array, ""]
    ) -> tuple[VoxelState, Bool[Array, ""]]:
        """Sets the material of one voxel of the grid, if `wanted`.

        Returns:
            The new state, and whether the voxel was written, which also needs room in the pool.
        """
        edits = ground.edits
        assert edits is not None
        clamped = self._clamp(voxel[0], voxel[1], voxel[2] >> 5)
        chunk, column = self._find_chunk(*clamped)
        slot = take(edits.slot, chunk).astype(jnp.int32)
        row = jnp.where(slot > 0, slot - 1, jnp.sum(edits.chunk >= 0, dtype=jnp.int32))
        is_written = wanted & (row < self.pool)

        base = take(self.material.reshape(-1, WORD_BITS), self._word_index(ground.index, *self._chunk_columns(chunk)))
        block = jnp.where(slot > 0, take(edits.material, jnp.minimum(row, self.pool - 1)), base)
        block = block.at[column, voxel[2] & 31].set(material.astype(block.dtype))
        if edits.known is not None:
            index = self._word_index(0, *clamped)
            known = take(edits.known, index) | is_written * _layer_bit(voxel[2])
            edits = edits.replace(known=edits.known.at[index].set(known))
        return ground.replace(edits=_store_chunks(edits, chunk, row, block, is_written)), is_written

    def with_chunks(
        self,
        ground: VoxelState,
        chunk: Int[Array, " n"],
        material: Int[Array, "n 16 32"],
        wanted: Bool[Array, "n 16 32"],
    ) -> tuple[VoxelState, Bool[Array, " n"]]:
        """Sets the material of the wanted voxels in some distinct chunks.

        Returns:
            The new state, and which chunks were not written because the pool was full.
        """
        edits = ground.edits
        assert edits is not None
        x, y, word = self._chunk_columns(chunk)
        is_changed = jnp.any(wanted, axis=(1, 2))
        slot = take(edits.slot, chunk).astype(jnp.int32)
        used_rows = jnp.sum(edits.chunk >= 0, dtype=jnp.int32)
        new_row = used_rows + jnp.cumsum(is_changed & (slot == 0), dtype=jnp.int32) - 1
        row = jnp.where(slot > 0, slot - 1, new_row)
        is_written = is_changed & (row < self.pool)

        layers = word[..., None] * WORD_BITS + np.arange(WORD_BITS, dtype=np.int32)[None, None]
        block = jnp.where(wanted, material, self.material_at(ground, x[..., None], y[..., None], layers))
        if edits.known is not None:
            indices = self._word_index(0, x, y, word)
            known = take(edits.known, indices) | pack_bits(jnp.moveaxis(wanted, -1, 0))
            indices = jnp.where(is_written[:, None], indices, len(edits.known))
            edits = edits.replace(known=edits.known.at[indices].set(known, mode="drop"))
        edits = _store_chunks(edits, chunk, row, block.astype(jnp.uint8), is_written)
        return ground.replace(edits=edits), is_changed & ~is_written

    def _clamp(self, x: Index, y: Index, word: Index) -> tuple[Index, Index, Index]:
        return (
            jnp.clip(x, 0, self.shape[0] - 1),
            jnp.clip(y, 0, self.shape[1] - 1),
            jnp.clip(word, 0, self.shape[2] - 1),
        )

    def _word_index(self, level: Int[Array, ""] | int, x: Index, y: Index, word: Index) -> Index:
        """Returns an index into `words`. With level 0, it is also an index into one level's mask."""
        return ((level * self.shape[0] + x) * self.shape[1] + y) * self.shape[2] + word

    def _find_chunk(self, x: Index, y: Index, word: Index) -> tuple[Index, Index]:
        """Returns the chunk that holds a word, and the word's column within that chunk."""
        chunk = ((x >> 2) * (self.shape[1] // CHUNK_SIDE) + (y >> 2)) * self.shape[2] + word
        return chunk, (x & 3) * CHUNK_SIDE + (y & 3)

    def _chunk_columns(self, chunk: Index) -> tuple[Index, Index, Index]:
        """Returns the x, y and word of a chunk's 16 columns, along a new last axis."""
        chunk_xy, word = jnp.divmod(chunk[..., None], self.shape[2])
        chunk_x, chunk_y = jnp.divmod(chunk_xy, self.shape[1] // CHUNK_SIDE)
        column = jnp.expand_dims(jnp.arange(CHUNK_SIDE**2, dtype=jnp.int32), range(chunk.ndim))
        return chunk_x * CHUNK_SIDE + column // CHUNK_SIDE, chunk_y * CHUNK_SIDE + column % CHUNK_SIDE, word


def _layer_bit(z: Index) -> UInt32[Array, "*n"]:
    return jnp.uint32(1) << (z & 31).astype(jnp.uint32)


def _store_chunks(
    edits: Edits, chunk: Index, row: Index, block: UInt8[Array, "*n 16 32"], is_written: Bool[Array, "*n"]
) -> Edits:
    """Writes chunks' materials to rows of the pool, where `is_written`. The others get an index past the end."""
    row = jnp.where(is_written, row, len(edits.chunk))
    slot_index = jnp.where(is_written, chunk, len(edits.slot))
    return edits.replace(
        slot=edits.slot.at[slot_index].set((row + 1).astype(jnp.int16), mode="drop"),
        chunk=edits.chunk.at[row].set(chunk, mode="drop"),
        words=edits.words.at[row].set(pack_bits(jnp.moveaxis(block, -1, 0) != AIR), mode="drop"),
        material=edits.material.at[row].set(block, mode="drop"),
    )


def common_shape(volumes: Sequence[Volume]) -> tuple[int, int, int]:
    """Returns the smallest shape of whole chunks, in voxels, that holds each volume. Raises if that is too large."""
    largest = np.max([volume.voxels.shape for volume in volumes], axis=0)
    chunk_shape = np.array([CHUNK_SIDE, CHUNK_SIDE, WORD_BITS])
    x, y, z = (largest + -largest % chunk_shape).tolist()
    check_extent(volumes[0].name, (x, y, z), len(volumes))
    return x, y, z


def pad_to_shape(shape: Sequence[int], table: np.ndarray, value: float = 0) -> np.ndarray:
    """Pads the end of each of a table's axes to the size in `shape`, which may have more axes than the table."""
    padding = [(0, target - size) for target, size in zip(shape, table.shape, strict=False)]
    return np.pad(table, padding, constant_values=value)


def pack_voxels(volumes: Sequence[Volume], pool: int) -> Voxels:
    """Packs the levels' voxels into one base, with NumPy arrays as its leaves. A state can change `pool` chunks."""
    x, y, z = common_shape(volumes)
    material = np.concatenate([pad_to_shape((x, y, z), volume.voxels).ravel() for volume in volumes])
    words = np.packbits(material != AIR, bitorder="little").view("<u4")
    return from_numpy(Voxels)(words, material, (x, y, z // WORD_BITS), pool)
