"""One level as NumPy tables of lines and sectors: the input that a map reader or a generator gives to `triangulate`."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

NO_SECTOR = -1
SKY = "<sky>"  # the name of a floor or ceiling texture that shows the level's sky
UPPER, MIDDLE, LOWER = range(3)  # the three textured parts of a side
DAMAGE_INTERVAL = 32  # ticks between two hits of a damaging floor, unless it has its own


@dataclass(frozen=True)
class Lines:
    """The walls and the borders between sectors: Doom's linedefs, with their sidedefs.

    Side 0 is the front, which is on the right when walking from the first end to the second.
    """

    ends: Float[np.ndarray, "lines 2 2"]  # by end: x and y in world units
    sector: Int[np.ndarray, "lines 2"]  # by side; NO_SECTOR where the side is missing
    stops: Int[np.ndarray, " lines"]  # STOPS_* bits; a one-sided line stops everything
    muffles: Bool[np.ndarray, " lines"]  # Doom's "block sound": a noise crosses one such line, but not two
    texture: Shaped[np.ndarray, "lines 2 3"]  # names, by side and part; "" for none
    offset: Float[np.ndarray, "lines 2 3 2"]  # by side and part: texels rightwards and downwards into the texture
    scale: Float[np.ndarray, "lines 2 3 2"]  # by side and part: texels a world unit, times the picture's own scale
    light: Float[np.ndarray, "lines 2"]  # by side: added to the sector's light
    upper_from_top: Bool[np.ndarray, " lines"]  # "upper unpegged": the upper texture hangs from the ceiling
    # "Lower unpegged": a middle texture stands on the floor, and a lower texture lines up with the wall above it.
    lower_from_bottom: Bool[np.ndarray, " lines"]
    id: Int[np.ndarray, " lines"] | None = None  # by which scripts and rules name it; 0 for none


@dataclass(frozen=True)
class Sectors:
    """The regions of the floor plan."""

    floor: Float[np.ndarray, " sectors"]  # height in world units
    ceiling: Float[np.ndarray, " sectors"]  # height in world units; never below the floor
    light: Float[np.ndarray, " sectors"]  # 0 to 255
    texture: Shaped[np.ndarray, "sectors 2"]  # names, for the floor and the ceiling
    offset: Float[np.ndarray, "sectors 2 2"]  # texels, for the floor and the ceiling
    tag: Int[np.ndarray, " sectors"] | None = None  # by which scripts and rules name it; 0 for none
    # These two are None in a level whose floors all hurt at Doom's interval, and never through a radiation suit.
    damage_interval: Int[np.ndarray, " sectors"] | None = None  # ticks
    leakiness: Float[np.ndarray, " sectors"] | None = None  # the probability that a hit gets through the suit


@dataclass(frozen=True)
class Layout:
    """The geometry and the textures of one level."""

    name: str  # the file and the map, for messages
    lines: Lines
    sectors: Sectors
    sky: str = ""  # the name of the sky's texture

    def sector_boxes(self) -> Float[np.ndarray, "sectors 4"]:
        """Returns each sector's minimum x and y, and then its maximum. A sector without lines has zeros."""
        line, side = np.nonzero(self.lines.sector != NO_SECTOR)
        sector = self.lines.sector[line, side]
        low = np.full((len(self.sectors.floor), 2), np.inf)
        high = -low
        np.minimum.at(low, sector, self.lines.ends[line].min(axis=1))
        np.maximum.at(high, sector, self.lines.ends[line].max(axis=1))
        return np.nan_to_num(np.hstack([low, high]), posinf=0, neginf=0)
