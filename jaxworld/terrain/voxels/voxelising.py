"""A sector map as voxels, with its doors and lifts where they start."""

from collections import Counter

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import distance_transform_edt, maximum_filter

from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, NO_SECTOR, SKY, UPPER, Layout
from jaxworld.terrain.sectors.mesh import Mesh, locate
from jaxworld.terrain.voxels.volume import AIR, MATERIALS, NO_GROUND, Material, Volume, check_extent

_BEHIND = 0.25  # units behind a line at which its wall's columns are found
_RIM = 2  # columns round the map


def extent_of(layout: Layout, size: float) -> tuple[Float[np.ndarray, "3"], tuple[int, int, int]]:
    """The origin and the shape. Voxels line up with the world's axes, as most walls do."""
    corners, sectors = layout.lines.ends.reshape(-1, 2), layout.sectors
    low = np.floor(np.append(corners.min(axis=0), sectors.floor.min()) / size) - (_RIM, _RIM, 1)
    high = np.ceil(np.append(corners.max(axis=0), sectors.ceiling.max()) / size) + np.array([_RIM, _RIM, 1])
    x, y, z = (high - low).astype(int).tolist()
    return low * size, (x, y, z)


def voxelise(layout: Layout, mesh: Mesh, damage: Float[np.ndarray, " sectors"], size: float) -> Volume:
    """A column is of the sector at its centre, except that a wall always fills the columns just behind it."""
    origin, shape = extent_of(layout, size)
    check_extent(layout.name, shape)
    centres = origin[:2] + (np.indices(shape[:2]).reshape(2, -1).T + 0.5) * size
    cells = locate(mesh, centres).reshape(shape[:2])
    sector = np.where(cells >= 0, mesh.sector[cells], NO_SECTOR)
    owner, is_wall = _columns_behind(layout, origin, size, shape)
    void = (sector == NO_SECTOR) | is_wall
    sector, owner = _nearest(sector, sector != NO_SECTOR), _nearest(owner, owner >= 0)

    sectors = layout.sectors
    floor, ceiling = (
        np.floor((heights - origin[2]) / size + 0.5).astype(np.int16)[sector]
        for heights in (sectors.floor, sectors.ceiling)
    )
    is_open = ~void & (sectors.texture[sector, 1] == SKY) & (ceiling > floor)
    # Roofs rise to the nearest open sky, as the walls that are seen from there do, and round any taller room.
    rooms = maximum_filter(np.where(is_open, 0, ceiling + ~void), size=3)
    roof = np.maximum(_nearest(ceiling, is_open), rooms) if is_open.any() else np.full(shape[:2], shape[2])

    walls = layout.lines.texture.reshape(-1, 3)
    wall_names = [np.where(walls[:, part] == "", _any_of(walls), walls[:, part]) for part in (LOWER, UPPER, MIDDLE)]
    flats = [
        [Material.all_over(name, hurts, True) for name, hurts in zip(names.tolist(), amounts, strict=True)]
        for names, amounts in ((sectors.texture[:, 0], damage.tolist()), (sectors.texture[:, 1], [0.0] * len(damage)))
    ]
    sides = [[Material.all_over(name) for name in names.tolist()] for names in wall_names]
    materials, (under, over, lower, upper, middle) = _numbered([*flats, *sides], [sector] * 2 + [owner] * 3)

    voxels = np.zeros(shape, np.uint8)
    for layer in range(shape[2]):
        kinds = [
            void & (layer < roof),
            layer < floor - 1,
            layer < floor,
            is_open | (layer < ceiling),
            layer == ceiling,
            layer < roof,
        ]
        voxels[..., layer] = np.select(kinds, [middle, lower, under, AIR, over, upper], AIR)
    ground = np.where(void | (ceiling <= floor), NO_GROUND, floor)
    return Volume(layout.name, voxels, materials, size, origin, ground, sectors.light[sector], layout.sky)


def _any_of(textures: np.ndarray) -> np.ndarray:
    """Each side's first texture, or else one from the other side of its line."""
    own = textures[np.arange(len(textures)), np.argmax(textures != "", axis=1)]
    return np.where(own == "", own.reshape(-1, 2)[:, ::-1].ravel(), own)


def _columns_behind(
    layout: Layout, origin: Float[np.ndarray, "3"], size: float, shape: tuple[int, int, int]
) -> tuple[Int[np.ndarray, "x y"], Bool[np.ndarray, "x y"]]:
    """The side (2 * line + side) that paints each column just behind it, or -1; and whether that is an outer wall."""
    start, run = layout.lines.ends[:, 0], layout.lines.ends[:, 1] - layout.lines.ends[:, 0]
    length = np.maximum(np.hypot(*run.T), _BEHIND)
    counts = np.ceil(2 * length / size).astype(int)
    line = np.arange(len(counts)).repeat(counts)
    along = (np.arange(len(line)) - np.searchsorted(line, line) + 0.5) / counts[line]
    points, left = start[line] + along[:, None] * run[line], (run[:, ::-1] * (-1, 1) / length[:, None])[line]
    owner, is_wall = np.full(shape[:2], -1), np.zeros(shape[:2], bool)
    for side, sign in ((1, -1), (0, 1)):
        painted = (layout.lines.texture[line, side] != "").any(axis=1)
        x, y = np.floor((points + sign * _BEHIND * left - origin[:2]) / size).astype(int).T
        owner[x[painted], y[painted]] = 2 * line[painted] + side
        outer = layout.lines.sector[line, 1 - side] == NO_SECTOR
        is_wall[x[outer], y[outer]] = True
    return np.where((owner >= 0).any(), owner, 0), is_wall


def _nearest(values: np.ndarray, known: Bool[np.ndarray, "x y"]) -> np.ndarray:
    """Every column takes the value of the nearest that is known."""
    if not known.any():
        return np.zeros_like(values)
    return values[tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))]


def _numbered(tables: list[list[Material]], columns: list[np.ndarray]) -> tuple[list[Material], list[np.ndarray]]:
    """Each table's material in each column. Past the limit, the rarest harmless ones become the commonest."""
    uses = Counter[Material]()
    for table, rows in zip(tables, columns, strict=True):
        for row, count in zip(*np.unique(rows, return_counts=True), strict=True):
            if table[row].top not in ("", SKY):
                uses[table[row]] += count
    kept = sorted(uses, key=lambda one: (not one.damage, -uses[one]))[: MATERIALS - 1] or [Material()]
    numbers = {material: number for number, material in enumerate(kept, 1)}
    usual = next((numbers[one] for one in kept if not one.damage), 1)
    found = [
        np.array([numbers.get(one, usual) for one in table])[rows] for table, rows in zip(tables, columns, strict=True)
    ]
    return [Material(), *kept], found
