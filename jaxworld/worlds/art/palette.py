"""The palette of the generated art, which has sixteen colour ramps from dark to light, and colour quantisation."""

from functools import cache

import numpy as np
from jaxtyping import Float, Shaped, UInt8
from scipy.spatial import KDTree

from jaxworld.render.pictures import SHADES, Palette

_RAMP_LENGTH = 16  # colours
_LUMINANCE_WEIGHTS = (0.21, 0.72, 0.07)
_HUE_WEIGHT = 240.0  # in the distance between colours, against RGB from 0 to 255
_MIN_HUE_BRIGHTNESS = 32.0  # below this brightness, hue stops mattering

# Each ramp's darkest, middle and lightest colour.
_RAMP_STOPS = {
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
RAMPS = tuple(_RAMP_STOPS)


@cache
def default_palette() -> Palette:
    """Returns the palette of the generated art. Its array is shared between callers, and so is read-only."""
    stops = np.array([[list(bytes.fromhex(stop)) for stop in ramp] for ramp in _RAMP_STOPS.values()])
    position = np.linspace(0, 2, _RAMP_LENGTH)
    stop_weights = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(3)))
    fully_lit = np.einsum("ls,rsc->rlc", stop_weights, stops).reshape(256, 3)
    colours = np.round(fully_lit * np.linspace(1, 0, SHADES)[:, None, None]).astype(np.uint8)
    colours.flags.writeable = False
    return Palette(colours)


def ramp_indices(ramp: str, tone: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    """Returns indices into the default palette, for tones on one of RAMPS: from 0, its darkest colour, to 1."""
    return (RAMPS.index(ramp) * _RAMP_LENGTH + np.round(tone.clip(0, 1) * (_RAMP_LENGTH - 1))).astype(np.uint8)


def to_greyscale(colours: Shaped[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
    """Converts colours to greyscale, with the luminance in all three channels."""
    return np.repeat(colours @ np.array(_LUMINANCE_WEIGHTS)[:, None], 3, axis=-1)


def quantise(colours: Shaped[np.ndarray, "*shape 3"], palette: Palette) -> UInt8[np.ndarray, "*shape"]:
    """Returns, for RGB from 0 to 255, the index of a palette's nearest colour at full brightness."""
    _, indices = KDTree(_colour_features(palette.colours[0])).query(_colour_features(colours))
    return np.asarray(indices, dtype=np.uint8)


def _colour_features(colours: Shaped[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 7"]:
    """Returns RGB, brightness and hue. Matched by RGB alone, the dark side of a coloured object would turn grey."""
    rgb = colours.astype(np.float64)
    brightness = rgb.max(axis=-1, keepdims=True)
    hue = (rgb - rgb.mean(axis=-1, keepdims=True)) / (brightness + _MIN_HUE_BRIGHTNESS)
    return np.concatenate([rgb, brightness, _HUE_WEIGHT * hue], axis=-1)
