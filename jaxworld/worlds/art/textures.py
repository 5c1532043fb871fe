"""Generated wall, floor and sky textures, in the colours of `colours.palette()`.

MERGED: The pictures on generated blocks, sixteen texels to a block's side."""

from functools import cache

import numpy as np

from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art import patterns
from jaxworld.worlds.art.palette import RAMPS, nearest, on_ramp
from jaxworld.worlds.art.patterns import SIZE, Pattern, noise, scatter

_Paint = tuple[str, float]  # a ramp and a tone on it

# Pattern, repeats, main paint, second paint.
_MATERIALS: dict[str, tuple[Pattern, int, _Paint, _Paint]] = {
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
POOL = tuple(_MATERIALS)  # those that mean nothing, and so can stand in for any other
_MATERIALS |= {
    "door": (patterns.panels, 4, ("slate", 0.7), ("yellow", 0.5)),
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
_SKY_SHAPE = (128, 256)
_HORIZON = 100  # row


def texture(name: str) -> Picture | None:
    """One of NAMES, in any letter case. All are 64x64 and tile both ways, except the sky."""
    name = name.strip().casefold()
    return _named(name) if name in NAMES else None


def numbered(number: int) -> Picture:
    """A tileable 64x64 texture that depends on its number alone."""
    seed = 16 * int(number)  # a pattern uses the next few seeds too
    pattern, repeats, ramp, second_ramp, tone, contrast = (scatter(seed + 15, np.arange(6)) + 1) / 2
    tone = 0.35 + 0.35 * tone
    second_tone = tone + (0.2 + 0.1 * contrast) * (1 if tone < 0.45 else -1)
    return _paint(
        _NUMBERED_PATTERNS[int(pattern * len(_NUMBERED_PATTERNS))](seed, 2 << int(repeats * 3)),
        (RAMPS[int(ramp * len(RAMPS))], tone),
        (RAMPS[int(second_ramp * len(RAMPS))], second_tone),
    )


def placeholder(palette: Palette) -> Picture:
    """A magenta and black checker that stands in for a missing texture."""
    squares = (np.indices((SIZE, SIZE)) // 16).sum(axis=0) % 2
    return _opaque(nearest(np.array([[255, 0, 255], [0, 0, 0]]), palette)[squares])


@cache
def _named(name: str) -> Picture:
    if name == "sky":
        return _sky()
    pattern, repeats, main, second = _MATERIALS[name]
    return _paint(pattern(int.from_bytes(name.encode()), repeats), main, second)


def _paint(relief: patterns.Relief, main: _Paint, second: _Paint) -> Picture:
    shading, is_second = relief
    ramp = np.where(is_second, RAMPS.index(second[0]), RAMPS.index(main[0]))
    return _opaque(on_ramp(ramp, shading + np.where(is_second, second[1], main[1])))


def _sky() -> Picture:
    """Clouds over two ranges of hills."""
    row, column = np.indices(_SKY_SHAPE)
    clouds = sum(noise(octave, 6 << octave, 5 << octave, *_SKY_SHAPE) / 2**octave for octave in range(4))
    # Clear at the top, as a view that looks far up stretches the first row.
    cover = np.clip((clouds - 0.2) * 1.4, 0, 1) * np.clip((row - 2) / 20, 0, 1)
    clear = 0.47 + 0.42 * (row / _HORIZON) ** 1.5
    dither = (np.array([[0, 2], [3, 1]])[row % 2, column % 2] - 1.5) / 64
    indices = on_ramp(RAMPS.index("azure"), clear + (1 - clear) * cover + dither)
    for seed, (ramp, tone, rise, swing) in enumerate([("slate", 0.66, 14, 9), ("moss", 0.45, 3, 4)]):
        crest = sum(noise(10 * seed + octave, 1, 7 << octave, *_SKY_SHAPE) / 2**octave for octave in range(3))
        depth = row - (_HORIZON - rise - swing * crest)
        shading = 0.04 * noise(seed + 30, 32, 48, *_SKY_SHAPE) - 0.004 * depth + dither
        indices = np.where(depth > 0, on_ramp(RAMPS.index(ramp), tone + shading), indices)
    return _opaque(indices)


def _opaque(indices: np.ndarray) -> Picture:
    opaque = np.ones(indices.shape, dtype=bool)
    indices.flags.writeable = opaque.flags.writeable = False  # named pictures are shared between callers
    return Picture(indices, opaque)


_SIDE = 16
_SKY_SHAPE_2 = (256, 1024)
_HORIZON_2 = 200  # row
# A ramp, a tone on it, the size of its speckle, and a pattern.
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


@cache
def block_texture(name: str) -> Picture | None:
    name = name.strip().casefold()
    if name == "open_sky":
        indices = _open_sky()
    elif name == "white":
        indices = on_ramp(RAMPS.index("grey"), np.ones((1, 1)))
    elif name in _BLOCKS:
        indices = _block(name)
    else:
        return None
    return Picture(indices, np.ones(indices.shape, bool), scale=(0.5, 0.5))


def _block(name: str) -> np.ndarray:
    ramp, tone, speckle, pattern = _BLOCKS[name]
    (y, x), seed = np.indices((_SIDE, _SIDE)), int.from_bytes(name.encode())
    rim = np.maximum(np.abs(x - 7.5), np.abs(y - 7.5))
    relief = {
        "layers": 0.06 * scatter(seed + 1, y // 2),
        "grain": 0.1 * scatter(seed + 1, x),
        "rings": -0.14 * (rim.astype(int) % 2) - 0.2 * (rim > 7),
        "boards": -0.22 * ((y % 4 == 3) | ((x + y // 4 * 5) % 8 == 0)),
    }
    # A darker rim shows where one block ends, and so what a dig will take.
    indices = on_ramp(
        RAMPS.index(ramp), tone + speckle * scatter(seed, y * _SIDE + x) + relief.get(pattern, 0) - 0.04 * (rim > 7)
    )
    if pattern == "specks":
        return np.where(
            scatter(seed + 1, y // 2 * _SIDE + x // 2) > 0.7, on_ramp(RAMPS.index("yellow"), np.array(0.55)), indices
        )
    return np.where(y < 3.5 + 1.5 * scatter(seed + 1, x), _block(pattern), indices) if pattern in _BLOCKS else indices


def _open_sky() -> np.ndarray:
    """Clear overhead and under the horizon, where a view stretches the first and the last row."""
    row, column = np.indices(_SKY_SHAPE_2)
    clouds = sum(noise(40 + octave, 10 << octave, 12 << octave, *_SKY_SHAPE_2) / 2**octave for octave in range(3))
    cover = np.clip((clouds - 0.3) * 2, 0, 1) * np.clip(np.minimum(row - 20, _HORIZON_2 - 10 - row) / 30, 0, 1)
    clear = 0.55 + 0.32 * np.minimum(row / _HORIZON_2, 1) ** 2
    dither = (np.array([[0, 2], [3, 1]])[row % 2, column % 2] - 1.5) / 64 * (row > 4) * (row < _HORIZON_2)
    return on_ramp(RAMPS.index("azure"), clear + (1 - clear) * cover + dither)
