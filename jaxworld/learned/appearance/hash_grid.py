"""A grid whose vertices are hashed into a table, as in Instant NGP. A point is interpolated from four of them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.learned.appearance.anchors import Anchors
from jaxworld.ops.random import hash32

_AXIS_FACTORS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)
# Doom's floors and ceilings repeat every 64 units, and most of its walls every 128.
_FLAT_PERIOD = 64
_WALL_PERIOD = 128
_REGION = 512.0  # units; a repeating grid has other vertices in each square of this side


class Vertices(NamedTuple):
    """The corners of the tetrahedron round each point."""

    hash: UInt32[Array, "4 *n"]
    weight: Float[Array, "4 *n"]  # they sum to 1


def find_vertices(anchors: Anchors, key: UInt32[Array, "*n"], cell: float, repeats: bool = False) -> Vertices:
    """Returns the vertices round each anchor, in a grid with cells of this side.

    Args:
        anchors: The points.
        key: Selects a grid of its own, such as one for each place.
        cell: The side of a cell, in the points' unit.
        repeats: Whether the grid repeats horizontally as textures do, so that a surface needs far fewer vertices.
    """
    x, y, z = anchors.point
    # Each class of terrain has its own grid. So has each height of a flat, which keeps the steps of a stair apart.
    key = hash32(key + jnp.where(anchors.is_sprite, 0, anchors.semantic).astype(jnp.uint32))
    scaled = [x / cell, y / cell, jnp.where(anchors.is_flat, jnp.round(z), z / cell)]
    lower = [jnp.floor(value) for value in scaled]
    fractions = [value - floor for value, floor in zip(scaled, lower, strict=True)]
    masks: list[Array | int] = [-1, -1, -1]
    if repeats:
        region = _combine([jnp.floor((value + 0.5) / _REGION).astype(jnp.int32) for value in (x, y)])
        key = jnp.where(anchors.is_sprite, key, hash32(key + region))
        period = jnp.where(anchors.is_flat, int(_FLAT_PERIOD / cell), int(_WALL_PERIOD / cell))
        masks[:2] = [jnp.where(anchors.is_sprite, -1, period - 1)] * 2

    # The cell is cut into six tetrahedra. From the lowest corner, each step goes along the next largest fraction.
    a, b, c = fractions
    ranks = [(a < b).astype(int) + (a < c), (b <= a).astype(int) + (b < c), (c <= a).astype(int) + (c <= b)]
    hashes = []
    for steps in range(4):
        corner = [floor.astype(jnp.int32) + (rank < steps) for floor, rank in zip(lower, ranks, strict=True)]
        hashes.append(hash32(key + _combine([index & mask for index, mask in zip(corner, masks, strict=True)])))
    largest = jnp.maximum(jnp.maximum(a, b), c)
    smallest = jnp.minimum(jnp.minimum(a, b), c)
    middle = a + b + c - largest - smallest
    return Vertices(jnp.stack(hashes), jnp.stack([1 - largest, largest - middle, middle - smallest, smallest]))


def resolvable(anchors: Anchors, cell: float) -> Float[Array, "*n"]:
    """Returns 1 where a pixel is smaller than a cell, fading to 0 where it covers many."""
    return 1 / (1 + jnp.square(anchors.footprint / (2 * cell)))


def _combine(indices: list[Int[Array, "*n"]]) -> UInt32[Array, "*n"]:
    terms = [index.astype(jnp.uint32) * factor for index, factor in zip(indices, _AXIS_FACTORS, strict=False)]
    return sum(terms[1:], terms[0])
