"""Constrained Delaunay triangulation of integer points, with exact predicates.

Qhull makes the unconstrained triangulation, or incremental insertion does where Qhull's rounding fails. The required
edges are then inserted by flipping.
"""

from collections import deque

import numpy as np
from jaxtyping import Int
from scipy.spatial import Delaunay, QhullError

Edge = tuple[int, int]  # from one point to another, by their indices


def constrained_delaunay(
    points: Int[np.ndarray, "points 2"], edges: Int[np.ndarray, "edges 2"]
) -> Int[np.ndarray, "triangles 3"]:
    """Triangulates points so that some given edges are among the triangles' edges.

    Args:
        points: Distinct points, at most 2**24 in magnitude. The last four are the counter-clockwise corners of a box
            that has the others strictly inside it.
        edges: The constraints, as pairs of indices. None crosses another or passes through a point.

    Returns:
        The indices of each triangle's corners, counter-clockwise.
    """
    triangles = _qhull(points)
    if triangles is None:
        inner_points = len(points) - 4
        box_triangles = inner_points + np.array([[0, 1, 2], [0, 2, 3]])
        triangulation = _Triangulation(points, box_triangles, edges)
        # A shuffled order keeps the expected number of flips linear.
        for point in np.random.default_rng(0).permutation(inner_points).tolist():
            triangulation.insert_point(point)
        missing = edges
    else:
        missing = edges[find_edges(half_edges(triangles), edges) < 0]
        if not len(missing):
            return triangles
        triangulation = _Triangulation(points, triangles, edges)
    for start, end in missing.tolist():
        triangulation.insert_edge(start, end)
    return triangulation.triangles()


def half_edges(triangles: Int[np.ndarray, "triangles 3"]) -> Int[np.ndarray, "half_edges 2"]:
    """Returns the start and the end of each triangle's three half-edges, in order."""
    return triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def find_edges(edges: Int[np.ndarray, "edges 2"], queries: Int[np.ndarray, "queries 2"]) -> Int[np.ndarray, " queries"]:
    """Returns the index in `edges` of each directed edge in `queries`, or -1 where it is absent."""
    keys = edges[:, 0] << 32 | edges[:, 1]
    query_keys = queries[:, 0] << 32 | queries[:, 1]
    order = np.argsort(keys)
    candidate = order[np.minimum(np.searchsorted(keys[order], query_keys), len(keys) - 1)]
    return np.where(keys[candidate] == query_keys, candidate, -1)


def _qhull(points: Int[np.ndarray, "points 2"]) -> Int[np.ndarray, "triangles 3"] | None:
    """Returns Qhull's triangulation, or None if its rounding has lost a point or inverted a triangle."""
    try:
        triangles = Delaunay(points - points[-4:].mean(axis=0)).simplices.astype(np.int64)
    except QhullError:
        return None
    ab = points[triangles[:, 1]] - points[triangles[:, 0]]
    ac = points[triangles[:, 2]] - points[triangles[:, 0]]
    double_areas = ab[:, 0] * ac[:, 1] - ab[:, 1] * ac[:, 0]
    box_area = np.prod(points[-2] - points[-4])
    has_every_point = len(triangles) == 2 * len(points) - 6  # Euler's formula, with four points on the hull
    is_valid = has_every_point and double_areas.min() > 0 and double_areas.sum() == 2 * box_area
    return triangles if is_valid else None


class _Triangulation:
    """A mutable triangulation. Its coordinates are Python integers, which cannot overflow."""

    def __init__(
        self,
        points: Int[np.ndarray, "points 2"],
        triangles: Int[np.ndarray, "triangles 3"],
        constraints: Int[np.ndarray, "edges 2"],
    ) -> None:
        self.points: list[list[int]] = points.tolist()
        self.constraints = {(a, b) for a, b in constraints.tolist()} | {(b, a) for a, b in constraints.tolist()}
        self.apex: dict[Edge, int] = {}  # the third corner of the triangle on a directed edge's left
        self.neighbour: dict[int, int] = {}  # the far end of some edge that leaves a point
        for a, b, c in triangles.tolist():
            self._add_triangle(a, b, c)

    def triangles(self) -> Int[np.ndarray, "triangles 3"]:
        """Returns each triangle once, starting from its lowest corner."""
        return np.array([(a, b, c) for (a, b), c in self.apex.items() if a < b and a < c], dtype=np.int64)

    def insert_point(self, point: int) -> None:
        """Splits the triangle that contains a point. It is valid only before the first `insert_edge`."""
        boundary = self._locate(point)
        for a, b in boundary:
            if self._orientation(a, b, point) == 0:
                # The point is on this edge, so the triangle across it is split too.
                opposite = self.apex.pop((b, a))
                del self.apex[a, b]
                boundary = [edge for edge in boundary if edge != (a, b)] + [(a, opposite), (opposite, b)]
                break
        for a, b in boundary:
            self._add_triangle(a, b, point)
        self._legalise(boundary, constraints=set())

    def insert_edge(self, start: int, end: int) -> None:
        """Makes an edge part of the triangulation, by flipping every edge that crosses it."""
        if (start, end) in self.apex:
            return
        crossing = deque(self._crossing_edges(start, end))
        changed: list[Edge] = []
        while crossing:
            a, b = crossing.popleft()
            c = self.apex[a, b]
            d = self.apex[b, a]
            is_convex = self._orientation(a, d, c) > 0 and self._orientation(b, c, d) > 0
            if not is_convex:
                crossing.append((a, b))  # some other edge in the queue can always be flipped
                continue
            changed += [*self._flip(a, b), (c, d)]
            if self._orientation(start, end, c) * self._orientation(start, end, d) < 0:
                crossing.append((c, d))
        self._legalise(changed, self.constraints)

    def _locate(self, point: int) -> list[Edge]:
        """Returns the edges of the triangle that contains a point, by a walk from the newest triangle."""
        a, b = next(reversed(self.apex))
        while True:
            c = self.apex[a, b]
            boundary = [(a, b), (b, c), (c, a)]
            separating = [edge for edge in boundary if self._orientation(*edge, point) < 0]
            if not separating:
                return boundary
            b, a = separating[0]

    def _crossing_edges(self, start: int, end: int) -> list[Edge]:
        """Returns the edges that cross the segment from `start` to `end`, in order, each from its right to its left."""
        # Rotate round `start` to the triangle through which the segment leaves it.
        right = self.neighbour[start]
        left = self.apex[start, right]
        while not self._orientation(start, end, right) < 0 < self._orientation(start, end, left):
            right = left
            left = self.apex[start, right]
            if right == self.neighbour[start]:
                raise ValueError("an edge passes through a point")
        crossed = [(right, left)]
        while (ahead := self.apex[left, right]) != end:
            if self._orientation(start, end, ahead) > 0:
                left = ahead
            else:
                right = ahead
            crossed.append((right, left))
        return crossed

    def _legalise(self, stack: list[Edge], constraints: set[Edge]) -> None:
        """Runs Lawson's flips, until the stack's edges and all that a flip touches have empty circumcircles."""
        while stack:
            a, b = stack.pop()
            c = self.apex.get((a, b))
            d = self.apex.get((b, a))
            if c is not None and d is not None and (a, b) not in constraints and self._in_circle(a, b, c, d):
                stack += self._flip(a, b)

    def _flip(self, a: int, b: int) -> list[Edge]:
        """Replaces an edge with the other diagonal of its quadrilateral, and returns the quadrilateral's boundary."""
        c = self.apex.pop((a, b))
        d = self.apex.pop((b, a))
        self._add_triangle(a, d, c)
        self._add_triangle(b, c, d)
        return [(a, d), (d, b), (b, c), (c, a)]

    def _add_triangle(self, a: int, b: int, c: int) -> None:
        for start, end, apex in ((a, b, c), (b, c, a), (c, a, b)):
            self.apex[start, end] = apex
            self.neighbour[start] = end

    def _orientation(self, a: int, b: int, c: int) -> int:
        """Returns a number that is positive if c is left of the line from a to b, and zero if it is on it."""
        ax, ay = self.points[a]
        bx, by = self.points[b]
        cx, cy = self.points[c]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    def _in_circle(self, a: int, b: int, c: int, d: int) -> bool:
        """Returns whether d is strictly inside the circumcircle of the counter-clockwise triangle abc."""
        x, y = self.points[d]
        ax, ay = self._relative(a, x, y)
        bx, by = self._relative(b, x, y)
        cx, cy = self._relative(c, x, y)
        determinant = (
            (ax * ax + ay * ay) * (bx * cy - by * cx)
            + (bx * bx + by * by) * (cx * ay - cy * ax)
            + (cx * cx + cy * cy) * (ax * by - ay * bx)
        )
        return determinant > 0

    def _relative(self, point: int, origin_x: int, origin_y: int) -> tuple[int, int]:
        x, y = self.points[point]
        return x - origin_x, y - origin_y
