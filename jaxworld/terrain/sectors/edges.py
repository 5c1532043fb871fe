"""The edges of the mesh, and the step from one to the next along a straight line."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide

Coordinate = Float[Array, "*rays"]
Edge = Int[Array, "*rays"]


class Plane(NamedTuple):
    """The upright plane through an edge."""

    normal_x: Coordinate  # of unit length, towards the far side
    normal_y: Coordinate
    offset: Coordinate  # the normal's product with any point in the plane

    def height_over(self, x: Coordinate, y: Coordinate) -> Coordinate:
        """How far a point lies on the far side."""
        return self.normal_x * x + self.normal_y * y - self.offset

    def along(self, x: Coordinate, y: Coordinate) -> Coordinate:
        """Grows to the right, seen from the near side."""
        return self.normal_y * x - self.normal_x * y

    def distance(self, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Coordinate:
        """How many of its direction's lengths a line goes before it meets the plane."""
        return safe_divide(-self.height_over(x, y), self.normal_x * dx + self.normal_y * dy)


class Edges(struct.PyTreeNode):
    """Each edge of the mesh once for each direction of crossing it, from a near triangle into a far one.

    The first `faces` of them lie on a line or between two sectors; the rest change nothing. Lines are given as an
    origin (x, y) and a direction (dx, dy). Tables are flat because a gather of single elements is the fast kind.
    """

    corner_x: Float[Array, " 3*cells"]  # counter-clockwise
    corner_y: Float[Array, " 3*cells"]
    leaving: Int[Array, " 3*cells"]  # the edge from that corner to the next
    apex: Float[Array, " 2*edges"]  # x and y of the far triangle's third corner
    onward: Int[Array, " 2*edges"]  # the next edge, if the apex is on the line's right and if it is on its left
    plane: Float[Array, " 3*edges"]  # the fields of a Plane
    near_cell: Int[Array, " edges"]
    sector_pair: UInt32[Array, " edges"]  # near | far << 16
    stops: Int[Array, " edges"]  # STOPS_* bits
    faces: int = struct.field(pytree_node=False)
    longest_walk: int = struct.field(pytree_node=False)  # no straight line needs more; ends a walk on NaN

    def first(self, cell: Int[Array, "*rays"], x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Edge:
        """The edge by which a line leaves the triangle that it starts in."""
        return take(self.leaving, self.exit_corner(cell, x, y, dx, dy))

    def exit_corner(
        self, cell: Int[Array, "*rays"], x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate
    ) -> Int[Array, "*rays"]:
        """The corner at which that edge begins."""
        corners = [3 * cell + corner for corner in range(3)]
        sides = [dx * (take(self.corner_y, at) - y) - dy * (take(self.corner_x, at) - x) for at in corners]
        # A line that starts on the triangle's rim may only graze it. Shifted a hair, it has a corner on each side.
        most, least = jnp.maximum(jnp.maximum(*sides[:2]), sides[2]), jnp.minimum(jnp.minimum(*sides[:2]), sides[2])
        hair = 1e-4 * (most - least)
        left = [side > jnp.clip(0.0, least + hair, most - hair) for side in sides]
        return 3 * cell + jnp.where(~left[0] & left[1], 0, jnp.where(~left[1] & left[2], 1, 2))

    def next(self, edge: Edge, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Edge:
        on_left = dx * (take(self.apex, 2 * edge + 1) - y) > dy * (take(self.apex, 2 * edge) - x)
        return take(self.onward, 2 * edge + on_left)

    def plane_of(self, edge: Edge) -> Plane:
        return Plane(*(take(self.plane, 3 * edge + part) for part in range(3)))

    def sectors(self, edge: Edge) -> tuple[Int[Array, "*rays"], Int[Array, "*rays"]]:
        """The near one and the far one."""
        return split_pair(take(self.sector_pair, edge))


def split_pair(pair: UInt32[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
    return (pair & 0xFFFF).astype(jnp.int32), (pair >> 16).astype(jnp.int32)
