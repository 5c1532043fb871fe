"""The memory of the real frames that a renderer has been given since it started. It is part of the carry."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int8, UInt8, UInt32

from jaxworld.learned.appearance.anchors import Anchors
from jaxworld.learned.appearance.hash_grid import find_vertices, resolvable
from jaxworld.ops.indexing import take

# From the coarsest grid to the finest: the side of a cell, and by what the capacity is divided for its rows
_LEVELS = ((48.0, 8), (12.0, 2), (4.0, 1))
MIN_CAPACITY = 8

_STEPS = 127  # of a stored colour, for an albedo of 1
_FULL_WEIGHT = 16  # of a pixel that is fully lit and lies on a vertex
_MAX_WEIGHT = 255
_PRIOR_WEIGHT = 1.0  # of the coarser grid's estimate
_MIN_LIGHT = 0.1


class _Grid(NamedTuple):
    tag: UInt32[Array, " rows"]  # the hash of the vertex that has the row
    error: Int8[Array, "rows 3"]  # the mean of the real albedo minus the recalled one
    weight: UInt8[Array, " rows"]  # of the pixels in that mean


class EpisodicMemory(NamedTuple):
    """How real frames differed from what the learned memory recalled, as running means in hashed grids.

    A row is tagged with its vertex, whose hash includes the place, so nothing is ever read for another point. When two
    vertices need one row, the later takes it, and the earlier falls back on the coarser grids.
    """

    tag: tuple[UInt32[Array, " rows"], ...]  # each field has an array for each level, as in `_Grid`
    error: tuple[Int8[Array, "rows 3"], ...]
    weight: tuple[UInt8[Array, " rows"], ...]

    @classmethod
    def empty(cls, capacity: int) -> "EpisodicMemory":
        """Returns a memory whose finest grid has `capacity` rows."""
        sizes = [capacity // divisor for _, divisor in _LEVELS]
        return cls(
            tag=tuple(jnp.zeros(rows, jnp.uint32) for rows in sizes),
            error=tuple(jnp.zeros((rows, 3), jnp.int8) for rows in sizes),
            weight=tuple(jnp.zeros(rows, jnp.uint8) for rows in sizes),
        )

    def read(self, anchors: Anchors, prior: Float[Array, "*n 3"]) -> tuple[Float[Array, "*n 3"], Float[Array, "*n"]]:
        """Returns what to add to each recalled albedo, and how well its surroundings were seen, from 0 to 1.

        Where nothing was seen, the first result is `prior`.
        """
        estimate = prior
        confidences = []
        for (cell, _), grid in zip(_LEVELS, map(_Grid, *self), strict=True):
            vertices = find_vertices(anchors, anchors.name, cell)
            rows = _rows(grid, vertices.hash)
            weight = jnp.where(take(grid.tag, rows) == vertices.hash, take(grid.weight, rows), 0).astype(jnp.float32)
            share = vertices.weight * resolvable(anchors, cell)[None] * weight / (weight + _PRIOR_WEIGHT)
            errors = take(grid.error, rows).astype(jnp.float32) / _STEPS
            estimate += jnp.sum(share[..., None] * (errors - estimate[None]), axis=0)
            confidences.append(share.sum(axis=0))
        return estimate, confidences[1]

    def write(self, anchors: Anchors, rgb: Float[Array, "*n 3"], recalled: Float[Array, "*n 3"]) -> "EpisodicMemory":
        """Adds real pixels, from 0 to 1, given the albedo that the learned memory has for them."""
        error = (rgb - recalled * anchors.light[..., None]) / jnp.maximum(anchors.light, _MIN_LIGHT)[..., None]
        error = jnp.round(jnp.clip(error, -1, 1) * _STEPS).astype(jnp.int32)
        grids = []
        for (cell, _), grid in zip(_LEVELS, map(_Grid, *self), strict=True):
            vertices = find_vertices(anchors, anchors.name, cell)
            importance = _FULL_WEIGHT * anchors.light * resolvable(anchors, cell / 2)
            weight = jnp.round(importance[None] * jnp.square(vertices.weight)).astype(jnp.int32)
            errors = jnp.broadcast_to(error, (*weight.shape, 3))
            grids.append(_add_to_means(grid, vertices.hash.ravel(), errors.reshape(-1, 3), weight.ravel()))
        return EpisodicMemory(*zip(*grids, strict=True))


def _rows(grid: _Grid, hashes: UInt32[Array, "*n"]) -> Array:
    return (hashes % len(grid.tag)).astype(jnp.int32)


def _add_to_means(grid: _Grid, hashes: UInt32[Array, " n"], errors: Array, weights: Array) -> _Grid:
    """All sums are of integers, so the result does not depend on the order in which a GPU adds them."""
    rows = _rows(grid, hashes)
    claims = jnp.zeros_like(grid.tag).at[rows].max(jnp.where(weights > 0, hashes, 0))
    weights = jnp.where(take(claims, rows) == hashes, weights, 0)
    is_evicted: Bool[Array, " rows"] = (claims != 0) & (claims != grid.tag)
    old_weight = jnp.where(is_evicted, 0, grid.weight).astype(jnp.int32)
    total_weight = old_weight.at[rows].add(weights)
    total_error = (grid.error.astype(jnp.int32) * old_weight[:, None]).at[rows].add(errors * weights[:, None])
    mean = jnp.round(total_error / jnp.maximum(total_weight, 1)[:, None])
    return _Grid(
        tag=jax.lax.select(is_evicted, claims, grid.tag),
        error=mean.astype(jnp.int8),
        weight=jnp.minimum(total_weight, _MAX_WEIGHT).astype(jnp.uint8),
    )
