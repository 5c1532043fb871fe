"""The palette of the generated art: sixteen ramps, each from dark to light."""

from functools import cache

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8
from scipy.spatial import KDTree

from jaxworld.render.pictures import SHADES, Palette

LEVELS = 16  # colours in a ramp
_LUMINANCE = (0.21, 0.72, 0.07)
_HUE_WEIGHT = 240.0  # against RGB from 0 to 255
_DIMMEST_HUE = 32.0  # the brightness below which hue stops mattering

# Each ramp's darkest, middle and lightest colour.
_RAMPS = {
    "grey": ("000000", "808080", "ffffff"),
    "slate": ("10141c", "687488", "dde4ee"),
    "brown": ("1c0f08", "8a5c34", "e8c08c"),
    "sand": ("302414", "b49c6c", "fff4d4"),
    "clay": ("240c08", "a4503a", "f4bc9c"),
    "red": ("280408", "d01c20", "ffb0a0"),
    "orange": ("381404", "ec8014", "ffe0a8"),
    "yellow": ("382c04", "e8cc20", "fffcc0"),
    "moss": ("101808", "62803a", "d4e4a0"),
    "green": ("04200c", "24a830", "b8ffb0"),
    "teal": ("041c20", "24908c", "b8f8ec"),
    "azure": ("081c3c", "4894dc", "e8f6ff"),
    "blue": ("060830", "2440d0", "b4c4ff"),
    "purple": ("180828", "7c3cb0", "e4c4ff"),
    "pink": ("300820", "e040a8", "ffd4ec"),
    "fire": ("400400", "f85808", "fff870"),
}
RAMPS = tuple(_RAMPS)


@cache
def palette() -> Palette:
    stops = np.array([[list(bytes.fromhex(stop)) for stop in ramp] for ramp in _RAMPS.values()])
    level = np.linspace(0, 2, LEVELS)
    blend = np.maximum(0, 1 - np.abs(level[:, None] - np.arange(3)))
    bright = np.einsum("ls,rsc->rlc", blend, stops).reshape(256, 3)
    colours = np.round(bright * np.linspace(1, 0, SHADES)[:, None, None]).astype(np.uint8)
    colours.flags.writeable = False
    return Palette(colours)


def on_ramp(ramp: int | Int[np.ndarray, "*shape"], tone: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    """Indices into `palette()`. A tone runs from 0, the ramp's darkest colour, to 1."""
    return (ramp * LEVELS + np.round(tone.clip(0, 1) * (LEVELS - 1))).astype(np.uint8)


def greyed(colours: Shaped[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
    """Each colour's luminance, in all three channels."""
    return np.repeat(colours @ np.array(_LUMINANCE)[:, None], 3, axis=-1)


def nearest(colours: Float[np.ndarray, "*shape 3"], palette: Palette) -> UInt8[np.ndarray, "*shape"]:
    """The index of the closest fully lit colour of any palette."""
    return np.asarray(KDTree(_appearance(palette.colours[0])).query(_appearance(colours))[1], dtype=np.uint8)


def _appearance(colours: np.ndarray) -> Float[np.ndarray, "*shape 7"]:
    """RGB, with its brightness and its hue apart. By RGB alone, the dark side of a coloured object turns grey."""
    rgb = colours.astype(np.float64)
    brightness = rgb.max(axis=-1, keepdims=True)
    hue = (rgb - rgb.mean(axis=-1, keepdims=True)) / (brightness + _DIMMEST_HUE)
    return np.concatenate([rgb, brightness, _HUE_WEIGHT * hue], axis=-1)
