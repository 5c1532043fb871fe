"""Paletted images in plain NumPy: what file readers and generators hand to the renderer."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, UInt8

SHADES = 32  # light levels of a palette, from full brightness (shade 0) to black


@dataclass(frozen=True)
class Picture:
    """A wall texture, a flat (a floor or ceiling texture) or one view of a sprite."""

    indices: UInt8[np.ndarray, "height width"]  # into the palette; row 0 is the top
    opaque: Bool[np.ndarray, "height width"]
    origin: tuple[float, float] = (0.0, 0.0)  # a sprite's feet, in texels from the left and from the top
    scale: tuple[float, float] = (1.0, 1.0)  # texels per world unit, horizontally and vertically


@dataclass(frozen=True)
class Palette:
    """256 colours at every light level, like Doom's PLAYPAL and COLORMAP combined."""

    colours: UInt8[np.ndarray, "shades 256 3"]  # RGB of each index at each of the SHADES
