"""Ray casting through voxels. All lengths here are in voxels.

It is a DDA (Amanatides and Woo's traversal) whose cells are words: one column wide and 32 layers high. In each word, a
mask of the layers that the ray passes tests all of them at once.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.terrain.voxels.storage import SOLID_WORD, WORD_BITS, Voxels, VoxelState

_NEVER = 1e9  # as a fraction of a ray
_MAX_COORDINATE = 2.0**20
_CELL_SIZE = (1, 1, WORD_BITS)

Vec3 = tuple[Array, ...]  # x, y and z, each [*rays]


class VoxelHit(NamedTuple):
    """Where a ray enters a voxel."""

    fraction: Float[Array, "*rays"]  # of the ray's length
    axis: Int[Array, "*rays"]  # of the face's normal


class _MarchState(NamedTuple):
    steps: Int[Array, ""]
    is_active: Bool[Array, "*rays"]
    fraction: Float[Array, "*rays"]  # at which the ray enters its cell
    hit_bits: UInt32[Array, "*rays"]  # the solid voxels that it passed in the last cell that it tested
    cell: Vec3  # x, y and the word


def march(voxels: Voxels, ground: VoxelState, origin: Vec3, ray: Vec3) -> tuple[Bool[Array, "*rays"], Vec3]:
    """Returns whether each ray hits a solid voxel within its own length, and the first that it hits. No gradient."""
    voxels, ground, origin, ray = lax.stop_gradient((voxels, ground, origin, ray))
    inverse_ray = [jnp.where(component == 0, _NEVER, safe_divide(1.0, component)) for component in ray]
    max_steps = sum(voxels.shape) + WORD_BITS  # ends a march on NaN

    def exit_fraction(cell: Vec3, axis: int) -> Float[Array, "*rays"]:
        boundary = (cell[axis] + (ray[axis] > 0)) * _CELL_SIZE[axis]
        return jnp.where(ray[axis] == 0, _NEVER, (boundary - origin[axis]) * inverse_ray[axis])

    def bit_at(cell: Vec3, fraction: Float[Array, "*rays"]) -> Int[Array, "*rays"]:
        return floor_to_int(clip(origin[2] + fraction * ray[2] - cell[2] * WORD_BITS, 0, WORD_BITS - 1))

    def advance(state: _MarchState) -> _MarchState:
        cell = state.cell
        exit_x, exit_y, exit_z = (exit_fraction(cell, axis) for axis in range(3))
        end = clip(jnp.minimum(jnp.minimum(exit_x, exit_y), exit_z), state.fraction, _NEVER)

        # Test the layers between the heights at which the ray enters and leaves the cell.
        entry_bit = bit_at(cell, state.fraction)
        exit_bit = bit_at(cell, jnp.minimum(end, 1))
        low = jnp.minimum(entry_bit, exit_bit).astype(jnp.uint32)
        high = jnp.maximum(entry_bit, exit_bit).astype(jnp.uint32)
        hit_bits = voxels.word_at(ground, *cell) & (SOLID_WORD << low) & (SOLID_WORD >> (31 - high))

        # A ray stops at a hit, at its end, or when it is above the grid and rising.
        is_active = state.is_active & (hit_bits == 0) & (end < 1) & ((cell[2] < voxels.shape[2]) | (ray[2] <= 0))
        steps_in_x = exit_x <= end
        steps_in_y = ~steps_in_x & (exit_y <= end)
        steps_in_z = ~steps_in_x & ~steps_in_y
        next_cell = tuple(
            index + jnp.where(is_active & moves, jnp.where(component > 0, 1, -1), 0).astype(jnp.int32)
            for index, moves, component in zip(cell, (steps_in_x, steps_in_y, steps_in_z), ray, strict=True)
        )
        hit_bits = jnp.where(state.is_active, hit_bits, state.hit_bits)
        return _MarchState(state.steps + 1, is_active, end, hit_bits, next_cell)

    shape = ray[0].shape
    x, y, z = (jnp.broadcast_to(floor_to_voxel(coordinate), shape) for coordinate in origin)
    initial = _MarchState(
        steps=jnp.int32(0),
        is_active=(ray[0] != 0) | (ray[1] != 0) | (ray[2] != 0),
        fraction=jnp.zeros(shape, ray[0].dtype),
        hit_bits=jnp.zeros(shape, jnp.uint32),
        cell=(x, y, z >> 5),
    )
    final = lax.while_loop(lambda state: any_in_batch(state.is_active) & (state.steps < max_steps), advance, initial)
    x, y, word = final.cell
    first_bit = jnp.where(ray[2] < 0, highest_bit(final.hit_bits), lowest_bit(final.hit_bits))
    return final.hit_bits != 0, (x, y, word * WORD_BITS + first_bit)


def intersect_voxel(voxel: Vec3, origin: Vec3, ray: Vec3) -> VoxelHit:
    """Returns where each ray enters a voxel that it hits, by the slab method, which has a gradient.

    The fraction is 0 or less for a ray that starts inside the voxel.
    """
    enter_x, enter_y, enter_z = (
        jnp.where(component == 0, -_NEVER, safe_divide(index + (component < 0) - start, component))
        for index, start, component in zip(voxel, origin, ray, strict=True)
    )
    axis = jnp.where(enter_z >= jnp.maximum(enter_x, enter_y), 2, jnp.where(enter_y > enter_x, 1, 0))
    return VoxelHit(jnp.where(axis == 2, enter_z, jnp.where(axis == 1, enter_y, enter_x)), axis)


def floor_to_voxel(value: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Rounds a coordinate of either sign down to the index of its voxel. It is clipped to within 2**20 of zero."""
    shifted = clip(jnp.floor(value), -_MAX_COORDINATE, _MAX_COORDINATE) + _MAX_COORDINATE
    return floor_to_int(shifted) - int(_MAX_COORDINATE)


def highest_bit(word: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the index of the highest set bit, or -1 if there is none."""
    return 31 - lax.clz(word).astype(jnp.int32)


def lowest_bit(word: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the index of the lowest set bit, or -1 if there is none."""
    return highest_bit(word & (~word + 1))
