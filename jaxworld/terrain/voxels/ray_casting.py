"""Rays through voxels, a column at a time. Everything here is measured in voxels."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.terrain.voxels.storage import SOLID, WORD, Voxels, VoxelState

Triple = tuple[Array, ...]  # x, y and z, each [*rays]
_NEVER = 1e9
_FARTHEST = 2.0**20


class Strike(NamedTuple):
    """Where a ray goes into a voxel."""

    share: Float[Array, "*rays"]
    axis: Int[Array, "*rays"]  # across the face


def floor_of(value: Float[Array, "*n"]) -> Int[Array, "*n"]:
    return floor_to_int(clip(jnp.floor(value), -_FARTHEST, _FARTHEST) + _FARTHEST) - int(_FARTHEST)


def highest_bit(word: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    """-1 if there is none."""
    return 31 - lax.clz(word).astype(jnp.int32)


def lowest_bit(word: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    return highest_bit(word & (~word + 1))


def march(voxels: Voxels, ground: VoxelState, origin: Triple, ray: Triple) -> tuple[Bool[Array, "*rays"], Triple]:
    """Whether each ray meets a solid voxel within its own length, and the first. It has no gradient."""
    voxels, ground, origin, ray = lax.stop_gradient((voxels, ground, origin, ray))
    sides, top = (1, 1, WORD), voxels.shape[2]
    rates = [jnp.where(part == 0, _NEVER, safe_divide(1.0, part)) for part in ray]

    def cross(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, going, share, _, *cell = carry
        leaves = [
            jnp.where(part == 0, _NEVER, ((at + (part > 0)) * side - start) * rate)
            for at, part, side, start, rate in zip(cell, ray, sides, origin, rates, strict=True)
        ]
        end = clip(jnp.minimum(jnp.minimum(leaves[0], leaves[1]), leaves[2]), share, _NEVER)
        heights = [
            floor_to_int(clip(origin[2] + at * ray[2] - cell[2] * WORD, 0, WORD - 1))
            for at in (share, jnp.minimum(end, 1))
        ]
        low, high = (bound(*heights).astype(jnp.uint32) for bound in (jnp.minimum, jnp.maximum))
        word = voxels.word_at(ground, *cell)
        met = word & (SOLID << low) & (SOLID >> (31 - high))
        onward = going & (met == 0) & (end < 1) & ((cell[2] < top) | (ray[2] <= 0))
        along_x = leaves[0] <= end
        along_y = ~along_x & (leaves[1] <= end)
        cell = [
            at + jnp.where(onward & moves, jnp.where(part > 0, 1, -1), 0).astype(jnp.int32)
            for at, moves, part in zip(cell, (along_x, along_y, ~along_x & ~along_y), ray, strict=True)
        ]
        return count + 1, onward, end, jnp.where(going, met, carry[3]), *cell

    shape = ray[0].shape
    x, y, z = (jnp.broadcast_to(floor_of(start), shape) for start in origin)
    going = (ray[0] != 0) | (ray[1] != 0) | (ray[2] != 0)
    first: tuple[Array, ...] = (
        jnp.int32(0),
        going,
        jnp.zeros(shape, ray[0].dtype),
        jnp.zeros(shape, jnp.uint32),
        x,
        y,
        z >> 5,
    )
    longest = sum(voxels.shape) + WORD  # ends a march on NaN
    _, _, _, met, x, y, word = lax.while_loop(lambda carry: any_in_batch(carry[1]) & (carry[0] < longest), cross, first)
    return met != 0, (x, y, word * WORD + jnp.where(ray[2] < 0, highest_bit(met), lowest_bit(met)))


def strike(voxel: Triple, origin: Triple, ray: Triple) -> Strike:
    """In closed form, so with gradients. The share is 0 or less for a ray that starts inside."""
    shares = [
        jnp.where(part == 0, -_NEVER, safe_divide(at + (part < 0) - start, part))
        for at, start, part in zip(voxel, origin, ray, strict=True)
    ]
    axis = jnp.where(shares[2] >= jnp.maximum(shares[0], shares[1]), 2, jnp.where(shares[1] > shares[0], 1, 0))
    return Strike(jnp.where(axis == 2, shares[2], jnp.where(axis == 1, shares[1], shares[0])), axis)
