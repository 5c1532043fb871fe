"""Packs the combined mesh of a world's levels into the flat tables of a `SectorTerrain`."""

import math

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxworld.core.protocols import MAX_SPEED
from jaxworld.ops.trees import from_numpy
from jaxworld.terrain.sectors.changes import ChangeTables
from jaxworld.terrain.sectors.collision import FAR_AWAY, Walls
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh
from jaxworld.terrain.sectors.edges import Edges
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL
from jaxworld.terrain.sectors.mesh import MARGIN, locate
from jaxworld.terrain.sectors.sound import build_sound_zones
from jaxworld.terrain.sectors.terrain import VOID, VOID_HEIGHT, MoverMap, SectorTerrain, TileGrid

_MIN_TILE_SIZE = 48.0  # world units; tiles are larger only where a level would have too many
_MAX_TILES = 2**16  # in one level
_VECTOR_WIDTH = 8  # wall lists are padded to whole vectors


def pack_terrain(
    mesh: CombinedMesh,
    damage: Float[np.ndarray, " sectors"],
    radius: float,
    moving: MoverMap | None = None,
    changes: ChangeTables | None = None,
) -> SectorTerrain:
    """Builds the terrain, with NumPy arrays as its leaves.

    Args:
        mesh: All the levels.
        damage: The damage of each sector's floor, without a row for the void.
        radius: The radius of the widest body that will move.
        moving: Which floors and ceilings can move, if any can.
        changes: What scripts and rules can change, if anything.
    """
    wall_edges = _select_wall_edges(mesh)
    wall_ends = np.stack([mesh.start[wall_edges], mesh.end[wall_edges]], axis=1)
    sector_pair = _pack_sector_pair(np.where(mesh.far == VOID, mesh.near, mesh.far), mesh.near)
    walls = from_numpy(Walls)(
        ends=np.append(np.full(4, FAR_AWAY), wall_ends),
        sector_pair=np.concatenate([[0], sector_pair[wall_edges]]).astype(np.uint32),
        stops=np.concatenate([[0], mesh.stops[wall_edges]]),
    )
    floor = mesh.sectors("floor", VOID_HEIGHT)
    ceiling = mesh.sectors("ceiling", VOID_HEIGHT)
    can_move = np.zeros(len(floor), bool) if moving is None else np.reshape(moving.mover, (-1, 2)).max(axis=1) > 0
    return from_numpy(SectorTerrain)(
        heights=np.stack([floor, ceiling], axis=1),
        damage=np.append(0.0, damage),
        acoustics=build_sound_zones(mesh, floor, ceiling, can_move),
        cell_sector=mesh.cell_sector,
        edges=_pack_edges(mesh),
        walls=walls,
        grid=_build_grid(mesh, wall_ends, mesh.level[wall_edges], reach=radius + MAX_SPEED + 1),
        moving=moving,
        changes=changes,
        damage_interval=_optional_column(mesh, "damage_interval", DAMAGE_INTERVAL),
        leakiness=_optional_column(mesh, "leakiness", 0.0),
    )


def _optional_column(mesh: CombinedMesh, field: str, default: float) -> np.ndarray | None:
    """Returns an optional field of `Sectors` for all levels and the void, or None if no level has it."""
    columns = [getattr(layout.sectors, field) for layout in mesh.layouts]
    if all(column is None for column in columns):
        return None
    sizes = np.diff(mesh.first_sector)
    filled = [np.full(size, default) if column is None else column for column, size in zip(columns, sizes, strict=True)]
    return np.concatenate([[default], *filled])


def _select_wall_edges(mesh: CombinedMesh) -> Int[np.ndarray, " walls"]:
    """Returns one edge for each wall, which is a border between two sectors or a line that stops something."""
    near = mesh.near
    far = mesh.far
    # Of an edge and its twin, the one on the line's front is kept, as ties in a slide depend on the line's direction.
    rank = mesh.side.astype(int) * len(near) + np.arange(len(near))
    is_kept = (far == VOID) | (rank < rank[mesh.twin])
    is_wall = (near != VOID) & ((near != far) | (mesh.stops != 0))
    return np.flatnonzero(is_kept & is_wall)


def _pack_sector_pair(low: Int[np.ndarray, " n"], high: Int[np.ndarray, " n"]) -> UInt32[np.ndarray, " n"]:
    return (low.astype(np.int64) | high.astype(np.int64) << 16).astype(np.uint32)


def _pack_edges(mesh: CombinedMesh) -> Edges:
    order = mesh.order
    leaving = np.argsort(order)[mesh.twin].reshape(-1, 3)
    direction = mesh.end - mesh.start
    normal = np.stack([-direction[:, 1], direction[:, 0]], axis=1) / np.hypot(*direction.T)[:, None]
    onward = np.stack([np.roll(leaving, -2, axis=1).ravel(), np.roll(leaving, -1, axis=1).ravel()], axis=1)
    return from_numpy(Edges)(
        corner_x=mesh.corners[..., 0].ravel(),
        corner_y=mesh.corners[..., 1].ravel(),
        leaving=leaving.ravel(),
        apex=np.roll(mesh.corners, -2, axis=1).reshape(-1, 2)[order].ravel(),
        onward=onward[order].ravel(),
        plane=np.column_stack([normal, np.sum(normal * mesh.start, axis=1)])[order].ravel(),
        near_cell=(mesh.twin // 3)[order],
        sector_pair=_pack_sector_pair(mesh.near, mesh.far)[order],
        stops=mesh.stops[order],
        faces=mesh.faces,
        longest_walk=int(np.diff(mesh.first_cell).max()),
    )


def _build_grid(
    mesh: CombinedMesh, wall_ends: Float[np.ndarray, "walls 2 2"], wall_level: Int[np.ndarray, " walls"], reach: float
) -> TileGrid:
    """Lays tiles over each level. Each lists the walls within `reach` of it."""
    level_points = [level_mesh.corners.reshape(-1, 2) for level_mesh in mesh.meshes]
    box = np.array([[points.min(axis=0) + MARGIN, points.max(axis=0) - MARGIN] for points in level_points])
    extent = box[:, 1] - box[:, 0]
    # A tile's centre must stay inside the mesh, which bounds its size.
    size = np.clip(np.ceil(np.sqrt(extent.prod(axis=1) / _MAX_TILES)), _MIN_TILE_SIZE, MARGIN)
    shape = np.maximum(np.ceil(extent / size[:, None]), 1).astype(int)
    first_tile = np.cumsum([0, *shape.prod(axis=1)])

    cells = []
    for level, level_mesh in enumerate(mesh.meshes):
        column_and_row = np.indices(shape[level, ::-1]).reshape(2, -1)[::-1].T
        centres = box[level, 0] + (column_and_row + 0.5) * size[level]
        cells.append(mesh.first_cell[level] + locate(level_mesh, centres))

    wall, column, row = _rasterise_walls(wall_ends - box[wall_level, :1], size[wall_level], shape[wall_level], reach)
    tile = first_tile[wall_level[wall]] + row * shape[wall_level[wall], 0] + column
    walls_per_tile = np.bincount(tile, minlength=first_tile[-1])
    max_walls = int(walls_per_tile.max())
    if max_walls > _VECTOR_WIDTH:
        max_walls = math.ceil(max_walls / _VECTOR_WIDTH) * _VECTOR_WIDTH
    return from_numpy(TileGrid)(
        box=box,
        size=size,
        shape=shape,
        first=first_tile[:-1],
        cell=np.concatenate(cells),
        wall_start=np.append(0, np.cumsum(walls_per_tile)),
        wall_list=wall[np.argsort(tile, kind="stable")] + 1,  # wall 0 is the padding
        most_walls=max_walls,
    )


def _rasterise_walls(
    ends: Float[np.ndarray, "walls 2 2"],
    tile_size: Float[np.ndarray, " walls"],
    grid_shape: Int[np.ndarray, "walls 2"],
    reach: float,
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Pairs each wall with every tile that it comes within `reach` of, along both axes.

    Args:
        ends: The walls' ends, relative to their grids' origins.
        tile_size: The size of a tile in each wall's level.
        grid_shape: The columns and rows of tiles in each wall's level.
        reach: In world units.

    Returns:
        The wall, the tile's column and the tile's row of each pair.
    """
    x = ends[..., 0]
    wall, column = _tiles_in_intervals(x.min(axis=1) - reach, x.max(axis=1) + reach, tile_size, grid_shape[:, 0])

    # Clip each wall to each of its columns, widened by the reach, to find the rows that it covers there.
    start = ends[wall, 0]
    direction = ends[wall, 1] - start
    column_x = np.stack([column * tile_size[wall] - reach, (column + 1) * tile_size[wall] + reach])
    is_vertical = direction[:, 0] == 0
    fraction = np.clip((column_x - start[:, 0]) / np.where(is_vertical, 1, direction[:, 0]), 0, 1)
    fraction = np.where(is_vertical, [[0], [1]], fraction)
    y = start[:, 1] + fraction * direction[:, 1]
    pair, row = _tiles_in_intervals(y.min(axis=0) - reach, y.max(axis=0) + reach, tile_size[wall], grid_shape[wall, 1])
    return wall[pair], column[pair], row


def _tiles_in_intervals(
    low: Float[np.ndarray, " n"],
    high: Float[np.ndarray, " n"],
    tile_size: Float[np.ndarray, " n"],
    tile_count: Int[np.ndarray, " n"],
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Pairs the index of each interval along one axis with the index of every tile that it overlaps."""
    first = np.clip(np.floor(low / tile_size), 0, tile_count - 1).astype(int)
    last = np.clip(np.floor(high / tile_size), 0, tile_count - 1).astype(int)
    interval = np.arange(len(first)).repeat(last - first + 1)
    rank_in_interval = np.arange(len(interval)) - np.searchsorted(interval, interval)
    return interval, first[interval] + rank_in_interval
