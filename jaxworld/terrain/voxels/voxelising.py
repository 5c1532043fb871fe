"""Converts a sector map to voxels, with its doors and lifts where they start."""

from collections import Counter

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.ndimage import distance_transform_edt, maximum_filter

from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, NO_SECTOR, SKY, UPPER, Layout
from jaxworld.terrain.sectors.mesh import Mesh, locate
from jaxworld.terrain.voxels.volume import AIR, MAX_MATERIALS, NO_GROUND, Material, Volume, check_extent

_WALL_DEPTH = 0.25  # world units behind a line at which its wall's columns are sampled
_BORDER = 2  # columns round the map


def grid_extent(layout: Layout, size: float) -> tuple[Float[np.ndarray, "3"], tuple[int, int, int]]:
    """Returns the origin, in world units, and the shape of a grid that holds a map in voxels of a given size.

    The origin is a multiple of the size, so the voxels line up with the world's axes, as most walls do.
    """
    points = layout.lines.ends.reshape(-1, 2)
    border = np.array([_BORDER, _BORDER, 1])
    low = np.floor(np.append(points.min(axis=0), layout.sectors.floor.min()) / size) - border
    high = np.ceil(np.append(points.max(axis=0), layout.sectors.ceiling.max()) / size) + border
    x, y, z = (high - low).astype(int).tolist()
    return low * size, (x, y, z)


def voxelise(layout: Layout, mesh: Mesh, damage: Float[np.ndarray, " sectors"], size: float) -> Volume:
    """Converts a map to voxels.

    Each column takes the sector at its centre, except that an outer wall always fills the columns just behind it.

    Args:
        layout: The map.
        mesh: Its triangulation.
        damage: The damage of each sector's floor.
        size: The side of a voxel, in world units.
    """
    sectors = layout.sectors
    origin, shape = grid_extent(layout, size)
    check_extent(layout.name, shape)

    # Give each column a sector, and a side of a line for its wall textures. One without takes the nearest.
    centres = origin[:2] + (np.indices(shape[:2]).reshape(2, -1).T + 0.5) * size
    cells = locate(mesh, centres).reshape(shape[:2])
    sector = np.where(cells >= 0, mesh.sector[cells], NO_SECTOR)
    side, is_outer_wall = _rasterise_sides(layout, origin, size, shape)
    is_void = (sector == NO_SECTOR) | is_outer_wall
    sector = _fill_from_nearest(sector, sector != NO_SECTOR)
    side = _fill_from_nearest(side, side >= 0)

    def to_layers(heights: Float[np.ndarray, " sectors"]) -> Int[np.ndarray, "x y"]:
        return np.floor((heights - origin[2]) / size + 0.5).astype(np.int16)[sector]

    floor = to_layers(sectors.floor)
    ceiling = to_layers(sectors.ceiling)
    is_outdoors = ~is_void & (sectors.texture[sector, 1] == SKY) & (ceiling > floor)
    if is_outdoors.any():
        # A roof rises to the nearest open sky, as the walls that are seen from there do, and covers any taller room.
        room_tops = maximum_filter(np.where(is_outdoors, 0, ceiling + ~is_void), size=3)
        roof = np.maximum(_fill_from_nearest(ceiling, is_outdoors), room_tops)
    else:
        roof = np.full(shape[:2], shape[2])

    tables = [*_flat_materials(layout, damage), *_wall_materials(layout)]
    materials, by_column = _build_palette(tables, [sector, sector, side, side, side])
    floor_flat, ceiling_flat, lower_wall, upper_wall, middle_wall = by_column
    voxels = np.zeros(shape, np.uint8)
    for layer in range(shape[2]):
        cases = [  # the first that holds decides
            (is_void & (layer < roof), middle_wall),
            (layer < floor - 1, lower_wall),
            (layer < floor, floor_flat),
            (is_outdoors | (layer < ceiling), AIR),
            (layer == ceiling, ceiling_flat),
            (layer < roof, upper_wall),
        ]
        conditions, choices = zip(*cases, strict=True)
        voxels[..., layer] = np.select(conditions, choices, AIR)
    ground = np.where(is_void | (ceiling <= floor), NO_GROUND, floor)
    return Volume(layout.name, voxels, materials, size, origin, ground, sectors.light[sector], layout.sky)


def _rasterise_sides(
    layout: Layout, origin: Float[np.ndarray, "3"], size: float, shape: tuple[int, int, int]
) -> tuple[Int[np.ndarray, "x y"], Bool[np.ndarray, "x y"]]:
    """Finds the columns just behind each side of each line.

    Returns:
        For each column, the textured side in front of it, as `2 * line + side`, or -1; and whether it is behind an
        outer wall. If no side has a texture, every column gets side 0.
    """
    # Sample each line at least twice for each voxel.
    start = layout.lines.ends[:, 0]
    direction = layout.lines.ends[:, 1] - start
    length = np.maximum(np.hypot(*direction.T), _WALL_DEPTH)
    samples = np.ceil(2 * length / size).astype(int)
    line = np.arange(len(samples)).repeat(samples)
    fraction = (np.arange(len(line)) - np.searchsorted(line, line) + 0.5) / samples[line]
    points = start[line] + fraction[:, None] * direction[line]
    left_normal = (direction[:, ::-1] * (-1, 1) / length[:, None])[line]

    column_side = np.full(shape[:2], -1)
    is_outer_wall = np.zeros(shape[:2], bool)
    for side, sign in ((1, -1), (0, 1)):  # the front comes last, so it wins
        x, y = np.floor((points + sign * _WALL_DEPTH * left_normal - origin[:2]) / size).astype(int).T
        has_texture = (layout.lines.texture[line, side] != "").any(axis=1)
        column_side[x[has_texture], y[has_texture]] = 2 * line[has_texture] + side
        has_void_behind = layout.lines.sector[line, 1 - side] == NO_SECTOR
        is_outer_wall[x[has_void_behind], y[has_void_behind]] = True
    return np.where((column_side >= 0).any(), column_side, 0), is_outer_wall


def _fill_from_nearest(values: np.ndarray, is_known: Bool[np.ndarray, "x y"]) -> np.ndarray:
    """Gives every column the value of the nearest one that is known, or 0 if none is."""
    if not is_known.any():
        return np.zeros_like(values)
    return values[tuple(distance_transform_edt(~is_known, return_distances=False, return_indices=True))]


def _flat_materials(layout: Layout, damage: Float[np.ndarray, " sectors"]) -> list[list[Material]]:
    """Returns the material of each sector's floor, and that of each sector's ceiling."""
    floor_names, ceiling_names = layout.sectors.texture.T.tolist()
    floors = [
        Material.from_texture(name, amount, is_flat=True)
        for name, amount in zip(floor_names, damage.tolist(), strict=True)
    ]
    ceilings = [Material.from_texture(name, is_flat=True) for name in ceiling_names]
    return [floors, ceilings]


def _wall_materials(layout: Layout) -> list[list[Material]]:
    """Returns the material of each side's lower part, that of its upper part, and that of its middle part."""
    textures = layout.lines.texture.reshape(-1, 3)
    fallback = _fallback_textures(textures)
    tables = []
    for part in (LOWER, UPPER, MIDDLE):
        names = np.where(textures[:, part] == "", fallback, textures[:, part])
        tables.append([Material.from_texture(name) for name in names.tolist()])
    return tables


def _fallback_textures(textures: Shaped[np.ndarray, "sides 3"]) -> Shaped[np.ndarray, " sides"]:
    """Returns each side's first texture, or if it has none, the first of the other side of its line."""
    first = textures[np.arange(len(textures)), np.argmax(textures != "", axis=1)]
    opposite = first.reshape(-1, 2)[:, ::-1].ravel()
    return np.where(first == "", opposite, first)


def _build_palette(
    tables: list[list[Material]], rows: list[Int[np.ndarray, "x y"]]
) -> tuple[list[Material], list[Int[np.ndarray, "x y"]]]:
    """Numbers the materials that are in use. If there are too many, the rarest harmless ones become the commonest.

    Args:
        tables: Lists of materials, such as each sector's floor.
        rows: For each table, the row that each column uses.

    Returns:
        The palette, which begins with air, and for each table each column's index into the palette.
    """
    uses = Counter[Material]()
    for table, table_rows in zip(tables, rows, strict=True):
        for row, count in zip(*np.unique(table_rows, return_counts=True), strict=True):
            if table[row].top not in ("", SKY):
                uses[table[row]] += count
    by_priority = sorted(uses, key=lambda material: (not material.damage, -uses[material]))
    palette = by_priority[: MAX_MATERIALS - 1] or [Material()]
    index = {material: number for number, material in enumerate(palette, 1)}
    default = next((index[material] for material in palette if not material.damage), 1)

    by_column = []
    for table, table_rows in zip(tables, rows, strict=True):
        by_column.append(np.array([index.get(material, default) for material in table])[table_rows])
    return [Material(), *palette], by_column
