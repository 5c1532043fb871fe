"""The voxel terrain's queries."""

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
from jaxworld.terrain.voxels.ray_casting import floor_of, highest_bit, lowest_bit, march, strike
from jaxworld.terrain.voxels.storage import SOLID, WORD, Voxels, VoxelState, pack_voxels, padded_to
from jaxworld.terrain.voxels.volume import MATERIALS, NO_GROUND, Volume

_HEADROOM = 1024.0  # units over the grid
_HAIR = 1e-3  # of a voxel, so that feet on a floor are in the air over it
_OUTSIDE = -1  # the cell


class VoxelTerrain(struct.PyTreeNode):
    """A cell is a voxel of one level, or the air over a column."""

    voxels: Voxels
    origin: Float[Array, "levels 3"]
    standing: Int[Array, " levels*x*y"]  # the layer in which things stand, or NO_GROUND
    damage: Float[Array, "levels materials"]
    size: float = struct.field(pytree_node=False)  # of a voxel
    reach: int = struct.field(pytree_node=False)  # columns to each side that a body can touch within a tick

    tunable = ("damage",)

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> VoxelState:
        return VoxelState(index, jnp.array(False), self.voxels.no_edits())

    def corner(self, ground: VoxelState) -> Float[Array, "3"]:
        return lax.stop_gradient(level_row(self.origin, ground.index))

    def in_voxels(self, ground: VoxelState, position: Float[Array, "*n 3"]) -> tuple[Float[Array, "*n"], ...]:
        return tuple((position[..., axis] - start) / self.size for axis, start in enumerate(self.corner(ground)))

    def bounds(self, ground: VoxelState) -> Float[Array, "2 2"]:
        return self.corner(ground)[None, :2] + np.array([[0, 0], self.voxels.shape[:2]]) * self.size

    def cell_of(self, ground: VoxelState, position: Float[Array, "*n 3"]) -> Int[Array, "*n"]:
        x, y, z = self.in_voxels(ground, position)
        x, y, z = floor_of(x), floor_of(y), floor_of(z + _HAIR)
        cell = (x * self.voxels.shape[1] + y) * (self.voxels.layers + 1) + jnp.minimum(z, self.voxels.layers)
        return jnp.where(self.voxels.holds(x, y) & (z >= 0), cell, _OUTSIDE)

    def voxel_of(self, cell: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"], Int[Array, "*n"]]:
        column, z = jnp.divmod(cell, self.voxels.layers + 1)
        return *jnp.divmod(column, self.voxels.shape[1]), z

    def column_of(self, ground: VoxelState, x: Int[Array, "*n"], y: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """The nearest one's place in a table over all levels."""
        wide, deep, _ = self.voxels.shape
        return (ground.index * wide + jnp.clip(x, 0, wide - 1)) * deep + jnp.clip(y, 0, deep - 1)

    def words_of(self, ground: VoxelState, x: Int[Array, "*n"], y: Int[Array, "*n"]) -> tuple[UInt32[Array, "*n"], ...]:
        return tuple(self.voxels.word_at(ground, x, y, jnp.int32(word)) for word in range(self.voxels.shape[2]))

    def span_of(
        self, ground: VoxelState, words: Sequence[UInt32[Array, "*n"]], layer: Int[Array, "#*n"]
    ) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """The top of the highest voxel under a layer, and the bottom of the lowest in or over it."""
        floor, ceiling = jnp.zeros(words[0].shape), jnp.full(words[0].shape, self.voxels.layers + _HEADROOM / self.size)
        for number, word in enumerate(words):
            over = SOLID << jnp.clip(layer - number * WORD, 0, WORD).astype(jnp.uint32)
            floor = jnp.where(word & ~over != 0, number * WORD + highest_bit(word & ~over) + 1, floor)
            ceiling = jnp.where(
                word & over != 0, jnp.minimum(number * WORD + lowest_bit(word & over), ceiling), ceiling
            )
        base = self.corner(ground)[2]
        return base + floor * self.size, base + ceiling * self.size

    def span_at(self, ground: VoxelState, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        x, y, z = self.voxel_of(cell)
        return self.span_of(ground, self.words_of(ground, x, y), z)

    def surface(self, ground: VoxelState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """The first air from the level's own ground upwards. Where it has none, a height outside the grid."""
        x, y, _ = map(floor_of, self.in_voxels(ground, jnp.append(xy, 0)))
        layer = take(self.standing, self.column_of(ground, x, y)).astype(jnp.int32)
        air = self.span_of(ground, [~word for word in self.words_of(ground, x, y)], layer)[1]
        base = self.corner(ground)[2]
        return jnp.where(layer == NO_GROUND, base - _HEADROOM, jnp.minimum(air, base + self.voxels.layers * self.size))

    def hazard(self, ground: VoxelState, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        x, y, layer = self.voxel_of(cell)
        damage = take(level_row(self.damage, ground.index), self.voxels.material_at(ground, x, y, layer - 1))
        return jnp.where(z <= self.corner(ground)[2] + (layer + _HAIR) * self.size, damage, 0.0)

    def with_noise(self, ground: VoxelState, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> VoxelState:
        """It carries through the whole level."""
        return ground.replace(alert=ground.alert | jnp.any(made))

    def is_alert(self, ground: VoxelState, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        return jnp.broadcast_to(ground.alert, cell.shape)

    def footing_at(self, ground: VoxelState, position: Float[Array, "3"]) -> Footing:
        cell = self.cell_of(ground, position)
        floor, ceiling = self.span_at(ground, cell)
        clear = (cell != _OUTSIDE) & (ceiling > position[2] + _HAIR * self.size)
        floor, ceiling = (jnp.where(clear, height, position[2]) for height in (floor, ceiling))
        return Footing(cell, floor, ceiling, floor, clear)

    def nearby(self, ground: VoxelState, position: Float[Array, "3"]) -> NearbyColumns:
        steps = np.indices((2 * self.reach + 1,) * 2, np.int32).reshape(2, -1) - self.reach
        x, y = (floor_of(at) + step for at, step in zip(self.in_voxels(ground, position), steps, strict=False))
        centre_x, centre_y = (
            start + (at + 0.5) * self.size for start, at in zip(self.corner(ground), (x, y), strict=False)
        )
        inside = self.voxels.holds(x, y) & (position[2] > self.corner(ground)[2] - self.size)
        return NearbyColumns(self, ground, centre_x, centre_y, self.words_of(ground, x, y), inside)

    def trace(
        self,
        ground: VoxelState,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        line = self.in_voxels(ground, origin), tuple(jnp.moveaxis(ray, -1, 0) / self.size)
        meets, voxel = march(self.voxels, ground, *line)
        return jnp.where(meets, jnp.clip(strike(voxel, *line).share, 0.0, 1.0), 1.0)


def pack_volumes(volumes: Sequence[Volume], radius: float, pool: int) -> VoxelTerrain:
    """`radius` is that of the widest body that will move, and `pool` the chunks that a state can change."""
    voxels, size = pack_voxels(volumes, pool), volumes[0].size
    standing = [padded_to(voxels.shape, volume.ground.astype(np.int16), NO_GROUND) for volume in volumes]
    damage = [padded_to([MATERIALS], np.array([one.damage for one in volume.materials], float)) for volume in volumes]
    return from_numpy(VoxelTerrain)(
        voxels=voxels,
        origin=np.array([volume.origin for volume in volumes], float),
        standing=np.ravel(standing),
        damage=np.array(damage),
        size=float(size),
        reach=math.ceil((radius + MAX_SPEED) / size),
    )
