"""A box against the columns of voxels round it."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

from jaxworld.core.protocols import Body, Footing
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide
from jaxworld.terrain.voxels.ray_casting import floor_of
from jaxworld.terrain.voxels.storage import VoxelState

if TYPE_CHECKING:
    from jaxworld.terrain.voxels.terrain import VoxelTerrain

_HUGE = 1e9
_NO_CONTACT = 2.0
_HAIR = 1e-3  # units


class NearbyColumns(NamedTuple):
    terrain: "VoxelTerrain"
    ground: VoxelState
    x: Float[Array, " columns"]  # of the centre
    y: Float[Array, " columns"]
    words: tuple[UInt32[Array, " columns"], ...]
    inside: Bool[Array, " columns"]

    def _openings(
        self, feet: Float[Array, ""], body: Body
    ) -> tuple[Float[Array, " columns"], Float[Array, " columns"]]:
        """Voxels that begin under the body's waist count as floor, and the rest as ceiling. In a wall the two meet."""
        waist = feet + jnp.minimum(jnp.maximum(body.height / 2, body.step + 2 * _HAIR), body.height) - _HAIR
        layer = floor_of(self.terrain.in_voxels(self.ground, jnp.full(3, waist))[2]) + 1
        floor, ceiling = self.terrain.span_of(self.ground, self.words, layer)
        return floor, jnp.where(self.inside, ceiling, floor)

    def _touched(self, position: Float[Array, "3"], body: Body) -> Bool[Array, " columns"]:
        gap = jnp.maximum(jnp.abs(self.x - position[0]), jnp.abs(self.y - position[1]))
        return gap < body.radius + self.terrain.size / 2 - _HAIR

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        (floors, ceilings), touched = self._openings(position[2], body), self._touched(position, body)
        floor, ceiling = jnp.max(jnp.where(touched, floors, -_HUGE)), jnp.min(jnp.where(touched, ceilings, _HUGE))
        blocked = body.is_stopped(floor, ceiling, position[2])
        # A slope of voxels is a stair, so a body may overhang it as long as something bears it.
        return (
            blocked
            if body.drop is None
            else blocked | (floor < position[2] - jnp.maximum(body.drop, self.terrain.size))
        )

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        reach, enters, leaves = body.radius + self.terrain.size / 2 - _HAIR, [], []
        for offset, part in ((self.x - position[0], move[0]), (self.y - position[1], move[1])):
            beside = jnp.where(jnp.abs(offset) < reach, -_HUGE, _HUGE)
            enters.append(jnp.where(part == 0, beside, safe_divide(offset - jnp.sign(part) * reach, part)))
            leaves.append(jnp.where(part == 0, _HUGE, safe_divide(offset + jnp.sign(part) * reach, part)))
        share = jnp.where(enters[0] > enters[1], enters[0], enters[1])
        meets = body.is_stopped(*self._openings(position[2], body), position[2])
        meets &= (share >= 0) & (share <= 1) & (share < jnp.minimum(*leaves))
        shares = jnp.where(meets, share, _NO_CONTACT)
        first = jnp.argmin(lax.stop_gradient(shares))
        across_x = take(enters[0] > enters[1], first)
        return take(shares, first), jnp.stack([~across_x, across_x]).astype(move.dtype)

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing:
        (floors, ceilings), touched = self._openings(position[2], body), self._touched(position, body)
        is_open = touched & (ceilings > floors)
        floor, ceiling, drop = (
            jnp.where(jnp.any(is_open), sign * jnp.max(jnp.where(is_open, sign * heights, -_HUGE)), position[2])
            for sign, heights in ((1, floors), (-1, ceilings), (-1, floors))
        )
        cell = self.terrain.cell_of(self.ground, position.at[2].max(floor))
        return Footing(cell, floor, ceiling, drop, jnp.any(is_open) & jnp.all(is_open == touched))
