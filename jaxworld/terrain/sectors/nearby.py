"""A box against the walls round it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.arrays import divide, take
from jaxworld.core.protocols import Body, Footing
from jaxworld.terrain.sectors.edges import split_pair

if TYPE_CHECKING:
    from jaxworld.terrain.sectors.terrain import SectorState, SectorTerrain

_HUGE = 1e9
_NO_CONTACT = 2.0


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

    def _touched(self, position: Float[Array, "3"], radius: Float[Array, ""]) -> Bool[Array, " walls"]:
        """No axis separates them: neither x, nor y, nor the wall's normal. Resting against a wall is no touch."""
        to_x, to_y = self.x - position[0], self.y - position[1]
        return (
            (jnp.abs(2 * to_x + self.dx) < 2 * radius + jnp.abs(self.dx))
            & (jnp.abs(2 * to_y + self.dy) < 2 * radius + jnp.abs(self.dy))
            & (jnp.abs(to_x * self.dy - to_y * self.dx) < radius * (jnp.abs(self.dx) + jnp.abs(self.dy)))
        )

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        touched = self._touched(position, body.radius)
        floor = jnp.max(jnp.where(touched, jnp.where(self.stops & body.stopped_by, _HUGE, self.bottom), -_HUGE))
        ceiling = jnp.min(jnp.where(touched, self.top, _HUGE))
        if body.drop is not None:
            floor = jnp.where(jnp.any(touched & (self.drop < position[2] - body.drop)), _HUGE, floor)
        return _too_tight(floor, ceiling, position[2], body)

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """Follows the box's three leading corners, as the game does: a wall's tip that meets a side gives no slide."""
        lead = jnp.where(move > 0, body.radius, -body.radius)
        stopping = (self.stops & body.stopped_by != 0) | _too_tight(self.bottom, self.top, position[2], body)
        across = move[0] * self.dy - move[1] * self.dx
        shares = jnp.full(self.x.shape, _NO_CONTACT)
        for sign_x, sign_y in ((1, 1), (-1, 1), (1, -1)):
            to_x, to_y = self.x - (position[0] + sign_x * lead[0]), self.y - (position[1] + sign_y * lead[1])
            share = divide(to_x * self.dy - to_y * self.dx, across)
            along = divide(to_x * move[1] - to_y * move[0], across)
            meets = stopping & (across != 0) & (share >= 0) & (share <= 1) & (along >= 0) & (along <= 1)
            shares = jnp.where(meets, jnp.minimum(shares, share), shares)
        first = _argmin(shares)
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


def _too_tight(floor: Array, ceiling: Array, feet: Float[Array, ""], body: Body) -> Array:
    return (ceiling - jnp.maximum(floor, feet) < body.height) | (floor - feet > body.step)


def _argmin(shares: Float[Array, " walls"]) -> Int[Array, ""]:
    """One integer reduction, with the index in the low bits, which vectorises where `argmin` does not."""
    bits = max(len(shares) - 1, 1).bit_length()
    rank = (lax.stop_gradient(shares) * 2.0 ** (29 - bits)).astype(jnp.int32)
    return jnp.min((rank << bits) | jnp.arange(len(shares), dtype=jnp.int32)) & ((1 << bits) - 1)
