"""A level's floor plan as triangles, with every line among their edges."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float64, Int, Int8, Int32
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.terrain.sectors.delaunay import constrained_delaunay, find_edges, half_edges
from jaxworld.terrain.sectors.labelling import label_triangles
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.noding import cut_lines

MARGIN = 256  # units of void around the lines' bounding box
FARTHEST = 2**20  # units from the origin; beyond it float32 is too coarse to walk on
_FINEST_STEPS = 256  # corners lie on a grid with at most this many steps a unit
_FLOAT32_BITS = 24
_ON_EDGE = 1e-7  # units; a point this near an edge counts as on either side of it
_FEW_POINTS = 2048


@dataclass(frozen=True)
class Mesh:
    """Counter-clockwise triangles that fill a box, void included.

    Half-edge 3t + i runs from corner i to corner (i + 1) % 3 of triangle t, and has that triangle on its left.
    """

    corners: Float64[np.ndarray, "triangles 3 2"]  # exact in float32
    twin: Int32[np.ndarray, " half_edges"]  # the opposite half-edge; -1 on the box
    sector: Int32[np.ndarray, " triangles"]  # NO_SECTOR for void
    line: Int32[np.ndarray, " half_edges"]  # the layout's line that it lies on, or -1
    side: Int8[np.ndarray, " half_edges"]  # the line's side that faces its triangle; side 0 runs against the line
    notes: tuple[str, ...] = ()  # what was repaired


def triangulate(layout: Layout) -> Mesh:
    """The constrained Delaunay triangulation of a layout's lines. Its only other points are the box's corners."""
    ends, steps = _snap(layout)
    kept = np.flatnonzero((ends[:, 0] != ends[:, 1]).any(axis=1))
    if not len(kept):
        raise _nothing_enclosed(layout)
    try:
        pieces = cut_lines(ends[kept], layout.lines.sector[kept])
    except JaxworldError as error:
        raise JaxworldValueError(f"{layout.name}: {error}") from None
    left, bottom = pieces.points.min(axis=0) - MARGIN * steps
    right, top = pieces.points.max(axis=0) + MARGIN * steps
    points = np.concatenate([pieces.points, [[left, bottom], [right, bottom], [right, top], [left, top]]])
    triangles = constrained_delaunay(points, pieces.edges)

    halves = half_edges(triangles)
    twin = find_edges(halves, halves[:, ::-1])
    forward = find_edges(halves, pieces.edges)
    right_and_left = np.stack([twin[forward], forward], axis=1)
    line, side = np.full(len(halves), -1, np.int32), np.zeros(len(halves), np.int8)
    line[right_and_left], side[right_and_left] = kept[pieces.line], pieces.side

    near, far = (np.where(line >= 0, layout.lines.sector[line, facing], NO_SECTOR) for facing in (side, 1 - side))
    length = np.hypot(*(points[halves[:, 1]] - points[halves[:, 0]]).T)
    sector = label_triangles(twin, length, near, far, outside=triangles.max(axis=1) >= len(pieces.points))
    if (sector == NO_SECTOR).all():
        raise _nothing_enclosed(layout)

    own, other = sector.repeat(3), sector[twin // 3]
    drawn = (line < 0) & (twin >= 0) & (own > other)
    overruled = (near != far) & (near != own) & (near != NO_SECTOR)
    pieces_a_line = np.bincount(line[(line >= 0) & (side == 0)])
    repairs: list[tuple[int, str]] = [
        (len(ends) - len(kept), "line{s} of no length dropped"),
        (int((pieces_a_line > 1).sum()), "line{s} split where others meet them"),
        (_count_chains(halves[drawn & (other == NO_SECTOR)]), "gap{s} in outer walls closed"),
        (_count_chains(halves[drawn & (other != NO_SECTOR)]), "open border{s} between sectors closed"),
        (len(np.unique(2 * line[overruled] + side[overruled])), "side{s} naming the wrong sector overruled"),
    ]
    notes = tuple(f"{count} {phrase.format(s='s' * int(count > 1))}" for count, phrase in repairs if count)
    return Mesh(points[triangles] / steps, twin.astype(np.int32), sector.astype(np.int32), line, side, notes)


def locate(mesh: Mesh, points: Float[np.ndarray, "points 2"]) -> Int[np.ndarray, " points"]:
    """The triangle that holds each point, or -1 outside the box. A point on an edge gets either triangle."""
    points = np.asarray(points, dtype=np.float64).reshape(-1, 2)
    inside = ((points >= mesh.corners.min(axis=(0, 1))) & (points <= mesh.corners.max(axis=(0, 1)))).all(axis=1)
    found = np.full(len(points), -1)
    if inside.any():
        found[inside] = _walk(mesh, points[inside], _nearby(mesh, points[inside]))
    return found


def _snap(layout: Layout) -> tuple[Int[np.ndarray, "lines 2 2"], int]:
    """The lines' ends in steps of the finest grid that float32 holds exactly, and the steps in a unit."""
    ends = np.asarray(layout.lines.ends, dtype=np.float64)
    if not len(ends):
        raise JaxworldValueError(f"{layout.name}: there are no lines. A level needs walls around at least one sector.")
    if len(wild := np.flatnonzero(~(np.abs(ends) <= FARTHEST).all(axis=(1, 2)))):
        raise JaxworldValueError(
            f"{layout.name}: line {wild[0]} has its ends at {ends[wild[0]].tolist()}. "
            f"Coordinates must be numbers between -{FARTHEST} and {FARTHEST}."
        )
    reach = int(np.abs(ends).max()) + 1 + MARGIN
    steps = min(_FINEST_STEPS, 1 << (_FLOAT32_BITS - reach.bit_length()))
    return np.round(ends * steps).astype(np.int64), steps


def _nothing_enclosed(layout: Layout) -> JaxworldError:
    return JaxworldValueError(
        f"{layout.name}: the lines enclose no area. A level needs a ring of walls whose sides face a sector."
    )


def _count_chains(edges: Int[np.ndarray, "edges 2"]) -> int:
    if not len(edges):
        return 0
    used, index = np.unique(edges.ravel(), return_inverse=True)
    graph = coo_array((np.ones(len(edges)), (index[::2], index[1::2])), shape=(len(used), len(used)))
    return int(connected_components(graph, directed=False)[0])


def _nearby(mesh: Mesh, points: Float[np.ndarray, "points 2"]) -> Int[np.ndarray, " points"]:
    """A triangle close to each point. Many points share the answers for a coarse grid laid over them."""
    if len(points) <= _FEW_POINTS:
        return KDTree(mesh.corners.mean(axis=1)).query(points)[1]
    across = int(np.sqrt(len(points) / 8))
    low, high = points.min(axis=0), points.max(axis=0)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, across).T, indexing="ij"), axis=-1).reshape(-1, 2)
    cell = np.round((points - low) * ((across - 1) / np.maximum(high - low, _ON_EDGE))).astype(np.int64)
    return _walk(mesh, grid, _nearby(mesh, grid))[cell[:, 0] * across + cell[:, 1]]


def _walk(
    mesh: Mesh, points: Float[np.ndarray, "points 2"], start: Int[np.ndarray, " points"]
) -> Int[np.ndarray, " points"]:
    """Steps over edges that have the point beyond them until there is none."""
    along = np.roll(mesh.corners, -1, axis=1) - mesh.corners
    inward = along[..., ::-1] * [-1, 1] / np.linalg.norm(along, axis=2, keepdims=True)
    limit = (inward * mesh.corners).sum(axis=2) - _ON_EDGE
    inward_x, inward_y = inward[..., 0].copy(), inward[..., 1].copy()
    triangle, walking = start.copy(), np.arange(len(points))
    random = np.random.default_rng(0)
    while len(walking):
        here, (x, y) = triangle[walking], points.take(walking, axis=0).T[..., None]
        beyond = inward_x.take(here, axis=0) * x + inward_y.take(here, axis=0) * y < limit.take(here, axis=0)
        # A fixed preference between two such edges can circle for ever where the mesh is not Delaunay.
        edge = np.full(len(walking), -1)
        for candidate in random.permutation(3):
            edge[beyond[:, candidate]] = candidate
        moving = np.flatnonzero(edge >= 0)
        walking = walking[moving]
        triangle[walking] = mesh.twin[3 * here[moving] + edge[moving]] // 3
    return triangle
