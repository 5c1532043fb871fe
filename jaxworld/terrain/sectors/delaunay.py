"""Constrained Delaunay triangulation of whole-number points, decided by exact predicates."""

from collections import deque

import numpy as np
from jaxtyping import Int
from scipy.spatial import Delaunay, QhullError

Edge = tuple[int, int]


def constrained_delaunay(
    points: Int[np.ndarray, "points 2"], edges: Int[np.ndarray, "edges 2"]
) -> Int[np.ndarray, "triangles 3"]:
    """Counter-clockwise triangles over `points` that contain all of `edges`.

    The points are distinct and at most 2**24 in magnitude. The last four are the counter-clockwise corners of a
    box that has the others strictly inside it. No edge crosses another or passes through a point.
    """
    count = len(points)
    triangles = _qhull(points)
    if triangles is None:
        surface = _Surface(points, count - 4 + np.array([[0, 1, 2], [0, 2, 3]]), edges)
        # A shuffled order keeps the number of flips linear.
        for point in np.random.default_rng(0).permutation(count - 4).tolist():
            surface.insert_point(point)
        missing = edges
    else:
        missing = edges[find_edges(half_edges(triangles), edges) < 0]
        if not len(missing):
            return triangles
        surface = _Surface(points, triangles, edges)
    for start, end in missing.tolist():
        surface.insert_edge(start, end)
    return surface.triangles()


def half_edges(triangles: Int[np.ndarray, "triangles 3"]) -> Int[np.ndarray, "half_edges 2"]:
    """The first and last point of each triangle's three sides, in order."""
    return triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def find_edges(among: Int[np.ndarray, "among 2"], wanted: Int[np.ndarray, "wanted 2"]) -> Int[np.ndarray, " wanted"]:
    """Where each wanted pair of points stands in `among`, or -1."""
    keys, wanted_keys = (pairs[:, 0] << 32 | pairs[:, 1] for pairs in (among, wanted))
    order = np.argsort(keys)
    found = order[np.minimum(np.searchsorted(keys[order], wanted_keys), len(keys) - 1)]
    return np.where(keys[found] == wanted_keys, found, -1)


def _qhull(points: Int[np.ndarray, "points 2"]) -> Int[np.ndarray, "triangles 3"] | None:
    """Qhull's triangles, or None where its rounding has lost a point or folded a triangle over."""
    try:
        triangles = Delaunay(points - points[-4:].mean(axis=0)).simplices.astype(np.int64)
    except QhullError:
        return None
    first, second = (points[triangles[:, corner]] - points[triangles[:, 0]] for corner in (1, 2))
    areas = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    box_area = np.prod(points[-2] - points[-4])
    whole = len(triangles) == 2 * len(points) - 6 and areas.min() > 0 and areas.sum() == 2 * box_area
    return triangles if whole else None


class _Surface:
    """A triangulation under edit. Its coordinates are Python integers, which cannot overflow."""

    def __init__(
        self, points: Int[np.ndarray, "points 2"], triangles: Int[np.ndarray, "triangles 3"], fixed: np.ndarray
    ) -> None:
        self.points: list[list[int]] = points.tolist()
        self.fixed = {(a, b) for a, b in fixed.tolist()} | {(b, a) for a, b in fixed.tolist()}
        self.apex: dict[Edge, int] = {}  # the third corner of the triangle on a directed edge's left
        self.neighbour: dict[int, int] = {}  # the far end of some edge that leaves a point
        for a, b, c in triangles.tolist():
            self._add(a, b, c)

    def triangles(self) -> Int[np.ndarray, "triangles 3"]:
        return np.array([(a, b, c) for (a, b), c in self.apex.items() if a < b and a < c], dtype=np.int64)

    def insert_point(self, point: int) -> None:
        """Splits the triangle under a point. Only valid before the first `insert_edge`."""
        a, b = next(reversed(self.apex))
        while True:
            c = self.apex[a, b]
            rim = [(a, b), (b, c), (c, a)]
            beyond = [edge for edge in rim if self._turn(*edge, point) < 0]
            if not beyond:
                break
            b, a = beyond[0]
        for a, b in rim:
            if self._turn(a, b, point) == 0:
                across = self.apex.pop((b, a))
                del self.apex[a, b]
                rim = [edge for edge in rim if edge != (a, b)] + [(a, across), (across, b)]
                break
        for a, b in rim:
            self._add(a, b, point)
        self._relax(rim, fixed=set())

    def insert_edge(self, start: int, end: int) -> None:
        """Flips away whatever crosses the edge."""
        if (start, end) in self.apex:
            return
        crossing = deque(self._crossing(start, end))
        disturbed: list[Edge] = []
        while crossing:
            a, b = crossing.popleft()
            c, d = self.apex[a, b], self.apex[b, a]
            if self._turn(a, d, c) <= 0 or self._turn(b, c, d) <= 0:
                crossing.append((a, b))  # not convex yet; some other edge in the queue always is
                continue
            disturbed += [*self._flip(a, b), (c, d)]
            if self._turn(start, end, c) * self._turn(start, end, d) < 0:
                crossing.append((c, d))
        self._relax(disturbed, self.fixed)

    def _crossing(self, start: int, end: int) -> list[Edge]:
        right = self.neighbour[start]
        left = self.apex[start, right]
        while not self._turn(start, end, right) < 0 < self._turn(start, end, left):
            right, left = left, self.apex[start, left]
            if right == self.neighbour[start]:
                raise ValueError("an edge passes through a point")
        crossed = [(right, left)]
        while (ahead := self.apex[left, right]) != end:
            right, left = (right, ahead) if self._turn(start, end, ahead) > 0 else (ahead, left)
            crossed.append((right, left))
        return crossed

    def _relax(self, suspects: list[Edge], fixed: set[Edge]) -> None:
        """Flips until no suspect edge, and none that a flip touches, breaks the empty-circle rule."""
        while suspects:
            a, b = suspects.pop()
            c, d = self.apex.get((a, b)), self.apex.get((b, a))
            if c is not None and d is not None and (a, b) not in fixed and self._in_circle(a, b, c, d):
                suspects += self._flip(a, b)

    def _flip(self, a: int, b: int) -> list[Edge]:
        """Swaps an edge for the other diagonal of its quadrilateral, and returns that one's rim."""
        c, d = self.apex.pop((a, b)), self.apex.pop((b, a))
        self._add(a, d, c)
        self._add(b, c, d)
        return [(a, d), (d, b), (b, c), (c, a)]

    def _add(self, a: int, b: int, c: int) -> None:
        self.apex[a, b], self.apex[b, c], self.apex[c, a] = c, a, b
        self.neighbour[a], self.neighbour[b], self.neighbour[c] = b, c, a

    def _turn(self, a: int, b: int, c: int) -> int:
        """Positive when c is left of the line from a to b."""
        (ax, ay), (bx, by), (cx, cy) = self.points[a], self.points[b], self.points[c]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    def _in_circle(self, a: int, b: int, c: int, d: int) -> bool:
        (ax, ay), (bx, by), (cx, cy), (x, y) = self.points[a], self.points[b], self.points[c], self.points[d]
        ax, ay, bx, by, cx, cy = ax - x, ay - y, bx - x, by - y, cx - x, cy - y
        return (
            (ax * ax + ay * ay) * (bx * cy - by * cx)
            + (bx * bx + by * by) * (cx * ay - cy * ax)
            + (cx * cx + cy * cy) * (ax * by - ay * bx)
        ) > 0
