"""Noding: splits lines where they cross, touch or overlap, so that the resulting segments meet only at their ends."""

from dataclasses import dataclass

import numpy as np
import shapely
from jaxtyping import Int

from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import NO_SECTOR

MAX_CROSSINGS = 2**15
_MAX_CONTACTS_PER_LINE = 16  # allowed beside the crossings; far more than a valid map's lines have at their ends
_LINES_PER_QUERY = 64
_SNAP_TOLERANCE = 0.75  # grid steps; rounding moves a crossing at most half a diagonal off its line


@dataclass(frozen=True)
class Segments:
    """Noded lines: a planar straight-line graph."""

    points: Int[np.ndarray, "points 2"]  # x and y, in the grid steps of the input
    edges: Int[np.ndarray, "segments 2"]  # indices into `points`
    line: Int[np.ndarray, "segments 2"]  # the input line that is seen on the segment's right, and on its left
    side: Int[np.ndarray, "segments 2"]  # which side of that line is seen


def node_lines(ends: Int[np.ndarray, "lines 2 2"], sector: Int[np.ndarray, "lines 2"]) -> Segments:
    """Splits lines into segments that meet only at their ends, which are rounded to integers.

    Args:
        ends: The lines' ends. No line has zero length.
        sector: The sector on each side of each line. Where several lines share a segment, each of the segment's sides
            takes a line that has a sector there.
    """
    linestrings = shapely.linestrings(ends.astype(np.float64))
    if shapely.is_simple(shapely.multilinestrings(linestrings)):
        segments = ends
        line = np.arange(len(ends)).repeat(2).reshape(-1, 2)
        side = np.tile([0, 1], (len(ends), 1))
    else:
        _check_crossings(linestrings)
        polylines = shapely.get_parts(shapely.union_all(linestrings, grid_size=1.0))
        vertices, polyline = shapely.get_coordinates(polylines, return_index=True)
        consecutive = np.stack([vertices[:-1], vertices[1:]], axis=1)
        segments = consecutive[polyline[:-1] == polyline[1:]].round().astype(np.int64)
        line, side = _find_source_lines(segments, ends, linestrings, sector)
    endpoints = segments.reshape(-1, 2)
    _, first, index = np.unique((endpoints[:, 0] << 32) + endpoints[:, 1], return_index=True, return_inverse=True)
    return Segments(endpoints[first], index.reshape(-1, 2), line, side)


def _check_crossings(linestrings: np.ndarray) -> None:
    """Raises if too many lines intersect. It counts a few lines at a time, since the pairs can be quadratic."""
    tree = shapely.STRtree(linestrings)
    max_pairs = 2 * MAX_CROSSINGS + _MAX_CONTACTS_PER_LINE * len(linestrings)
    pairs = 0
    for start in range(0, len(linestrings), _LINES_PER_QUERY):
        pairs += tree.query(linestrings[start : start + _LINES_PER_QUERY], "intersects").shape[1]
        if pairs > max_pairs:
            raise JaxworldValueError(
                f"its lines cross or overlap too often; the limit is about {MAX_CROSSINGS:,} times"
            )


def _find_source_lines(
    segments: Int[np.ndarray, "segments 2 2"],
    ends: Int[np.ndarray, "lines 2 2"],
    linestrings: np.ndarray,
    sector: Int[np.ndarray, "lines 2"],
) -> tuple[Int[np.ndarray, "segments 2"], Int[np.ndarray, "segments 2"]]:
    """Returns the line, and its side, that is seen on each segment's right and on its left."""
    # The candidates are the pairs of a segment and a line that passes near its midpoint.
    x, y = segments.mean(axis=1).T
    segment, line = shapely.STRtree(linestrings).query(shapely.box(x - 1, y - 1, x + 1, y + 1))
    direction = (ends[line, 1] - ends[line, 0]).astype(np.float64)
    offset = segments[segment] - ends[line, :1]
    fraction = np.einsum("nek,nk->ne", offset, direction) / (direction**2).sum(axis=1, keepdims=True)
    distance = np.linalg.norm(offset - fraction.clip(0, 1)[..., None] * direction[:, None], axis=2).max(axis=1)
    distance[fraction[:, 0] == fraction[:, 1]] = np.inf  # a tiny segment is also close to lines perpendicular to it
    is_reversed = (fraction[:, 1] < fraction[:, 0]).astype(np.int64)

    lines = []
    sides = []
    for side in (is_reversed, 1 - is_reversed):
        near = sector[line, side]
        far = sector[line, 1 - side]
        # Prefer a line that lies on the segment, then one with a sector on this side, then one between two different
        # sectors, and then the earliest. `lexsort` takes the most significant key last.
        order = np.lexsort((line, near == far, near == NO_SECTOR, np.maximum(distance, _SNAP_TOLERANCE), segment))
        best = order[np.searchsorted(segment[order], np.arange(len(segments)))]
        lines.append(line[best])
        sides.append(side[best])
    return np.stack(lines, axis=1), np.stack(sides, axis=1)
