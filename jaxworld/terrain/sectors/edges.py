"""The directed edges of the mesh, and the step from one edge to the next along a ray.

A ray is given by its origin (x, y) and its direction (dx, dy), in world units.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide

Coordinate = Float[Array, "*rays"]
EdgeIndex = Int[Array, "*rays"]


class Plane(NamedTuple):
    """The vertical plane through an edge."""

    normal_x: Coordinate  # the normal has unit length, and points to the far side
    normal_y: Coordinate
    offset: Coordinate  # the dot product of the normal with any point in the plane, in world units

    def signed_distance(self, x: Coordinate, y: Coordinate) -> Coordinate:
        """Returns a point's distance from the plane, which is positive on the far side."""
        return self.normal_x * x + self.normal_y * y - self.offset

    def along(self, x: Coordinate, y: Coordinate) -> Coordinate:
        """Returns a point's coordinate along the plane, which grows to the right when seen from the near side."""
        return self.normal_y * x - self.normal_x * y

    def intersect_ray(self, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> Coordinate:
        """Returns the parameter t at which the ray `(x, y) + t * (dx, dy)` meets the plane."""
        return safe_divide(-self.signed_distance(x, y), self.normal_x * dx + self.normal_y * dy)


class Edges(struct.PyTreeNode):
    """Each edge of the mesh, once for each direction of crossing it: from a near triangle into a far one.

    The tables are flat, because a gather of single elements is the fast kind. Lengths are in world units.
    """

    corner_x: Float[Array, " 3*cells"]  # each triangle's corners, counter-clockwise
    corner_y: Float[Array, " 3*cells"]
    leaving: Int[Array, " 3*cells"]  # the edge that leads out of the triangle between that corner and the next
    apex: Float[Array, " 2*edges"]  # x and y of the far triangle's third corner
    onward: Int[Array, " 2*edges"]  # the next edge if the apex is on the ray's right, and if it is on its left
    plane: Float[Array, " 3*edges"]  # the fields of a `Plane`
    near_cell: Int[Array, " edges"]
    sector_pair: UInt32[Array, " edges"]  # near | far << 16
    stops: Int[Array, " edges"]  # STOPS_* bits
    # The first `faces` edges lie on a line or between two sectors. Crossing any other changes nothing.
    faces: int = struct.field(pytree_node=False)
    # The triangles in the largest level. No ray crosses more, so this ends a walk on NaN.
    longest_walk: int = struct.field(pytree_node=False)

    def first_edge(
        self, cell: Int[Array, "*rays"], x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate
    ) -> EdgeIndex:
        """Returns the edge by which a ray leaves the triangle that it starts in."""
        return take(self.leaving, self.exit_corner(cell, x, y, dx, dy))

    def exit_corner(
        self, cell: Int[Array, "*rays"], x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate
    ) -> Int[Array, "*rays"]:
        """Returns the corner at the right-hand end of the edge by which a ray leaves a triangle."""
        corners = [3 * cell + corner for corner in range(3)]
        # Each is positive if its corner is on the ray's left.
        sides = [dx * (take(self.corner_y, corner) - y) - dy * (take(self.corner_x, corner) - x) for corner in corners]
        # A ray from the triangle's boundary may only graze it. Shifted slightly, it has a corner on each side.
        leftmost = jnp.maximum(jnp.maximum(sides[0], sides[1]), sides[2])
        rightmost = jnp.minimum(jnp.minimum(sides[0], sides[1]), sides[2])
        margin = 1e-4 * (leftmost - rightmost)
        threshold = jnp.clip(0.0, rightmost + margin, leftmost - margin)
        is_left = [side > threshold for side in sides]
        return 3 * cell + jnp.where(~is_left[0] & is_left[1], 0, jnp.where(~is_left[1] & is_left[2], 1, 2))

    def next_edge(self, edge: EdgeIndex, x: Coordinate, y: Coordinate, dx: Coordinate, dy: Coordinate) -> EdgeIndex:
        """Returns the edge by which a ray leaves the triangle that it has entered by `edge`."""
        is_apex_left = dx * (take(self.apex, 2 * edge + 1) - y) > dy * (take(self.apex, 2 * edge) - x)
        return take(self.onward, 2 * edge + is_apex_left)

    def edge_plane(self, edge: EdgeIndex) -> Plane:
        """Returns the vertical plane through an edge."""
        return Plane(*(take(self.plane, 3 * edge + part) for part in range(3)))

    def is_face(self, edge: EdgeIndex) -> Bool[Array, "*rays"]:
        """Returns whether an edge has surfaces to draw."""
        return edge < self.faces

    def sectors(self, edge: EdgeIndex) -> tuple[Int[Array, "*rays"], Int[Array, "*rays"]]:
        """Returns the sectors on an edge's near side and on its far side."""
        return unpack_sector_pair(take(self.sector_pair, edge))


def unpack_sector_pair(pair: UInt32[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
    """Returns the sectors in the low and the high 16 bits of a word."""
    return (pair & 0xFFFF).astype(jnp.int32), (pair >> 16).astype(jnp.int32)
