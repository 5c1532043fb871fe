"""Collision of a body's axis-aligned box with the walls near it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.protocols import MAX_SPEED, STOPS_ALL, STOPS_PLAYERS, Body, Footing
from jaxworld.ops.indexing import fast_argmin, take
from jaxworld.ops.numerics import safe_divide
from jaxworld.terrain.sectors.edges import unpack_sector_pair

if TYPE_CHECKING:
    from jaxworld.terrain.sectors.terrain import SectorState, SectorTerrain

FAR_AWAY = 1e8  # the coordinates of the wall that pads lists
_HUGE = 1e9
_NO_CONTACT = 2.0  # as a fraction of a move
_LEFT_THRESHOLD = 1.0  # the smallest orientation at which Doom's arithmetic puts a point on a wall's left

# Doom's blockmap, in world units
_BLOCK_SIZE = 128.0
_BLOCK_MARGIN = 8.0  # how far outside the map the blocks begin
_BLOCK_TOLERANCE = 0.125  # so that a wall along a block's edge is in that block


class WallRows(NamedTuple):
    """Some walls, unpacked. A one-sided wall has its sector on the right, and names it twice."""

    x: Float[Array, " walls"]  # the first end
    y: Float[Array, " walls"]
    end_x: Float[Array, " walls"]
    end_y: Float[Array, " walls"]
    left: Int[Array, " walls"]  # the sector on that side
    right: Int[Array, " walls"]
    stops: Int[Array, " walls"]  # STOPS_* bits


class Walls(struct.PyTreeNode):
    """Every line that can stop or carry a body, listed once. Wall 0 is far from everything, and pads lists."""

    ends: Float[Array, " 4*walls"]  # x and y of the first end, then of the second, in world units
    sector_pair: UInt32[Array, " walls"]  # left | right << 16; a one-sided wall has its sector twice
    stops: Int[Array, " walls"]  # STOPS_* bits

    def look_up(self, walls: Int[Array, " n"]) -> WallRows:
        """Unpacks some walls."""
        x, y, end_x, end_y = (take(self.ends, 4 * walls + part) for part in range(4))
        left, right = unpack_sector_pair(take(self.sector_pair, walls))
        return WallRows(x, y, end_x, end_y, left, right, take(self.stops, walls))


class NearbyWalls(NamedTuple):
    """The walls that a body can reach within a tick. It implements the `Nearby` protocol, in world units."""

    terrain: SectorTerrain
    ground: SectorState
    x: Float[Array, " walls"]  # the first end
    y: Float[Array, " walls"]
    dx: Float[Array, " walls"]  # from the first end to the second
    dy: Float[Array, " walls"]
    bottom: Float[Array, " walls"]  # of the opening between the two sides: the higher floor
    top: Float[Array, " walls"]  # of that opening: the lower ceiling
    lower_floor: Float[Array, " walls"]
    stops: Int[Array, " walls"]  # STOPS_* bits

    @classmethod
    def gather(cls, terrain: SectorTerrain, ground: SectorState, walls: Int[Array, " walls"]) -> NearbyWalls:
        """Looks up some walls by index, with the current heights on their two sides."""
        x, y, end_x, end_y, left, right, stops = terrain.look_up_walls(walls)
        left_floor, left_ceiling = terrain.span(left)
        right_floor, right_ceiling = terrain.span(right)
        bottom = jnp.maximum(left_floor, right_floor)
        top = jnp.minimum(left_ceiling, right_ceiling)
        lower_floor = jnp.minimum(left_floor, right_floor)
        return cls(terrain, ground, x, y, end_x - x, end_y - y, bottom, top, lower_floor, stops)

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        """Returns whether a body at this position would overlap a wall that stops it."""
        touched = self._intersects_box(position, body.radius, body.radius)
        floor = jnp.max(jnp.where(touched, jnp.where(self.stops & body.stopped_by, _HUGE, self.bottom), -_HUGE))
        ceiling = jnp.min(jnp.where(touched, self.top, _HUGE))
        if body.drop is not None:
            is_over_drop = jnp.any(touched & (self.lower_floor < position[2] - body.drop))
            floor = jnp.where(is_over_drop, _HUGE, floor)
        return body.is_stopped(floor, ceiling, position[2])

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """Returns the fraction of a move before the first contact (above 1 for none), and that wall's unit direction.

        It traces the box's three leading corners, as Doom does, so a wall's tip that meets a side gives no slide. Also
        as in Doom, each wall in a corner's block of the blockmap counts as an infinite line. That often decides which
        way a body glances off near a bend, and without it paths soon diverge from Doom's.
        """
        leading_corner = jnp.where(move > 0, body.radius, -body.radius)
        is_obstacle = (self.stops & body.stopped_by != 0) | body.is_stopped(self.bottom, self.top, position[2])
        # An outer wall has no back.
        is_obstacle &= (self.stops != STOPS_ALL) | (self._orientation(position) < _LEFT_THRESHOLD)
        # Every tile lists the walls this near, so the result does not depend on where the tiles' borders lie.
        reach = body.radius + MAX_SPEED / 2
        is_obstacle &= self._intersects_box(position, reach, reach)

        approach = move[0] * self.dy - move[1] * self.dx  # by how much the move lowers a point's orientation
        blockmap_origin = self.terrain.bounds(self.ground)[0] - _BLOCK_MARGIN
        fractions = jnp.full(self.x.shape, _NO_CONTACT)
        for signs in ((1, 1), (-1, 1), (1, -1)):
            corner = position[:2] + jnp.array(signs) * leading_corner
            before = self._orientation(corner)
            fraction = safe_divide(before, approach)
            changes_side = (before < _LEFT_THRESHOLD) != (before - approach < _LEFT_THRESHOLD)
            crosses = changes_side & (fraction >= 0) & (fraction <= 1)
            hits = is_obstacle & crosses & self._is_in_blocks(blockmap_origin, corner, corner + move)
            fractions = jnp.where(hits, jnp.minimum(fractions, fraction), fractions)

        first = fast_argmin(fractions, _NO_CONTACT)
        direction = jnp.stack([take(self.dx, first), take(self.dy, first)])
        return take(fractions, first), direction * lax.rsqrt(jnp.sum(direction**2) + 1e-12)

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing:
        """Returns the floors and the ceiling over a body's whole footprint."""
        centre = self.terrain.footing_at(self.ground, position)
        touched = self._intersects_box(position, body.radius, body.radius) & centre.clear
        is_stopping = touched & (self.stops & body.stopped_by != 0)
        is_straddled = touched & ~is_stopping
        return Footing(
            cell=centre.cell,
            floor=jnp.max(jnp.where(is_straddled, self.bottom, -_HUGE).clip(min=centre.floor)),
            ceiling=jnp.min(jnp.where(is_straddled, self.top, _HUGE).clip(max=centre.ceiling)),
            drop=jnp.min(jnp.where(is_straddled, self.lower_floor, _HUGE).clip(max=centre.floor)),
            clear=centre.clear & ~jnp.any(is_stopping),
        )

    def straddles(self, position: Float[Array, "3"], radius: Float[Array, ""]) -> Bool[Array, " walls"]:
        """Returns which walls pass through a body's box, among those that a player could stand across."""
        return self._intersects_box(position, radius, radius) & (self.stops & STOPS_PLAYERS == 0)

    def _orientation(self, point: Float[Array, "*n"]) -> Float[Array, " walls"]:
        """Returns how far a point is to the left of each wall, times the wall's length: a cross product."""
        return (self.x - point[0]) * self.dy - (self.y - point[1]) * self.dx

    def _intersects_box(self, centre: Float[Array, "*n"], half_x: Array, half_y: Array) -> Bool[Array, " walls"]:
        """Tests each wall against a box, by the separating axes x, y and the wall's normal.

        A box that only rests against a wall does not intersect it.
        """
        diagonal_bias = jnp.where((self.dx != 0) & (self.dy != 0), _LEFT_THRESHOLD, 0)
        overlaps_in_x = jnp.abs(2 * (self.x - centre[0]) + self.dx) < 2 * half_x + jnp.abs(self.dx)
        overlaps_in_y = jnp.abs(2 * (self.y - centre[1]) + self.dy) < 2 * half_y + jnp.abs(self.dy)
        normal_extent = half_x * jnp.abs(self.dy) + half_y * jnp.abs(self.dx)
        return overlaps_in_x & overlaps_in_y & (jnp.abs(self._orientation(centre) - diagonal_bias) < normal_extent)

    def _is_in_blocks(
        self, origin: Float[Array, "2"], start: Float[Array, "2"], end: Float[Array, "2"]
    ) -> Bool[Array, " walls"]:
        """Tests each wall against the rectangle of blocks that reaches from one point's block to another's."""
        first_block = jnp.floor((start - origin) / _BLOCK_SIZE)
        last_block = jnp.floor((end - origin) / _BLOCK_SIZE)
        centre = origin + (first_block + last_block + 1) * (_BLOCK_SIZE / 2)
        half_size = (1 + jnp.abs(last_block - first_block)) * (_BLOCK_SIZE / 2)
        return self._intersects_box(centre, *(half_size + _BLOCK_TOLERANCE))
