"""Procedural textures for walls, flats, skies and voxel blocks, in the default palette."""

from functools import cache

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art import patterns
from jaxworld.worlds.art.palette import RAMPS, quantise, ramp_indices
from jaxworld.worlds.art.patterns import TILE_SIZE, Pattern, hash_uniform, value_noise

_Colour = tuple[str, float]  # a ramp of the palette, and a tone on it
_Indices = UInt8[np.ndarray, "height width"]  # into the palette

# Each has a pattern, the number of its repeats, and a primary and a secondary colour.
_MATERIALS: dict[str, tuple[Pattern, int, _Colour, _Colour]] = {
    "brick": (patterns.bricks, 8, ("clay", 0.48), ("sand", 0.5)),
    "blue_brick": (patterns.bricks, 8, ("azure", 0.36), ("slate", 0.2)),
    "stone": (patterns.bricks, 4, ("grey", 0.52), ("grey", 0.24)),
    "sandstone": (patterns.bricks, 4, ("sand", 0.62), ("sand", 0.3)),
    "cobble": (patterns.cobbles, 4, ("slate", 0.52), ("slate", 0.18)),
    "moss": (patterns.cobbles, 4, ("moss", 0.5), ("moss", 0.16)),
    "gravel": (patterns.cobbles, 8, ("grey", 0.5), ("sand", 0.2)),
    "wood": (patterns.planks, 4, ("brown", 0.52), ("brown", 0.18)),
    "parquet": (patterns.weave, 4, ("brown", 0.7), ("brown", 0.55)),
    "metal": (patterns.panels, 2, ("slate", 0.55), ("slate", 0.15)),
    "copper": (patterns.panels, 4, ("orange", 0.36), ("teal", 0.25)),
    "tiles": (patterns.tiles, 2, ("sand", 0.7), ("sand", 0.3)),
    "teal_tiles": (patterns.tiles, 4, ("teal", 0.55), ("slate", 0.8)),
    "checker": (patterns.checker, 2, ("grey", 0.83), ("slate", 0.23)),
    "marble": (patterns.veins, 4, ("slate", 0.92), ("slate", 0.68)),
    "plaster": (patterns.mottle, 4, ("sand", 0.83), ("sand", 0.75)),
    "concrete": (patterns.mottle, 4, ("grey", 0.56), ("grey", 0.42)),
    "carpet": (patterns.diamonds, 4, ("red", 0.3), ("orange", 0.38)),
    "wallpaper": (patterns.diamonds, 2, ("purple", 0.45), ("purple", 0.66)),
    "hazard": (patterns.stripes, 2, ("yellow", 0.48), ("grey", 0.15)),
    "grass": (patterns.blades, 8, ("moss", 0.48), ("green", 0.38)),
    "dirt": (patterns.mottle, 8, ("brown", 0.36), ("sand", 0.4)),
    "sand": (patterns.ripples, 4, ("sand", 0.68), ("sand", 0.68)),
    "snow": (patterns.ripples, 2, ("slate", 0.95), ("slate", 0.95)),
    "water": (patterns.caustics, 4, ("azure", 0.42), ("azure", 0.42)),
    "slime": (patterns.caustics, 4, ("green", 0.42), ("green", 0.42)),
    "lava": (patterns.cracks, 4, ("clay", 0.17), ("fire", 0.62)),
}
# Domain randomisation draws from the textures above. Those below tell a player something, so they are left out.
RANDOMISATION_POOL = tuple(_MATERIALS)
_MATERIALS |= {
    "door": (patterns.panels, 4, ("slate", 0.7), ("yellow", 0.5)),
    "red_door": (patterns.panels, 2, ("red", 0.5), ("grey", 0.9)),
    "blue_door": (patterns.panels, 2, ("blue", 0.55), ("grey", 0.9)),
    "yellow_door": (patterns.panels, 2, ("yellow", 0.55), ("grey", 0.2)),
    "switch_off": (patterns.dots, 2, ("slate", 0.35), ("red", 0.55)),
    "switch_on": (patterns.dots, 2, ("slate", 0.35), ("green", 0.6)),
    "teleporter": (patterns.diamonds, 2, ("purple", 0.3), ("pink", 0.7)),
}
NAMES = (*_MATERIALS, "sky")

# Changing this list, or its order, changes every numbered texture.
_NUMBERED_PATTERNS: tuple[Pattern, ...] = (
    patterns.bricks,
    patterns.tiles,
    patterns.checker,
    patterns.cobbles,
    patterns.planks,
    patterns.panels,
    patterns.stripes,
    patterns.diamonds,
    patterns.dots,
    patterns.weave,
    patterns.blades,
    patterns.ripples,
    patterns.veins,
    patterns.caustics,
    patterns.cracks,
)

# The sky of sector terrain, and that of voxel terrain.
_SKY_SHAPE = (128, 256)
_SKY_HORIZON_ROW = 100
_OPEN_SKY_SHAPE = (256, 1024)
_OPEN_SKY_HORIZON_ROW = 200

_BLOCK_TEXELS = 16  # along a block's side
# Each has a ramp, a tone on it, the amplitude of its speckle, and a pattern. The pattern may name another block's
# texture, which then covers the top rows.
_BLOCKS = {
    "block_grass": ("green", 0.42, 0.07, ""),
    "block_grass_side": ("brown", 0.42, 0.09, "block_grass"),
    "block_dirt": ("brown", 0.42, 0.09, ""),
    "block_stone": ("grey", 0.52, 0.07, ""),
    "block_bedrock": ("grey", 0.22, 0.16, ""),
    "block_sand": ("sand", 0.76, 0.05, ""),
    "block_clay": ("clay", 0.55, 0.04, "layers"),
    "block_ochre": ("orange", 0.46, 0.04, "layers"),
    "block_snow": ("slate", 0.97, 0.04, ""),
    "block_snow_side": ("brown", 0.42, 0.09, "block_snow"),
    "block_ice": ("azure", 0.76, 0.04, ""),
    "block_bark": ("brown", 0.3, 0.05, "grain"),
    "block_rings": ("brown", 0.68, 0.03, "rings"),
    "block_planks": ("brown", 0.68, 0.04, "boards"),
    "block_leaves": ("moss", 0.42, 0.17, ""),
    "block_needles": ("teal", 0.22, 0.11, ""),
    "block_cactus": ("green", 0.3, 0.04, "grain"),
    "block_bricks": ("clay", 0.48, 0.05, "boards"),
    "block_ore": ("grey", 0.52, 0.07, "specks"),
    "block_lava": ("fire", 0.6, 0.2, ""),
}


def named_texture(name: str) -> Picture | None:
    """Returns one of NAMES, in any letter case, or None. All but the sky are 64x64 and tile both ways."""
    name = name.strip().casefold()
    return _generate_named(name) if name in NAMES else None


def numbered_texture(number: int) -> Picture:
    """Returns a tileable 64x64 texture that depends only on its number."""
    seed = 16 * int(number)  # a pattern uses the next few seeds too
    draws = (hash_uniform(seed + 15, np.arange(6)) + 1) / 2  # from 0 to 1
    pattern = _NUMBERED_PATTERNS[int(draws[0] * len(_NUMBERED_PATTERNS))]
    repeats = 2 << int(draws[1] * 3)
    primary_ramp = RAMPS[int(draws[2] * len(RAMPS))]
    secondary_ramp = RAMPS[int(draws[3] * len(RAMPS))]
    primary_tone = 0.35 + 0.35 * draws[4]
    contrast = 0.2 + 0.1 * draws[5]
    secondary_tone = primary_tone + contrast if primary_tone < 0.45 else primary_tone - contrast
    return _colour_relief(pattern(seed, repeats), (primary_ramp, primary_tone), (secondary_ramp, secondary_tone))


@cache
def block_texture(name: str) -> Picture | None:
    """Returns a texture for voxel terrain, in any letter case, or None: a block's face, "open_sky" or "white"."""
    name = name.strip().casefold()
    if name == "open_sky":
        indices = _generate_open_sky()
    elif name == "white":
        indices = ramp_indices("grey", np.ones((1, 1)))
    elif name in _BLOCKS:
        indices = _generate_block(name)
    else:
        return None
    return Picture(indices, np.ones(indices.shape, bool), scale=(0.5, 0.5))


def placeholder_texture(palette: Palette) -> Picture:
    """Returns a magenta and black checkerboard, which stands in for a missing texture."""
    squares = (np.indices((TILE_SIZE, TILE_SIZE)) // 16).sum(axis=0) % 2
    magenta_and_black = quantise(np.array([[255, 0, 255], [0, 0, 0]]), palette)
    return _opaque_picture(magenta_and_black[squares])


@cache
def _generate_named(name: str) -> Picture:
    if name == "sky":
        return _opaque_picture(_generate_sky())
    pattern, repeats, primary, secondary = _MATERIALS[name]
    seed = int.from_bytes(name.encode())
    return _colour_relief(pattern(seed, repeats), primary, secondary)


def _colour_relief(relief: patterns.Relief, primary: _Colour, secondary: _Colour) -> Picture:
    shading, is_secondary = relief
    primary_indices, secondary_indices = (ramp_indices(ramp, shading + tone) for ramp, tone in (primary, secondary))
    return _opaque_picture(np.where(is_secondary, secondary_indices, primary_indices))


def _opaque_picture(indices: _Indices) -> Picture:
    opaque = np.ones(indices.shape, dtype=bool)
    # Named pictures are shared between callers.
    indices.flags.writeable = False
    opaque.flags.writeable = False
    return Picture(indices, opaque)


def _generate_block(name: str) -> _Indices:
    ramp, tone, speckle, pattern = _BLOCKS[name]
    seed = int.from_bytes(name.encode())
    y, x = np.indices((_BLOCK_TEXELS, _BLOCK_TEXELS))
    from_centre = np.maximum(np.abs(x - 7.5), np.abs(y - 7.5))
    is_rim = from_centre > 7
    reliefs = {
        "layers": 0.06 * hash_uniform(seed + 1, y // 2),
        "grain": 0.1 * hash_uniform(seed + 1, x),
        "rings": -0.14 * (from_centre.astype(int) % 2) - 0.2 * is_rim,
        "boards": -0.22 * ((y % 4 == 3) | ((x + y // 4 * 5) % 8 == 0)),
    }
    speckled = tone + speckle * hash_uniform(seed, y * _BLOCK_TEXELS + x)
    # A darker rim shows where one block ends, and so what a dig will take.
    indices = ramp_indices(ramp, speckled + reliefs.get(pattern, 0) - 0.04 * is_rim)
    if pattern == "specks":
        is_speck = hash_uniform(seed + 1, y // 2 * _BLOCK_TEXELS + x // 2) > 0.7
        return np.where(is_speck, ramp_indices("yellow", np.array(0.55)), indices)
    if pattern in _BLOCKS:
        is_top = y < 3.5 + 1.5 * hash_uniform(seed + 1, x)
        return np.where(is_top, _generate_block(pattern), indices)
    return indices


def _generate_sky() -> _Indices:
    """Generates clouds over two ranges of hills."""
    row, column = np.indices(_SKY_SHAPE)
    clouds = sum(value_noise(octave, 6 << octave, 5 << octave, *_SKY_SHAPE) / 2**octave for octave in range(4))
    # The top has no clouds, because a view that looks far up stretches the first row.
    cloud_cover = np.clip((clouds - 0.2) * 1.4, 0, 1) * np.clip((row - 2) / 20, 0, 1)
    clear_tone = 0.47 + 0.42 * (row / _SKY_HORIZON_ROW) ** 1.5
    dither = _ordered_dither(row, column)
    indices = ramp_indices("azure", clear_tone + (1 - clear_tone) * cloud_cover + dither)

    hills = [("slate", 0.66, 14, 9), ("moss", 0.45, 3, 4)]  # the far range, and then the near one
    for seed, (ramp, tone, mean_height, amplitude) in enumerate(hills):
        crest = sum(value_noise(10 * seed + octave, 1, 7 << octave, *_SKY_SHAPE) / 2**octave for octave in range(3))
        below_crest = row - (_SKY_HORIZON_ROW - mean_height - amplitude * crest)
        shading = 0.04 * value_noise(seed + 30, 32, 48, *_SKY_SHAPE) - 0.004 * below_crest + dither
        indices = np.where(below_crest > 0, ramp_indices(ramp, tone + shading), indices)
    return indices


def _generate_open_sky() -> _Indices:
    """Generates clouds without hills. The first and last rows are plain, because a view stretches them."""
    row, column = np.indices(_OPEN_SKY_SHAPE)
    clouds = sum(
        value_noise(40 + octave, 10 << octave, 12 << octave, *_OPEN_SKY_SHAPE) / 2**octave for octave in range(3)
    )
    cloud_band = np.clip(np.minimum(row - 20, _OPEN_SKY_HORIZON_ROW - 10 - row) / 30, 0, 1)
    cloud_cover = np.clip((clouds - 0.3) * 2, 0, 1) * cloud_band
    clear_tone = 0.55 + 0.32 * np.minimum(row / _OPEN_SKY_HORIZON_ROW, 1) ** 2
    dither = _ordered_dither(row, column) * (row > 4) * (row < _OPEN_SKY_HORIZON_ROW)
    return ramp_indices("azure", clear_tone + (1 - clear_tone) * cloud_cover + dither)


def _ordered_dither(row: Int[np.ndarray, "*shape"], column: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Returns offsets of tone from a 2x2 Bayer matrix, which hide the steps of a ramp."""
    return (np.array([[0, 2], [3, 1]])[row % 2, column % 2] - 1.5) / 64
