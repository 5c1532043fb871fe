"""One level of voxels in NumPy: the input that a generator or a file reader gives to the terrain and the renderer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxworld.errors import JaxworldValueError

AIR = 0  # the material of an empty voxel
MAX_MATERIALS = 256  # the most that a level can have, air included
MAX_LAYERS = 512
MAX_VOXELS = 2**28  # over all of a world's levels
NO_GROUND = -1  # marks a column in which nothing can stand


class Material(NamedTuple):
    """How a kind of voxel looks, and what it does."""

    top: str = ""  # the names of its faces' textures; "" is plain white
    side: str = ""
    bottom: str = ""
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)  # multiplies red, green and blue
    damage: float = 0.0  # to whoever stands on it
    is_flat: bool = False  # whether the names are those of flats, which are Doom's floor and ceiling textures

    @classmethod
    def from_texture(cls, name: str, damage: float = 0.0, is_flat: bool = False) -> "Material":
        """Returns a material with the same texture on every face."""
        return cls(name, name, name, damage=damage, is_flat=is_flat)


@dataclass(frozen=True)
class Volume:
    """The voxels of one level."""

    name: str  # for messages
    voxels: UInt8[np.ndarray, "x y z"]  # indices into `materials`
    materials: Sequence[Material]  # the first is air
    size: float  # the side of a voxel, in world units
    origin: Float[np.ndarray, "3"]  # the minimum corner of the grid, in world units
    ground: Int[np.ndarray, "x y"]  # the layer in which things stand, or NO_GROUND
    light: Float[np.ndarray, "x y"]  # 0 to 255
    sky: str = "open_sky"  # the name of the sky's texture


def check_extent(name: str, shape: Sequence[int], levels: int = 1) -> None:
    """Raises if a world cannot hold this many levels, each with `shape` voxels."""
    stored_layers = -(-shape[2] // 32) * 32  # rounded up to whole words
    if shape[2] > MAX_LAYERS or levels * shape[0] * shape[1] * stored_layers > MAX_VOXELS:
        for_each_level = f", for each of {levels:,} levels" if levels > 1 else ""
        raise JaxworldValueError(
            f"{name}: it needs {shape[0]:,} x {shape[1]:,} x {shape[2]:,} voxels{for_each_level}. "
            f"A world holds at most {MAX_VOXELS:,}, in at most {MAX_LAYERS} layers."
        )


def height_map(voxels: UInt8[np.ndarray, "x y z"]) -> Int[np.ndarray, "x y"]:
    """Returns the height map: the layer just above each column's highest solid voxel. No column may be empty."""
    return voxels.shape[2] - np.argmax(voxels[..., ::-1] != AIR, axis=2)
