"""Hashes each level's geometry and the names of its textures, by which a learned renderer recognises a place."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt32

from jaxworld.terrain.voxels.volume import Volume
from jaxworld.worlds.level import GridStack, Level


def hash_places(levels: Sequence[Level]) -> UInt32[np.ndarray, " levels"]:
    """Returns a hash of each level. Its things, its specials and its heights, which doors change, do not count."""
    if levels[0].stack is not None:
        return _hash_grids(levels[0].stack)
    return np.array([_hash_level(level) for level in levels], np.uint32)


def _hash_level(level: Level) -> int:
    layout = level.layout
    if isinstance(layout, Volume):
        return _checksum(np.ascontiguousarray(layout.voxels), layout.size, list(layout.materials), layout.sky)
    ends = np.ascontiguousarray(layout.lines.ends, np.float32)
    return _checksum(ends, layout.lines.texture.tolist(), layout.sectors.texture.tolist(), layout.sky)


def _hash_grids(stack: GridStack) -> UInt32[np.ndarray, " levels"]:
    textures = [(style.solid, style.wall, style.floor_texture, style.ceiling_texture) for style in stack.styles]
    styles = _checksum(stack.cell_size, textures)
    return np.array([zlib.crc32(squares.astype(np.int32).tobytes(), styles) for squares in stack.squares], np.uint32)


def _checksum(*parts: Any) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode(), checksum)
    return checksum
