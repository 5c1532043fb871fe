"""A plan packed into the terrain's tables."""

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.protocols import MAX_SPEED
from jaxworld.ops.trees import from_numpy
from jaxworld.terrain.sectors.collision import Walls
from jaxworld.terrain.sectors.edges import Edges
from jaxworld.terrain.sectors.mesh import MARGIN, locate
from jaxworld.terrain.sectors.plan import Plan
from jaxworld.terrain.sectors.sound import build_acoustics
from jaxworld.terrain.sectors.terrain import VOID, VOID_HEIGHT, Grid, Moving, SectorTerrain

_TILE = 48.0  # units, unless that gives a level too many tiles
_MOST_TILES = 2**16
_NOWHERE = 1e8
_LANES = 8  # wall lists are padded to whole vectors


def pack_terrain(
    plan: Plan, damage: Float[np.ndarray, " sectors"], radius: float, moving: Moving | None = None
) -> SectorTerrain:
    """`damage` leaves out the void. `radius` is that of the widest body that will move."""
    near, far = plan.near, plan.far
    # Of an edge and its twin, the one on the line's front is kept, as ties in a slide depend on the line's direction.
    rank = plan.side.astype(int) * len(near) + np.arange(len(near))
    once = (far == VOID) | (rank < rank[plan.twin])
    chosen = np.flatnonzero(once & (near != VOID) & ((near != far) | (plan.stops != 0)))
    ends = np.stack([plan.start[chosen], plan.end[chosen]], axis=1)
    walls = from_numpy(Walls)(
        ends=np.append(np.full(4, _NOWHERE), ends),
        sector_pair=np.append(0, _pair(np.where(far == VOID, near, far), near)[chosen]).astype(np.uint32),
        stops=np.append(0, plan.stops[chosen]),
    )
    floor, ceiling = plan.sectors("floor", VOID_HEIGHT), plan.sectors("ceiling", VOID_HEIGHT)
    moves = np.zeros(len(floor), bool) if moving is None else np.reshape(moving.mover, (-1, 2)).max(axis=1) > 0
    return from_numpy(SectorTerrain)(
        heights=np.stack([floor, ceiling], axis=1),
        damage=np.append(0.0, damage),
        acoustics=build_acoustics(plan, floor, ceiling, moves),
        cell_sector=plan.cell_sector,
        edges=_edges(plan),
        walls=walls,
        grid=_grid(plan, ends, plan.level[chosen], radius + MAX_SPEED + 1),
        moving=moving,
    )


def _pair(low: Int[np.ndarray, " n"], high: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    return (low.astype(np.int64) | high.astype(np.int64) << 16).astype(np.uint32)


def _edges(plan: Plan) -> Edges:
    order = plan.order
    leaving = np.argsort(order)[plan.twin].reshape(-1, 3)
    run = plan.end - plan.start
    normal = np.stack([-run[:, 1], run[:, 0]], axis=1) / np.hypot(*run.T)[:, None]
    onward = np.stack([np.roll(leaving, -2, axis=1).ravel(), np.roll(leaving, -1, axis=1).ravel()], axis=1)
    return from_numpy(Edges)(
        corner_x=plan.corners[..., 0].ravel(),
        corner_y=plan.corners[..., 1].ravel(),
        leaving=leaving.ravel(),
        apex=np.roll(plan.corners, -2, axis=1).reshape(-1, 2)[order].ravel(),
        onward=onward[order].ravel(),
        plane=np.column_stack([normal, np.sum(normal * plan.start, axis=1)])[order].ravel(),
        near_cell=(plan.twin // 3)[order],
        sector_pair=_pair(plan.near, plan.far)[order],
        stops=plan.stops[order],
        faces=plan.faces,
        longest_walk=int(np.diff(plan.first_cell).max()),
    )


def _grid(plan: Plan, ends: Float[np.ndarray, "walls 2 2"], level: Int[np.ndarray, " walls"], reach: float) -> Grid:
    points = [mesh.corners.reshape(-1, 2) for mesh in plan.meshes]
    box = np.array([[corners.min(axis=0) + MARGIN, corners.max(axis=0) - MARGIN] for corners in points])
    extent = box[:, 1] - box[:, 0]
    # A tile's centre must stay inside the mesh, which bounds its size.
    size = np.clip(np.ceil(np.sqrt(extent.prod(axis=1) / _MOST_TILES)), _TILE, MARGIN)
    shape = np.maximum(np.ceil(extent / size[:, None]), 1).astype(int)
    first = np.cumsum([0, *shape.prod(axis=1)])
    cells = []
    for index, mesh in enumerate(plan.meshes):
        places = np.indices(shape[index, ::-1]).reshape(2, -1)[::-1].T
        cells.append(plan.first_cell[index] + locate(mesh, box[index, 0] + (places + 0.5) * size[index]))

    wall, place = _tiles_near(ends - box[level, :1], size[level], shape[level], reach)
    tile = first[level[wall]] + place[:, 1] * shape[level[wall], 0] + place[:, 0]
    counts = np.bincount(tile, minlength=first[-1])
    return from_numpy(Grid)(
        box=box,
        size=size,
        shape=shape,
        first=first[:-1],
        cell=np.concatenate(cells),
        wall_start=np.append(0, np.cumsum(counts)),
        wall_list=wall[np.argsort(tile, kind="stable")] + 1,
        most_walls=int(counts.max()) if counts.max() < _LANES else int(-(-counts.max() // _LANES) * _LANES),
    )


def _tiles_near(
    ends: Float[np.ndarray, "walls 2 2"],
    size: Float[np.ndarray, " walls"],
    shape: Int[np.ndarray, "walls 2"],
    reach: float,
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, "pairs 2"]]:
    """Each wall with each tile that it comes within `reach` of, along both axes. It takes one column at a time."""

    def tiles_between(low: np.ndarray, high: np.ndarray, size: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, ...]:
        first, last = (
            np.clip(np.floor(bound / size), 0, count - 1).astype(int) for bound in (low - reach, high + reach)
        )
        owner = np.arange(len(first)).repeat(last - first + 1)
        return owner, first[owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)

    wall, column = tiles_between(ends[..., 0].min(axis=1), ends[..., 0].max(axis=1), size, shape[:, 0])
    start, run = ends[wall, 0], ends[wall, 1] - ends[wall, 0]
    sides = np.stack([column * size[wall] - reach, (column + 1) * size[wall] + reach])
    upright = run[:, 0] == 0
    along = np.where(upright, [[0], [1]], np.clip((sides - start[:, 0]) / np.where(upright, 1, run[:, 0]), 0, 1))
    heights = start[:, 1] + along * run[:, 1]
    pair, row = tiles_between(heights.min(axis=0), heights.max(axis=0), size[wall], shape[wall, 1])
    return wall[pair], np.stack([column[pair], row], axis=1)
