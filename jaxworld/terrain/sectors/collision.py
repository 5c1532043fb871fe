"""A box against the walls round it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.protocols import MAX_SPEED, STOPS_ALL, Body, Footing
from jaxworld.ops.indexing import fast_argmin, take
from jaxworld.ops.numerics import safe_divide
from jaxworld.terrain.sectors.edges import split_pair

if TYPE_CHECKING:
    from jaxworld.terrain.sectors.terrain import SectorState, SectorTerrain

_HUGE = 1e9
_NO_CONTACT = 2.0
_LEFT = 1.0  # the least leftness at which the game's arithmetic finds a point on a wall's left
_BLOCK, _BLOCK_MARGIN = 128.0, 8.0  # the side of the game's blocks, and how far outside the map they begin
_BLOCK_EDGE = 0.125  # so that a wall along a block's edge is in it


class Walls(struct.PyTreeNode):
    """Every line that matters to a body, once. Wall 0 is far from everything, and pads lists."""

    ends: Float[Array, " 4*walls"]  # x and y of the first end, then of the second
    sector_pair: UInt32[Array, " walls"]  # left | right << 16; a wall with one side has it twice
    stops: Int[Array, " walls"]  # STOPS_* bits


class NearbyWalls(NamedTuple):
    terrain: SectorTerrain
    ground: SectorState
    x: Float[Array, " walls"]  # the first end
    y: Float[Array, " walls"]
    dx: Float[Array, " walls"]  # from there to the second
    dy: Float[Array, " walls"]
    bottom: Float[Array, " walls"]  # of the opening between its two sides
    top: Float[Array, " walls"]
    drop: Float[Array, " walls"]  # the lower floor
    stops: Int[Array, " walls"]

    @classmethod
    def gather(cls, terrain: SectorTerrain, ground: SectorState, walls: Int[Array, " walls"]) -> NearbyWalls:
        x, y, end_x, end_y = (take(terrain.walls.ends, 4 * walls + part) for part in range(4))
        floors, ceilings = zip(*map(terrain.span, split_pair(take(terrain.walls.sector_pair, walls))), strict=True)
        heights = jnp.maximum(*floors), jnp.minimum(*ceilings), jnp.minimum(*floors)
        return cls(terrain, ground, x, y, end_x - x, end_y - y, *heights, take(terrain.walls.stops, walls))

    def _leftness(self, xy: Float[Array, "*n"]) -> Float[Array, " walls"]:
        """How far a point is to the left of each wall, times the wall's length."""
        return (self.x - xy[0]) * self.dy - (self.y - xy[1]) * self.dx

    def _touched(self, centre: Float[Array, "*n"], half_x: Array, half_y: Array | None = None) -> Bool[Array, " walls"]:
        """No axis separates them: neither x, nor y, nor the wall's normal. Resting against a wall is no touch."""
        half_y = half_x if half_y is None else half_y
        slack = jnp.where((self.dx != 0) & (self.dy != 0), _LEFT, 0)
        return (
            (jnp.abs(2 * (self.x - centre[0]) + self.dx) < 2 * half_x + jnp.abs(self.dx))
            & (jnp.abs(2 * (self.y - centre[1]) + self.dy) < 2 * half_y + jnp.abs(self.dy))
            & (jnp.abs(self._leftness(centre) - slack) < half_x * jnp.abs(self.dy) + half_y * jnp.abs(self.dx))
        )

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        touched = self._touched(position, body.radius)
        floor = jnp.max(jnp.where(touched, jnp.where(self.stops & body.stopped_by, _HUGE, self.bottom), -_HUGE))
        ceiling = jnp.min(jnp.where(touched, self.top, _HUGE))
        if body.drop is not None:
            floor = jnp.where(jnp.any(touched & (self.drop < position[2] - body.drop)), _HUGE, floor)
        return body.is_stopped(floor, ceiling, position[2])

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """Follows the box's three leading corners, as the game does: a wall's tip that meets a side gives no slide.

        Like the game, it takes each wall in a corner's block of the map to run on past its ends. That often decides
        which way a body glances off near a bend, and without it paths soon part from the game's.
        """
        lead = jnp.where(move > 0, body.radius, -body.radius)
        stopping = (self.stops & body.stopped_by != 0) | body.is_stopped(self.bottom, self.top, position[2])
        stopping &= (self.stops != STOPS_ALL) | (self._leftness(position) < _LEFT)  # an outer wall has no back
        # Every tile lists the walls this near, so the result does not depend on how the lists were cut.
        stopping &= self._touched(position, body.radius + MAX_SPEED / 2)
        across = move[0] * self.dy - move[1] * self.dx
        origin = self.terrain.bounds(self.ground)[0] - _BLOCK_MARGIN
        shares = jnp.full(self.x.shape, _NO_CONTACT)
        for signs in ((1, 1), (-1, 1), (1, -1)):
            corner = position[:2] + jnp.array(signs) * lead
            begins, ends = (jnp.floor((point - origin) / _BLOCK) for point in (corner, corner + move))
            centre, half = origin + (begins + ends + 1) * (_BLOCK / 2), (1 + jnp.abs(ends - begins)) * (_BLOCK / 2)
            leftness = self._leftness(corner)
            share = safe_divide(leftness, across)
            crosses = ((leftness < _LEFT) != (leftness - across < _LEFT)) & (share >= 0) & (share <= 1)
            meets = stopping & crosses & self._touched(centre, *(half + _BLOCK_EDGE))
            shares = jnp.where(meets, jnp.minimum(shares, share), shares)
        first = fast_argmin(shares, _NO_CONTACT)
        direction = jnp.stack([take(self.dx, first), take(self.dy, first)])
        return take(shares, first), direction * lax.rsqrt(jnp.sum(direction**2) + 1e-12)

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing:
        centre = self.terrain.footing_at(self.ground, position)
        touched = self._touched(position, body.radius) & centre.clear
        stopped = touched & (self.stops & body.stopped_by != 0)
        touched &= ~stopped
        return Footing(
            cell=centre.cell,
            floor=jnp.max(jnp.where(touched, self.bottom, -_HUGE).clip(min=centre.floor)),
            ceiling=jnp.min(jnp.where(touched, self.top, _HUGE).clip(max=centre.ceiling)),
            drop=jnp.min(jnp.where(touched, self.drop, _HUGE).clip(max=centre.floor)),
            clear=centre.clear & ~jnp.any(stopped),
        )
