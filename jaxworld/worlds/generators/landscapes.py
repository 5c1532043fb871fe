"""Procedural landscapes of voxel blocks, with biomes, hills, caves, trees and ore."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter, zoom

from jaxworld.terrain.voxels.volume import AIR, Material, Volume, height_map
from jaxworld.worlds.art.patterns import hash_uniform, value_noise
from jaxworld.worlds.level import Level, Spot

DEFAULT_BLOCK_SIZE = 32.0  # the side of a block unless the world sets another, in world units
LAYERS = 32  # the height of a landscape, in blocks

_BIOME_WIDTH = 40  # blocks
_START_COUNT = 16
_START_SPACING = 4  # blocks
_DAYLIGHT = 255.0
_LAVA_LEVEL = 2  # caves hold lava below this layer
_ICE_LEVEL = 9  # lower ground in the tundra is a frozen lake
_SNOW_LINE = 22
_TRUNK_HEIGHTS = {"tree": 4, "fir": 5, "cactus": 2}  # blocks


def _uniform_material(name: str, damage: float = 0.0) -> Material:
    """Returns a material with the same texture on every face."""
    return Material.from_texture(f"block_{name}", damage)


# The first nine after air are those that `Action.weapon` selects for placing.
_MATERIALS = {
    "air": Material(),
    "planks": _uniform_material("planks"),
    "bricks": _uniform_material("bricks"),
    "stone": _uniform_material("stone"),
    "dirt": _uniform_material("dirt"),
    "sand": _uniform_material("sand"),
    "log": Material("block_rings", "block_bark", "block_rings"),
    "leaves": _uniform_material("leaves"),
    "ice": _uniform_material("ice"),
    "clay": _uniform_material("clay"),
    "ochre": _uniform_material("ochre"),
    "needles": _uniform_material("needles"),
    "cactus": _uniform_material("cactus"),
    "ore": _uniform_material("ore"),
    "bedrock": _uniform_material("bedrock"),
    "snow": _uniform_material("snow"),
    "grass": Material("block_grass", "block_grass_side", "block_dirt"),
    "snowy_dirt": Material("block_snow", "block_snow_side", "block_dirt"),
    "lava": _uniform_material("lava", damage=10),
}
BLOCK_IDS = {name: number for number, name in enumerate(_MATERIALS)}


class _Biome(NamedTuple):
    base_height: float  # blocks
    hill_height: float  # the amplitude of the height's noise, in blocks
    surface: str  # the material of the top block
    soil: str  # the material under it
    plant: str
    plant_density: float  # plants per column


_BIOMES = {
    "plains": _Biome(10, 2, "grass", "dirt", "tree", 0.002),
    "forest": _Biome(11, 3.5, "grass", "dirt", "tree", 0.03),
    "desert": _Biome(10, 2.5, "sand", "sand", "cactus", 0.008),
    "badlands": _Biome(14, 7, "ochre", "clay", "cactus", 0.002),
    "tundra": _Biome(9.5, 3, "snowy_dirt", "dirt", "fir", 0.012),
    "mountains": _Biome(18, 10, "stone", "stone", "fir", 0.002),
}


def generate_landscape(number: int, size: int, block_size: float, biome_names: Sequence[str] | None) -> Level:
    """Generates a landscape that depends only on the arguments. Its player starts are also marks, tagged "start".

    Args:
        number: The level's number, which seeds it.
        size: Blocks along each horizontal side.
        block_size: The side of a block, in world units.
        biome_names: The biomes that may occur, or None for all.
    """
    seed = 64 * number  # each source of randomness adds its own offset to this
    biomes = [_BIOMES[name] for name in dict.fromkeys(biome_names or _BIOMES)]
    biome_map = _generate_biome_map(seed, size, len(biomes))
    height = _generate_height_map(seed, biomes, biome_map)

    surface = np.array([BLOCK_IDS[biome.surface] for biome in biomes])[biome_map]
    soil = np.array([BLOCK_IDS[biome.soil] for biome in biomes])[biome_map]
    is_lake = (surface == BLOCK_IDS["snowy_dirt"]) & (height < _ICE_LEVEL)
    surface = np.select([is_lake, height >= _SNOW_LINE], [BLOCK_IDS["ice"], BLOCK_IDS["snow"]], surface)
    height = np.where(is_lake, _ICE_LEVEL - 1, height)
    voxels = _fill_columns(seed, height, surface, soil)

    ground = height_map(voxels)  # lower than `height` where a cave breaks the surface
    _add_plants(seed, voxels, biomes, biome_map, ground, is_fertile=(ground == height) & ~is_lake)

    light = np.full((size, size), _DAYLIGHT)
    volume = Volume(f"blocks {number}", voxels, tuple(_MATERIALS.values()), block_size, np.zeros(3), ground, light)
    starts = _choose_starts(seed, volume, height)
    return Level(volume, np.zeros(0), starts, tagged_spots={"start": starts})


def _noise_2d(seed: int, size: int, wavelength: int) -> Float[np.ndarray, "size size"]:
    lattice_size = max(size // wavelength, 2)
    return value_noise(seed, lattice_size, lattice_size, size, size)


def _noise_3d(seed: int, shape: tuple[int, ...], wavelength: int) -> Float[np.ndarray, "x y z"]:
    """Returns value noise with a horizontal `wavelength`, and a vertical one of 4 blocks."""
    lattice_shape = (-(-shape[0] // wavelength), -(-shape[1] // wavelength), LAYERS // 4)
    lattice = hash_uniform(seed, np.arange(np.prod(lattice_shape)).reshape(lattice_shape))
    return zoom(lattice, np.divide(shape, lattice_shape), order=1, mode="nearest")


def _generate_biome_map(seed: int, size: int, biome_count: int) -> Int[np.ndarray, "x y"]:
    """Gives each biome a noise field, and each column the biome whose field is the highest there."""
    lattice_size = max(size // _BIOME_WIDTH, 1) + 1
    scores = [
        value_noise(seed + biome, lattice_size, lattice_size, size, size) + 0.1 * _noise_2d(seed + 8 + biome, size, 8)
        for biome in range(biome_count)
    ]
    return np.argmax(scores, axis=0)


def _generate_height_map(
    seed: int, biomes: Sequence[_Biome], biome_map: Int[np.ndarray, "x y"]
) -> Int[np.ndarray, "x y"]:
    """Returns the number of blocks in each column. The biomes' heights are blurred, so that borders are not cliffs."""
    size = len(biome_map)
    base_height = gaussian_filter(np.array([biome.base_height for biome in biomes], float)[biome_map], 3)
    hill_height = gaussian_filter(np.array([biome.hill_height for biome in biomes], float)[biome_map], 3)
    hills = _noise_2d(seed + 16, size, 20) + 0.4 * _noise_2d(seed + 17, size, 8) + 0.12 * _noise_2d(seed + 18, size, 3)
    return np.clip(np.round(base_height + hill_height * hills), 5, LAYERS - 4).astype(int)


def _fill_columns(
    seed: int, height: Int[np.ndarray, "x y"], surface: Int[np.ndarray, "x y"], soil: Int[np.ndarray, "x y"]
) -> UInt8[np.ndarray, "x y z"]:
    """Fills each column with bedrock, rock, soil and a surface block, and carves caves."""
    shape = (*height.shape, LAYERS)
    layer = np.arange(LAYERS)
    depth = height[..., None] - 1 - layer  # 0 at the surface block

    # A tunnel runs where two noise fields are both near zero.
    is_cave = (_noise_3d(seed + 20, shape, 12) ** 2 + _noise_3d(seed + 21, shape, 12) ** 2 < 0.008) & (depth >= 0)
    is_stratum = (soil == BLOCK_IDS["clay"])[..., None] & (layer % 3 == 0)  # the badlands' bands of ochre
    is_ore = hash_uniform(seed + 22, np.arange(depth.size).reshape(shape)) > 0.96
    # The first case that holds decides.
    cases = [
        (layer == 0, BLOCK_IDS["bedrock"]),
        (is_cave & (layer < _LAVA_LEVEL), BLOCK_IDS["lava"]),
        (is_cave | (depth < 0), AIR),
        (depth == 0, surface[..., None]),
        (is_stratum & (depth < 9), BLOCK_IDS["ochre"]),
        (depth < 3, soil[..., None]),
        (is_ore, BLOCK_IDS["ore"]),
    ]
    conditions, materials = zip(*cases, strict=True)
    return np.select(conditions, materials, BLOCK_IDS["stone"]).astype(np.uint8)


def _add_plants(
    seed: int,
    voxels: UInt8[np.ndarray, "x y z"],
    biomes: Sequence[_Biome],
    biome_map: Int[np.ndarray, "x y"],
    ground: Int[np.ndarray, "x y"],
    is_fertile: Bool[np.ndarray, "x y"],
) -> None:
    """Scatters plants over the voxels, in place. No two are neighbours, and none is within two blocks of the rim."""
    draw = (hash_uniform(seed + 24, np.arange(ground.size).reshape(ground.shape)) + 1) / 2
    density = np.array([biome.plant_density for biome in biomes])[biome_map]
    has_plant = (draw < density) & is_fertile & (minimum_filter(draw, 3) == draw)
    for x, y in np.argwhere(has_plant[2:-2, 2:-2]) + 2:
        region = voxels[x - 2 : x + 3, y - 2 : y + 3, ground[x, y] :]
        _grow_plant(region, biomes[biome_map[x, y]].plant, extra_height=(x + y) % 2)


def _grow_plant(region: UInt8[np.ndarray, "5 5 z"], plant: str, extra_height: int) -> None:
    """Grows a plant, in place, from the middle of a region's first layer. It does nothing if the region is too low."""
    trunk_height = _TRUNK_HEIGHTS[plant] + extra_height
    if region.shape[2] < trunk_height + 2:
        return
    x, y, z = np.indices(region.shape) - np.array([2, 2, 0])[:, None, None, None]
    if plant == "tree":
        crown = x**2 + y**2 + 2 * (z - trunk_height + 0.5) ** 2 < 6.6
        region[crown & (region == AIR)] = BLOCK_IDS["leaves"]
    elif plant == "fir":
        cone = (np.abs(x) + np.abs(y) <= (trunk_height + 1 - z) // 2) & (z >= 2)
        region[cone & (region == AIR)] = BLOCK_IDS["needles"]
    region[2, 2, :trunk_height] = BLOCK_IDS["cactus" if plant == "cactus" else "log"]


def _choose_starts(seed: int, volume: Volume, height: Int[np.ndarray, "x y"]) -> list[Spot]:
    """Chooses player starts under the open sky, as near to the middle and on ground as even as possible."""
    skyline = height_map(volume.voxels)
    x, y = np.indices(height.shape)
    from_middle = np.hypot(x - len(height) / 2, y - len(height) / 2)
    unevenness = maximum_filter(skyline, 3) - minimum_filter(skyline, 3)
    is_last_resort = (skyline != height) | (x % _START_SPACING > 0) | (y % _START_SPACING > 0)
    cost = np.where(skyline == volume.ground, from_middle + 8 * unevenness + 1e3 * is_last_resort, np.inf)
    columns = np.argsort(cost, axis=None, kind="stable")[:_START_COUNT]
    yaws = np.pi * hash_uniform(seed + 25, columns)
    return [
        Spot((x.flat[column] + 0.5) * volume.size, (y.flat[column] + 0.5) * volume.size, float(yaw))
        for column, yaw in zip(columns, yaws, strict=True)
    ]
