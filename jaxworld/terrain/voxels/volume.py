"""One level of voxels as plain NumPy: what a generator or a file reader hands to the terrain and the renderer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxworld.errors import JaxworldValueError

AIR = 0
MATERIALS = 256  # with air
MAX_LAYERS = 512
MAX_VOXELS = 2**28  # over all of a world's levels
NO_GROUND = -1


class Material(NamedTuple):
    top: str = ""  # textures' names; "" is plain white
    side: str = ""
    bottom: str = ""
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)
    damage: float = 0.0  # to whoever stands on it
    is_flat: bool = False  # its names are those of floors and ceilings

    @classmethod
    def all_over(cls, name: str, damage: float = 0.0, is_flat: bool = False) -> "Material":
        return cls(name, name, name, damage=damage, is_flat=is_flat)


@dataclass(frozen=True)
class Volume:
    name: str  # for messages
    voxels: UInt8[np.ndarray, "x y z"]  # into `materials`
    materials: Sequence[Material]  # the first is air's
    size: float  # of a voxel, in world units
    origin: Float[np.ndarray, "3"]  # of the first voxel's least corner
    ground: Int[np.ndarray, "x y"]  # the layer in which things stand, or NO_GROUND
    light: Float[np.ndarray, "x y"]  # 0 to 255
    sky: str = "open_sky"


def check_extent(name: str, shape: Sequence[int], levels: int = 1) -> None:
    if shape[2] > MAX_LAYERS or levels * shape[0] * shape[1] * (-(-shape[2] // 32) * 32) > MAX_VOXELS:
        several = f", for each of {levels:,} levels" * (levels > 1)
        raise JaxworldValueError(
            f"{name}: it needs {shape[0]:,} x {shape[1]:,} x {shape[2]:,} voxels{several}. "
            f"A world holds at most {MAX_VOXELS:,}, in at most {MAX_LAYERS} layers."
        )


def skyline_of(voxels: UInt8[np.ndarray, "x y z"]) -> Int[np.ndarray, "x y"]:
    """The layer just over each column's highest voxel. No column may be empty."""
    return voxels.shape[2] - np.argmax(voxels[..., ::-1] != AIR, axis=2)
