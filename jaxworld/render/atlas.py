"""All of a world's pictures in one array, and the light that colours them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, UInt8, UInt16, UInt32

from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int
from jaxworld.ops.trees import from_numpy
from jaxworld.render.pictures import SHADES, Palette, Picture

CLEAR = 256  # set in a texel that can be seen through
MAX_TEXELS = 2**28
FULL_LIGHT = 255

# Light L at depth z is darkened by 61 - L / 4 - min(24, 1280 / z) shades.
_DARKEST, _LIGHT_A_SHADE, _NEAR_GLOW, _GLOW_REACH = 61.0, 4.0, 24.0, 1280.0


class Atlas(struct.PyTreeNode):
    texels: UInt16[Array, " texels"]  # palette indices, picture by picture and column by column
    colours: UInt32[Array, " shades*256"]  # R | G << 8 | B << 16

    def colour(self, shaded: Int[Array, "*n"]) -> UInt32[Array, "*n"]:
        """Takes `shade << 8 | index`."""
        return take(self.colours, shaded)


def shade_of(light: Array, depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    return shade_by_nearness(light, 1 / depth)


def shade_by_nearness(light: Array, nearness: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """`nearness` is one over the depth."""
    return floor_to_int(clip(_darkness(light, nearness), 0, SHADES - 1))


def brightness_of(light: Array, nearness: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """What the shades multiply a colour by, without their steps."""
    return 1 - clip(_darkness(light, nearness) - 0.5, 0, SHADES - 1) / SHADES


def _darkness(light: Array, nearness: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return _DARKEST - light / _LIGHT_A_SHADE - clip(_GLOW_REACH * nearness, 0, _NEAR_GLOW)


def wrap(coordinate: Float[Array, "*n"], size: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """The texel of a picture that repeats. It stays in floats because integer division does not vectorise."""
    inside = coordinate - jnp.floor(coordinate / size) * size
    return jnp.minimum(floor_to_int(inside), size - 1)


def unpack_colours(packed: UInt32[Array, "*n"]) -> UInt8[Array, "*n 3"]:
    return lax.bitcast_convert_type(packed, jnp.uint8)[..., :3]


class AtlasBuilder:
    """Collects pictures, each once."""

    def __init__(self, name: str, palette: Palette) -> None:
        self._name, self._palette = name, palette
        self._starts: dict[tuple[int, ...], int] = {}
        self.pictures: list[Picture] = []
        self._size = 0

    def add(self, picture: Picture) -> int:
        """Where the picture's texels start."""
        return self.add_reel([picture])

    def add_reel(self, pictures: Sequence[Picture]) -> int:
        """Where the first starts, with the others straight after it."""
        if (key := tuple(map(id, pictures))) not in self._starts:
            self._starts[key] = self._size
            self.pictures += pictures
            self._size += sum(picture.indices.size for picture in pictures)
            if self._size > MAX_TEXELS:
                raise JaxworldValueError(f"{self._name}: its pictures have more than {MAX_TEXELS:,} pixels in all")
        return self._starts[key]

    def build(self) -> Atlas:
        texels = [(picture.indices + np.uint16(CLEAR) * ~picture.opaque).T.ravel() for picture in self.pictures]
        colours = self._palette.colours.astype(np.uint32) << np.array([0, 8, 16], np.uint32)
        return from_numpy(Atlas)(np.concatenate(texels), colours.sum(axis=-1, dtype=np.uint32).ravel())
