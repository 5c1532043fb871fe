"""Landscapes of blocks by number: biomes, hills, caves, trees and ore."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter, zoom

from jaxworld.terrain.voxels.volume import AIR, Material, Volume, skyline_of
from jaxworld.worlds.art.patterns import noise, scatter
from jaxworld.worlds.level import Level, Spot

BLOCK = 32.0  # units
LAYERS = 32
_BIOME_WIDTH = 40  # blocks
_STARTS, _START_GAP = 16, 4
_DAYLIGHT = 255.0
_LAVA_LEVEL, _ICE_LEVEL, _SNOW_LINE = 2, 9, 22


def _plain(name: str, damage: float = 0.0) -> Material:
    return Material.all_over(f"block_{name}", damage)


# The first nine after air are those that `Action.weapon` takes in hand.
_MATERIALS = {
    "air": Material(),
    **{name: _plain(name) for name in ("planks", "bricks", "stone", "dirt", "sand")},
    "log": Material("block_rings", "block_bark", "block_rings"),
    **{
        name: _plain(name) for name in ("leaves", "ice", "clay", "ochre", "needles", "cactus", "ore", "bedrock", "snow")
    },
    "grass": Material("block_grass", "block_grass_side", "block_dirt"),
    "snowy_dirt": Material("block_snow", "block_snow_side", "block_dirt"),
    "lava": _plain("lava", 10),
}
BLOCKS = {name: number for number, name in enumerate(_MATERIALS)}


class _Climate(NamedTuple):
    height: float  # layers
    hills: float
    top: str
    soil: str
    plant: str
    plants: float  # for each column


_BIOMES = {
    "plains": _Climate(10, 2, "grass", "dirt", "tree", 0.002),
    "forest": _Climate(11, 3.5, "grass", "dirt", "tree", 0.03),
    "desert": _Climate(10, 2.5, "sand", "sand", "cactus", 0.008),
    "badlands": _Climate(14, 7, "ochre", "clay", "cactus", 0.002),
    "tundra": _Climate(9.5, 3, "snowy_dirt", "dirt", "fir", 0.012),
    "mountains": _Climate(18, 10, "stone", "stone", "fir", 0.002),
}


def landscape(number: int, size: int, block: float, biomes: Sequence[str] | None) -> Level:
    """It depends on its arguments alone. Its starts are tagged "start"."""
    seed, names = 64 * number, list(dict.fromkeys(biomes or _BIOMES))
    climates, bumps = [_BIOMES[name] for name in names], max(size // _BIOME_WIDTH, 1) + 1
    biome = np.argmax(
        [noise(seed + at, bumps, bumps, size, size) + 0.1 * _rough(seed + 8 + at, size, 8) for at in range(len(names))],
        axis=0,
    )
    base, hills = (gaussian_filter(np.array([one[field] for one in climates], float)[biome], 3) for field in range(2))
    relief = _rough(seed + 16, size, 20) + 0.4 * _rough(seed + 17, size, 8) + 0.12 * _rough(seed + 18, size, 3)
    height = np.clip(np.round(base + hills * relief), 5, LAYERS - 4).astype(int)

    top, soil = (np.array([BLOCKS[getattr(one, field)] for one in climates])[biome] for field in ("top", "soil"))
    frozen = (top == BLOCKS["snowy_dirt"]) & (height < _ICE_LEVEL)
    top = np.select([frozen, height >= _SNOW_LINE], [BLOCKS["ice"], BLOCKS["snow"]], top)
    height = np.where(frozen, _ICE_LEVEL - 1, height)
    voxels = _fill(seed, height, top, soil)
    ground = skyline_of(voxels)

    luck = (scatter(seed + 24, np.arange(size * size).reshape(size, size)) + 1) / 2
    grows = (luck < np.array([one.plants for one in climates])[biome]) & (ground == height) & ~frozen
    for x, y in np.argwhere(grows[2:-2, 2:-2] & (minimum_filter(luck, 3) == luck)[2:-2, 2:-2]) + 2:
        _plant(voxels[x - 2 : x + 3, y - 2 : y + 3, ground[x, y] :], climates[biome[x, y]].plant, (x + y) % 2)

    volume = Volume(
        f"blocks {number}",
        voxels,
        tuple(_MATERIALS.values()),
        block,
        np.zeros(3),
        ground,
        np.full((size, size), _DAYLIGHT),
    )
    starts = _starts(seed, volume, height)
    return Level(volume, np.zeros(0), starts, marks={"start": starts})


def _rough(seed: int, size: int, width: int) -> Float[np.ndarray, "size size"]:
    return noise(seed, max(size // width, 2), max(size // width, 2), size, size)


def _fill(
    seed: int, height: Int[np.ndarray, "x y"], top: Int[np.ndarray, "x y"], soil: Int[np.ndarray, "x y"]
) -> UInt8[np.ndarray, "x y z"]:
    layer, shape = np.arange(LAYERS), (*height.shape, LAYERS)
    depth = height[..., None] - 1 - layer

    def field(salt: int, width: int) -> Float[np.ndarray, "x y z"]:
        coarse = (-(-shape[0] // width), -(-shape[1] // width), LAYERS // 4)
        values = scatter(seed + salt, np.arange(np.prod(coarse)).reshape(coarse))
        return zoom(values, np.divide(shape, coarse), order=1, mode="nearest")

    # A tunnel runs where two fields are both near zero.
    cave = (field(20, 12) ** 2 + field(21, 12) ** 2 < 0.008) & (depth >= 0)
    banded = np.where((soil == BLOCKS["clay"])[..., None] & (layer % 3 == 0), BLOCKS["ochre"], soil[..., None])
    rock = np.where(scatter(seed + 22, np.arange(depth.size).reshape(shape)) > 0.96, BLOCKS["ore"], BLOCKS["stone"])
    cases = [
        layer == 0,
        cave & (layer < _LAVA_LEVEL),
        cave | (depth < 0),
        depth == 0,
        (depth < 3) | ((banded != soil[..., None]) & (depth < 9)),
    ]
    return np.select(cases, [BLOCKS["bedrock"], BLOCKS["lava"], AIR, top[..., None], banded], rock).astype(np.uint8)


def _plant(space: UInt8[np.ndarray, "5 5 z"], plant: str, extra: int) -> None:
    """Grows from the middle of the first layer, if there is room."""
    x, y, z = np.indices(space.shape) - np.array([2, 2, 0])[:, None, None, None]
    trunk = {"tree": 4, "fir": 5, "cactus": 2}[plant] + extra
    if space.shape[2] < trunk + 2:
        return
    if plant != "cactus":
        crown = x**2 + y**2 + 2 * (z - trunk + 0.5) ** 2 < 6.6
        cone = (np.abs(x) + np.abs(y) <= (trunk + 1 - z) // 2) & (z >= 2)
        space[(crown if plant == "tree" else cone) & (space == AIR)] = BLOCKS[
            "leaves" if plant == "tree" else "needles"
        ]
    space[2, 2, :trunk] = BLOCKS["cactus" if plant == "cactus" else "log"]


def _starts(seed: int, volume: Volume, height: Int[np.ndarray, "x y"]) -> list[Spot]:
    """Under the open sky, as near to the middle and on ground as even as there is."""
    skyline = skyline_of(volume.voxels)
    x, y = np.indices(height.shape)
    unevenness = maximum_filter(skyline, 3) - minimum_filter(skyline, 3)
    cost = (
        np.hypot(x - len(height) / 2, y - len(height) / 2)
        + 8 * unevenness
        + 1e3 * ((skyline != height) | (x % _START_GAP > 0) | (y % _START_GAP > 0))
    )
    best = np.argsort(np.where(skyline == volume.ground, cost, np.inf), axis=None, kind="stable")[:_STARTS]
    return [
        Spot((x.flat[at] + 0.5) * volume.size, (y.flat[at] + 0.5) * volume.size, float(np.pi * turn))
        for at, turn in zip(best, scatter(seed + 25, best), strict=True)
    ]
