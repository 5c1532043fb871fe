"""How a straight line walks from triangle to triangle."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.core.arrays import divide, take

Coordinate = Float[Array, "*rays"]
Edge = Int[Array, "*rays"]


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
    plane: Float[Array, " 3*edges"]  # the unit normal, towards the far side, and its product with the edge's points
    near_cell: Int[Array, " edges"]
    sector_pair: UInt32[Array, " edges"]  # near | far << 16
    stops: Int[Array, " edges"]  # STOPS_* bits
    faces: int = struct.field(pytree_node=False)
    longest_walk: int = struct.field(pytree_node=False)  # no straight line needs more; ends a walk on NaN

    def first(self, cell: Int[Array, "*rays"], x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Edge:
        """The edge by which a line leaves the triangle that it starts in."""
        corners = [3 * cell + corner for corner in range(3)]
        sides = [dx * (take(self.corner_y, at) - y) - dy * (take(self.corner_x, at) - x) for at in corners]
        # A line that starts on the triangle's rim may only graze it. Shifted a hair, it has a corner on each side.
        most, least = jnp.maximum(jnp.maximum(*sides[:2]), sides[2]), jnp.minimum(jnp.minimum(*sides[:2]), sides[2])
        hair = 1e-4 * (most - least)
        left = [side > jnp.clip(0.0, least + hair, most - hair) for side in sides]
        return take(self.leaving, 3 * cell + jnp.where(~left[0] & left[1], 0, jnp.where(~left[1] & left[2], 1, 2)))

    def next(self, edge: Edge, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Edge:
        on_left = dx * (take(self.apex, 2 * edge + 1) - y) > dy * (take(self.apex, 2 * edge) - x)
        return take(self.onward, 2 * edge + on_left)

    def normal(self, edge: Edge) -> tuple[Coordinate, Coordinate]:
        return take(self.plane, 3 * edge), take(self.plane, 3 * edge + 1)

    def height_over(self, edge: Edge, x: Coordinate, y: Coordinate) -> Coordinate:
        """How far a point lies on the far side."""
        normal_x, normal_y = self.normal(edge)
        return normal_x * x + normal_y * y - take(self.plane, 3 * edge + 2)

    def distance(self, edge: Edge, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Coordinate:
        """How many of its direction's lengths a line goes before it meets the edge."""
        normal_x, normal_y = self.normal(edge)
        return divide(-self.height_over(edge, x, y), normal_x * dx + normal_y * dy)

    def sectors(self, edge: Edge) -> tuple[Int[Array, "*rays"], Int[Array, "*rays"]]:
        """The near one and the far one."""
        return split_pair(take(self.sector_pair, edge))


def split_pair(pair: UInt32[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
    return (pair & 0xFFFF).astype(jnp.int32), (pair >> 16).astype(jnp.int32)
