"""One level as plain NumPy tables: what a map reader or a generator hands to the mesh builder."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

NO_SECTOR = -1
SKY = "<sky>"  # a floor or ceiling texture name that shows the level's sky
UPPER, MIDDLE, LOWER = range(3)  # the parts of a side


@dataclass(frozen=True)
class Lines:
    """Walls and the borders between sectors. Side 0 is on the right, walking from the first end to the second."""

    ends: Float[np.ndarray, "lines 2 2"]  # [line, end, xy]
    sector: Int[np.ndarray, "lines 2"]  # by side; NO_SECTOR where the side is missing
    stops: Int[np.ndarray, " lines"]  # STOPS_* bits; a line with one side stops everything
    muffles: Bool[np.ndarray, " lines"]  # a noise gets across one such line, but not two
    texture: Shaped[np.ndarray, "lines 2 3"]  # names by side and part; "" for none
    offset: Float[np.ndarray, "lines 2 3 2"]  # texels, rightwards and downwards into the texture
    scale: Float[np.ndarray, "lines 2 3 2"]  # texels a world unit, times the picture's own scale
    light: Float[np.ndarray, "lines 2"]  # added to the sector's light on this side
    upper_from_top: Bool[np.ndarray, " lines"]  # the upper texture hangs from the ceiling instead of rising to it
    lower_from_bottom: Bool[np.ndarray, " lines"]  # a middle texture stands on the floor; a lower one lines up with it


@dataclass(frozen=True)
class Sectors:
    """Regions of the floor plan."""

    floor: Float[np.ndarray, " sectors"]
    ceiling: Float[np.ndarray, " sectors"]  # never below the floor
    light: Float[np.ndarray, " sectors"]  # 0 to 255
    texture: Shaped[np.ndarray, "sectors 2"]  # names for the floor and the ceiling
    offset: Float[np.ndarray, "sectors 2 2"]  # texels, for the floor and the ceiling


@dataclass(frozen=True)
class Layout:
    name: str  # for messages: the file and the map
    lines: Lines
    sectors: Sectors
    sky: str = ""  # the sky's texture name
