"""The terrain of voxels: its implementation of the `Terrain` protocol."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxworld.core.protocols import MAX_SPEED, Footing
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.trees import from_numpy
from jaxworld.terrain.voxels.collision import NearbyColumns
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel, highest_bit, intersect_voxel, lowest_bit, march
from jaxworld.terrain.voxels.storage import SOLID_WORD, WORD_BITS, Voxels, VoxelState, pack_voxels, pad_to_shape
from jaxworld.terrain.voxels.volume import MAX_MATERIALS, NO_GROUND, Volume

_HEADROOM = 1024.0  # world units from the top of the grid to the ceiling of an open column
_EPSILON = 1e-3  # of a voxel, so that feet on a floor are in the air above it
_OUTSIDE = -1  # the cell of a point beside or under the grid


class VoxelTerrain(struct.PyTreeNode):
    """Any number of levels of voxels, behind the `Terrain` protocol.

    A cell is one voxel of a level, or all the air above a column.
    """

    voxels: Voxels
    origin: Float[Array, "levels 3"]  # the minimum corner of the grid, in world units
    standing: Int[Array, " levels*x*y"]  # for each column, the layer in which things stand, or NO_GROUND
    damage: Float[Array, "levels materials"]  # that a voxel does at a time to whoever stands on it
    size: float = struct.field(pytree_node=False)  # the side of a voxel, in world units
    reach: int = struct.field(pytree_node=False)  # columns to each side that a body can touch within a tick

    tunable = ("damage",)

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> VoxelState:
        """Returns the first `state.terrain` of an episode on the index-th level."""
        return VoxelState(index, jnp.array(False), self.voxels.empty_edits())

    def level_origin(self, ground: VoxelState) -> Float[Array, "3"]:
        """Returns the minimum corner of the current level's grid, in world units."""
        return lax.stop_gradient(level_row(self.origin, ground.index))

    def to_voxel_coordinates(
        self, ground: VoxelState, position: Float[Array, "*n 3"]
    ) -> tuple[Float[Array, "*n"], ...]:
        """Converts a position in world units to the x, y and z of the grid, in voxels."""
        return tuple((position[..., axis] - start) / self.size for axis, start in enumerate(self.level_origin(ground)))

    def bounds(self, ground: VoxelState) -> Float[Array, "2 2"]:
        """Returns the level's minimum and maximum x and y."""
        return self.level_origin(ground)[None, :2] + np.array([[0, 0], self.voxels.shape[:2]]) * self.size

    def find_cell(self, ground: VoxelState, position: Float[Array, "*n 3"]) -> Int[Array, "*n"]:
        """Returns the cell that contains a position, or -1 beside or under the grid."""
        coordinates = self.to_voxel_coordinates(ground, position)
        x = floor_to_voxel(coordinates[0])
        y = floor_to_voxel(coordinates[1])
        z = floor_to_voxel(coordinates[2] + _EPSILON)
        cell = (x * self.voxels.shape[1] + y) * (self.voxels.layers + 1) + jnp.minimum(z, self.voxels.layers)
        return jnp.where(self.voxels.contains_column(x, y) & (z >= 0), cell, _OUTSIDE)

    def cell_to_voxel(self, cell: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"], Int[Array, "*n"]]:
        """Returns the x, y and z of a cell's voxel."""
        column, z = jnp.divmod(cell, self.voxels.layers + 1)
        x, y = jnp.divmod(column, self.voxels.shape[1])
        return x, y, z

    def column_index(self, ground: VoxelState, x: Int[Array, "*n"], y: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns a column's index in a table over all levels. One outside the grid gets the nearest inside it."""
        width, depth, _ = self.voxels.shape
        return (ground.index * width + jnp.clip(x, 0, width - 1)) * depth + jnp.clip(y, 0, depth - 1)

    def column_words(
        self, ground: VoxelState, x: Int[Array, "*n"], y: Int[Array, "*n"]
    ) -> tuple[UInt32[Array, "*n"], ...]:
        """Returns all the words of a column's occupancy, from the bottom up."""
        return tuple(self.voxels.word_at(ground, x, y, jnp.int32(word)) for word in range(self.voxels.shape[2]))

    def column_span(
        self, ground: VoxelState, words: Sequence[UInt32[Array, "*n"]], layer: Int[Array, "#*n"]
    ) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns the heights of the floor and the ceiling round a layer, in the column that has these words.

        The floor is the top of the highest solid voxel below the layer. The ceiling is the bottom of the lowest one in
        the layer or above it.
        """
        floor = jnp.zeros(words[0].shape)
        ceiling = jnp.full(words[0].shape, self.voxels.layers + _HEADROOM / self.size)
        for index, word in enumerate(words):
            first_layer = index * WORD_BITS
            upper_layers = SOLID_WORD << jnp.clip(layer - first_layer, 0, WORD_BITS).astype(jnp.uint32)
            below = word & ~upper_layers
            above = word & upper_layers
            floor = jnp.where(below != 0, first_layer + highest_bit(below) + 1, floor)
            ceiling = jnp.where(above != 0, jnp.minimum(first_layer + lowest_bit(above), ceiling), ceiling)
        base = self.level_origin(ground)[2]
        return base + floor * self.size, base + ceiling * self.size

    def span_at(self, ground: VoxelState, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns the heights of the floor under a cell and of the ceiling over it."""
        x, y, z = self.cell_to_voxel(cell)
        return self.column_span(ground, self.column_words(ground, x, y), z)

    def surface(self, ground: VoxelState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """Returns the height of the first air at or above a column's standing layer.

        For a column in which nothing can stand, it is a height under the grid.
        """
        x, y, _ = map(floor_to_voxel, self.to_voxel_coordinates(ground, jnp.append(xy, 0)))
        layer = take(self.standing, self.column_index(ground, x, y)).astype(jnp.int32)
        # With solid and air exchanged, the first air is the ceiling.
        _, air = self.column_span(ground, [~word for word in self.column_words(ground, x, y)], layer)
        base = self.level_origin(ground)[2]
        return jnp.where(layer == NO_GROUND, base - _HEADROOM, jnp.minimum(air, base + self.voxels.layers * self.size))

    def hazard(self, ground: VoxelState, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the damage that the voxel under a cell does at a time to feet at height `z`."""
        x, y, layer = self.cell_to_voxel(cell)
        damage = take(level_row(self.damage, ground.index), self.voxels.material_at(ground, x, y, layer - 1))
        return jnp.where(z <= self.level_origin(ground)[2] + (layer + _EPSILON) * self.size, damage, 0.0)

    def with_noise(self, ground: VoxelState, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> VoxelState:
        """Returns the state after noises are `made`. Among voxels, a noise reaches the whole level."""
        return ground.replace(alert=ground.alert | jnp.any(made))

    def is_alert(self, ground: VoxelState, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        """Returns whether a noise has reached a cell in this episode."""
        return jnp.broadcast_to(ground.alert, cell.shape)

    def footing_at(self, ground: VoxelState, position: Float[Array, "3"]) -> Footing:
        """Returns the cell, floor and ceiling at a point. In a solid voxel or outside, both heights are its own."""
        cell = self.find_cell(ground, position)
        floor, ceiling = self.span_at(ground, cell)
        clear = (cell != _OUTSIDE) & (ceiling > position[2] + _EPSILON * self.size)
        floor = jnp.where(clear, floor, position[2])
        ceiling = jnp.where(clear, ceiling, position[2])
        return Footing(cell=cell, floor=floor, ceiling=ceiling, drop=floor, clear=clear)

    def nearby(self, ground: VoxelState, position: Float[Array, "3"]) -> NearbyColumns:
        """Returns the square of columns that a body at a position can reach within a tick."""
        side = 2 * self.reach + 1
        offset_x, offset_y = np.indices((side, side), np.int32).reshape(2, -1) - self.reach
        body_x, body_y, _ = self.to_voxel_coordinates(ground, position)
        x = floor_to_voxel(body_x) + offset_x
        y = floor_to_voxel(body_y) + offset_y
        origin_x, origin_y, origin_z = self.level_origin(ground)
        centre_x = origin_x + (x + 0.5) * self.size
        centre_y = origin_y + (y + 0.5) * self.size
        inside = self.voxels.contains_column(x, y) & (position[2] > origin_z - self.size)
        return NearbyColumns(self, ground, centre_x, centre_y, self.column_words(ground, x, y), inside)

    def trace(
        self,
        ground: VoxelState,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        """Returns the fraction of each ray, from 0 to 1, before it hits a solid voxel, which stops everything."""
        start = self.to_voxel_coordinates(ground, origin)
        direction = tuple(jnp.moveaxis(ray, -1, 0) / self.size)
        hits, voxel = march(self.voxels, ground, start, direction)
        return jnp.where(hits, jnp.clip(intersect_voxel(voxel, start, direction).fraction, 0.0, 1.0), 1.0)


def pack_volumes(volumes: Sequence[Volume], radius: float, pool: int) -> VoxelTerrain:
    """Builds the terrain, with NumPy arrays as its leaves.

    Args:
        volumes: The levels, which all have the same size of voxel.
        radius: The radius of the widest body that will move.
        pool: The number of chunks that a state can change.
    """
    voxels = pack_voxels(volumes, pool)
    size = volumes[0].size
    standing = [pad_to_shape(voxels.shape, volume.ground.astype(np.int16), NO_GROUND) for volume in volumes]
    damage = [np.array([material.damage for material in volume.materials], float) for volume in volumes]
    return from_numpy(VoxelTerrain)(
        voxels=voxels,
        origin=np.array([volume.origin for volume in volumes], float),
        standing=np.ravel(standing),
        damage=np.array([pad_to_shape([MAX_MATERIALS], row) for row in damage]),
        size=float(size),
        reach=math.ceil((radius + MAX_SPEED) / size),
    )
