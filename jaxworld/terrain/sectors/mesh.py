"""Triangulates a level's floor plan so that every line lies along edges, and locates points in the result."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Float64, Int, Int8, Int32
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.terrain.sectors.delaunay import constrained_delaunay, find_edges, half_edges
from jaxworld.terrain.sectors.labelling import label_triangles
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.noding import node_lines

MARGIN = 256  # world units of void around the lines' bounding box
MAX_COORDINATE = 2**20  # world units; beyond it float32 is too coarse to walk on
_MAX_STEPS_PER_UNIT = 256  # of the grid that corners are snapped to
_FLOAT32_BITS = 24
_EDGE_TOLERANCE = 1e-7  # world units; a point this near an edge counts as on either side of it
_MAX_TREE_QUERIES = 2048  # for more points, `locate` starts from a coarse grid instead of a k-d tree


@dataclass(frozen=True)
class Mesh:
    """Counter-clockwise triangles that fill a box around a level, void included.

    Half-edge 3t + i runs from corner i to corner (i + 1) % 3 of triangle t, and has that triangle on its left.
    """

    corners: Float64[np.ndarray, "triangles 3 2"]  # world units; exact in float32
    twin: Int32[np.ndarray, " half_edges"]  # the opposite half-edge; -1 on the box
    sector: Int32[np.ndarray, " triangles"]  # NO_SECTOR for the void
    line: Int32[np.ndarray, " half_edges"]  # the layout's line that it lies on, or -1
    side: Int8[
        np.ndarray, " half_edges"
    ]  # the line's side that faces its triangle; for side 0 it runs against the line
    notes: tuple[str, ...] = ()  # the repairs that the layout needed, in words


def triangulate(layout: Layout) -> Mesh:
    """Returns the constrained Delaunay triangulation of a layout's lines, with a sector for each triangle.

    Its only points are the lines' ends and crossings, and the corners of the box. Lines that cross or overlap, gaps in
    walls and sides that name the wrong sector are repaired.
    """
    ends, steps_per_unit = _snap_to_grid(layout)
    nonempty_lines = np.flatnonzero((ends[:, 0] != ends[:, 1]).any(axis=1))
    if not len(nonempty_lines):
        raise _no_area_error(layout)
    try:
        segments = node_lines(ends[nonempty_lines], layout.lines.sector[nonempty_lines])
    except JaxworldError as error:
        raise error.with_prefix(layout.name) from None
    left, bottom = segments.points.min(axis=0) - MARGIN * steps_per_unit
    right, top = segments.points.max(axis=0) + MARGIN * steps_per_unit
    points = np.concatenate([segments.points, [[left, bottom], [right, bottom], [right, top], [left, top]]])
    triangles = constrained_delaunay(points, segments.edges)

    # Link each half-edge to its twin, and to the line and the side that it lies on.
    edges = half_edges(triangles)
    twin = find_edges(edges, edges[:, ::-1])
    on_left = find_edges(edges, segments.edges)
    right_and_left = np.stack([twin[on_left], on_left], axis=1)
    line = np.full(len(edges), -1, np.int32)
    line[right_and_left] = nonempty_lines[segments.line]
    side = np.zeros(len(edges), np.int8)
    side[right_and_left] = segments.side

    near = np.where(line >= 0, layout.lines.sector[line, side], NO_SECTOR)
    far = np.where(line >= 0, layout.lines.sector[line, 1 - side], NO_SECTOR)
    length = np.hypot(*(points[edges[:, 1]] - points[edges[:, 0]]).T)
    touches_box = triangles.max(axis=1) >= len(segments.points)
    sector = label_triangles(twin, length, near, far, outside=touches_box)
    if (sector == NO_SECTOR).all():
        raise _no_area_error(layout)

    mesh = Mesh(points[triangles] / steps_per_unit, twin.astype(np.int32), sector.astype(np.int32), line, side)
    return replace(mesh, notes=_describe_repairs(mesh, edges, near, far, len(ends) - len(nonempty_lines)))


def locate(mesh: Mesh, points: Float[np.ndarray, "points 2"]) -> Int[np.ndarray, " points"]:
    """Returns the triangle that contains each point, or -1 outside the box. A point on an edge gets either triangle."""
    points = np.asarray(points, dtype=np.float64).reshape(-1, 2)
    is_inside = ((points >= mesh.corners.min(axis=(0, 1))) & (points <= mesh.corners.max(axis=(0, 1)))).all(axis=1)
    triangle = np.full(len(points), -1)
    if is_inside.any():
        triangle[is_inside] = _walk(mesh, points[is_inside], _start_triangles(mesh, points[is_inside]))
    return triangle


def _snap_to_grid(layout: Layout) -> tuple[Int[np.ndarray, "lines 2 2"], int]:
    """Returns the lines' ends in steps of the finest grid that float32 holds exactly, and the steps in a unit."""
    ends = np.asarray(layout.lines.ends, dtype=np.float64)
    if not len(ends):
        raise JaxworldValueError(f"{layout.name}: there are no lines. A level needs walls around at least one sector.")
    is_valid = (np.abs(ends) <= MAX_COORDINATE).all(axis=(1, 2))  # false for NaN too
    if not is_valid.all():
        line = np.flatnonzero(~is_valid)[0]
        raise JaxworldValueError(
            f"{layout.name}: line {line} has its ends at {ends[line].tolist()}. "
            f"Coordinates must be numbers between -{MAX_COORDINATE} and {MAX_COORDINATE}."
        )
    extent = int(np.abs(ends).max()) + 1 + MARGIN
    steps_per_unit = min(_MAX_STEPS_PER_UNIT, 1 << (_FLOAT32_BITS - extent.bit_length()))
    return np.round(ends * steps_per_unit).astype(np.int64), steps_per_unit


def _no_area_error(layout: Layout) -> JaxworldValueError:
    return JaxworldValueError(
        f"{layout.name}: the lines enclose no area. A level needs a ring of walls whose sides face a sector."
    )


def _describe_repairs(
    mesh: Mesh,
    edges: Int[np.ndarray, "half_edges 2"],
    near: Int[np.ndarray, " half_edges"],
    far: Int[np.ndarray, " half_edges"],
    dropped_lines: int,
) -> tuple[str, ...]:
    """Lists how a mesh departs from its layout. `near` and `far` are the sectors that the layout names."""
    assigned = mesh.sector.repeat(3)
    assigned_across = mesh.sector[mesh.twin // 3]
    is_new_border = (mesh.line < 0) & (mesh.twin >= 0) & (assigned > assigned_across)
    is_overruled = (near != far) & (near != assigned) & (near != NO_SECTOR)
    segments_per_line = np.bincount(mesh.line[(mesh.line >= 0) & (mesh.side == 0)])
    overruled_sides = np.unique(2 * mesh.line[is_overruled] + mesh.side[is_overruled])
    closed_gaps = _count_chains(edges[is_new_border & (assigned_across == NO_SECTOR)])
    closed_borders = _count_chains(edges[is_new_border & (assigned_across != NO_SECTOR)])
    repairs = [
        (dropped_lines, "line{s} of no length dropped"),
        (int((segments_per_line > 1).sum()), "line{s} split where others meet them"),
        (closed_gaps, "gap{s} in outer walls closed"),
        (closed_borders, "open border{s} between sectors closed"),
        (len(overruled_sides), "side{s} naming the wrong sector overruled"),
    ]
    return tuple(f"{count} {phrase.format(s='s' if count > 1 else '')}" for count, phrase in repairs if count)


def _count_chains(edges: Int[np.ndarray, "edges 2"]) -> int:
    """Returns the number of connected components that some edges form."""
    if not len(edges):
        return 0
    points, index = np.unique(edges.ravel(), return_inverse=True)
    graph = coo_array((np.ones(len(edges)), (index[::2], index[1::2])), shape=(len(points), len(points)))
    return int(connected_components(graph, directed=False)[0])


def _start_triangles(mesh: Mesh, points: Float[np.ndarray, "points 2"]) -> Int[np.ndarray, " points"]:
    """Returns a triangle close to each point. Many points share the triangles of a coarse grid laid over them."""
    if len(points) <= _MAX_TREE_QUERIES:
        _, nearest = KDTree(mesh.corners.mean(axis=1)).query(points)
        return nearest
    side = int(np.sqrt(len(points) / 8))
    low = points.min(axis=0)
    high = points.max(axis=0)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, side).T, indexing="ij"), axis=-1).reshape(-1, 2)
    grid_triangles = _walk(mesh, grid, _start_triangles(mesh, grid))
    node = np.round((points - low) * ((side - 1) / np.maximum(high - low, _EDGE_TOLERANCE))).astype(np.int64)
    return grid_triangles[node[:, 0] * side + node[:, 1]]


def _walk(
    mesh: Mesh, points: Float[np.ndarray, "points 2"], start: Int[np.ndarray, " points"]
) -> Int[np.ndarray, " points"]:
    """Locates points by a stochastic walk: each crosses an edge that it lies beyond, until there is none."""
    direction = np.roll(mesh.corners, -1, axis=1) - mesh.corners
    inward = direction[..., ::-1] * [-1, 1] / np.linalg.norm(direction, axis=2, keepdims=True)
    offset = (inward * mesh.corners).sum(axis=2) - _EDGE_TOLERANCE
    inward_x = inward[..., 0].copy()
    inward_y = inward[..., 1].copy()

    triangle = start.copy()
    active = np.arange(len(points))
    rng = np.random.default_rng(0)
    while len(active):
        current = triangle[active]
        x, y = points.take(active, axis=0).T[..., None]
        projection = inward_x.take(current, axis=0) * x + inward_y.take(current, axis=0) * y
        is_beyond = projection < offset.take(current, axis=0)
        # A fixed preference between two such edges can cycle for ever where the mesh is not Delaunay.
        exit_edge = np.full(len(active), -1)
        for candidate in rng.permutation(3):
            exit_edge[is_beyond[:, candidate]] = candidate
        moving = np.flatnonzero(exit_edge >= 0)
        active = active[moving]
        triangle[active] = mesh.twin[3 * current[moving] + exit_edge[moving]] // 3
    return triangle
