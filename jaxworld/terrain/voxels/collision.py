"""Collision of a body's axis-aligned box with the columns of voxels near it."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

from jaxworld.core.protocols import Body, Footing
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel
from jaxworld.terrain.voxels.storage import VoxelState

if TYPE_CHECKING:
    from jaxworld.terrain.voxels.terrain import VoxelTerrain

_HUGE = 1e9
_NO_CONTACT = 2.0  # as a fraction of a move
_EPSILON = 1e-3  # world units


class NearbyColumns(NamedTuple):
    """The columns that a body can reach within a tick. It implements the `Nearby` protocol."""

    terrain: "VoxelTerrain"
    ground: VoxelState
    x: Float[Array, " columns"]  # of the centre, in world units
    y: Float[Array, " columns"]
    words: tuple[UInt32[Array, " columns"], ...]  # the occupancy bits, from the bottom up
    inside: Bool[Array, " columns"]  # whether the column is in the grid, and the body not under it

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        """Returns whether a body at this position would overlap voxels that stop it."""
        floors, ceilings = self._openings(position[2], body)
        touched = self._touched(position, body)
        floor = jnp.max(jnp.where(touched, floors, -_HUGE))
        ceiling = jnp.min(jnp.where(touched, ceilings, _HUGE))
        is_blocked = body.is_stopped(floor, ceiling, position[2])
        if body.drop is None:
            return is_blocked
        # A slope of voxels is a staircase, so a body may overhang a drop as long as something supports it.
        return is_blocked | (floor < position[2] - jnp.maximum(body.drop, self.terrain.size))

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """Returns the fraction of a move before the first contact (above 1 for none), and that face's unit direction.

        It is the slab test of the body's centre against each column, enlarged by the body's radius.
        """
        half_width = self._contact_distance(body)
        enter_x, leave_x = _slab_interval(self.x - position[0], half_width, move[0])
        enter_y, leave_y = _slab_interval(self.y - position[1], half_width, move[1])
        enters_along_x = enter_x > enter_y
        fraction = jnp.where(enters_along_x, enter_x, enter_y)
        hits = body.is_stopped(*self._openings(position[2], body), position[2])
        hits &= (fraction >= 0) & (fraction <= 1) & (fraction < jnp.minimum(leave_x, leave_y))
        fractions = jnp.where(hits, fraction, _NO_CONTACT)
        first = jnp.argmin(lax.stop_gradient(fractions))
        face_runs_along_y = take(enters_along_x, first)
        return take(fractions, first), jnp.stack([~face_runs_along_y, face_runs_along_y]).astype(move.dtype)

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing:
        """Returns the floors and the ceiling over a body's whole footprint. Inside a wall, they are at its feet."""
        floors, ceilings = self._openings(position[2], body)
        touched = self._touched(position, body)
        is_open = touched & (ceilings > floors)
        has_opening = jnp.any(is_open)

        def highest(heights: Float[Array, " columns"]) -> Float[Array, ""]:
            return jnp.max(jnp.where(is_open, heights, -_HUGE))

        floor = jnp.where(has_opening, highest(floors), position[2])
        ceiling = jnp.where(has_opening, -highest(-ceilings), position[2])
        lowest_floor = jnp.where(has_opening, -highest(-floors), position[2])
        cell = self.terrain.find_cell(self.ground, position.at[2].max(floor))
        return Footing(cell, floor, ceiling, lowest_floor, has_opening & jnp.all(is_open == touched))

    def _openings(
        self, feet: Float[Array, ""], body: Body
    ) -> tuple[Float[Array, " columns"], Float[Array, " columns"]]:
        """Returns the floor and the ceiling that a body meets in each column. In a wall, the two are equal.

        Voxels that begin below the body's waist count as floor, and the rest as ceiling.
        """
        waist = feet + jnp.minimum(jnp.maximum(body.height / 2, body.step + 2 * _EPSILON), body.height) - _EPSILON
        _, _, waist_in_voxels = self.terrain.to_voxel_coordinates(self.ground, jnp.full(3, waist))
        floor, ceiling = self.terrain.column_span(self.ground, self.words, floor_to_voxel(waist_in_voxels) + 1)
        return floor, jnp.where(self.inside, ceiling, floor)

    def _contact_distance(self, body: Body) -> Float[Array, ""]:
        """Returns the distance along x or y between a body's centre and a column's at which they begin to overlap."""
        return body.radius + self.terrain.size / 2 - _EPSILON

    def _touched(self, position: Float[Array, "3"], body: Body) -> Bool[Array, " columns"]:
        distance = jnp.maximum(jnp.abs(self.x - position[0]), jnp.abs(self.y - position[1]))
        return distance < self._contact_distance(body)


def _slab_interval(
    offset: Float[Array, " columns"], half_width: Float[Array, ""], move: Float[Array, ""]
) -> tuple[Float[Array, " columns"], Float[Array, " columns"]]:
    """Returns the fractions of a move along one axis at which it enters and leaves slabs centred at `offset`."""
    enter_if_still = jnp.where(jnp.abs(offset) < half_width, -_HUGE, _HUGE)
    enter = jnp.where(move == 0, enter_if_still, safe_divide(offset - jnp.sign(move) * half_width, move))
    leave = jnp.where(move == 0, _HUGE, safe_divide(offset + jnp.sign(move) * half_width, move))
    return enter, leave
