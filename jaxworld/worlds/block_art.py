"""The pictures on generated blocks, sixteen texels to a block's side."""

from functools import cache

import numpy as np

from jaxworld.render.pictures import Picture
from jaxworld.worlds.colours import RAMPS, on_ramp
from jaxworld.worlds.patterns import noise, scatter

_SIDE = 16
_SKY_SHAPE = (256, 1024)
_HORIZON = 200  # row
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
    row, column = np.indices(_SKY_SHAPE)
    clouds = sum(noise(40 + octave, 10 << octave, 12 << octave, *_SKY_SHAPE) / 2**octave for octave in range(3))
    cover = np.clip((clouds - 0.3) * 2, 0, 1) * np.clip(np.minimum(row - 20, _HORIZON - 10 - row) / 30, 0, 1)
    clear = 0.55 + 0.32 * np.minimum(row / _HORIZON, 1) ** 2
    dither = (np.array([[0, 2], [3, 1]])[row % 2, column % 2] - 1.5) / 64 * (row > 4) * (row < _HORIZON)
    return on_ramp(RAMPS.index("azure"), clear + (1 - clear) * cover + dither)
