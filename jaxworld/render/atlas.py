"""The texture atlas, which holds all of a world's pictures in one array, and the lighting that shades its texels."""

from collections.abc import Sequence
from typing import Any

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

TRANSPARENT = 256  # the bit that is set in a transparent texel, above its palette index
MAX_TEXELS = 2**28
MAX_LIGHT = 255  # of a sector
FULLBRIGHT = 1000.0  # a light level so high that no distance dims it

# Doom's light diminishing: light level L at depth z has the shade 61 - L / 4 - min(24, 1280 / z).
_UNLIT_SHADE = 61.0
_LIGHT_PER_SHADE = 4.0
_MAX_NEAR_BOOST = 24.0
_NEAR_BOOST_SCALE = 1280.0


class Atlas(struct.PyTreeNode):
    """The texels of every picture, and the table that turns a shaded texel into a colour."""

    texels: UInt16[Array, " texels"]  # palette indices, picture by picture and column by column
    colours: UInt32[Array, " shades*256"]  # packed as R | G << 8 | B << 16

    def colour(self, shaded_index: Int[Array, "*n"]) -> UInt32[Array, "*n"]:
        """Returns the packed colour of `shade << 8 | palette index`."""
        return take(self.colours, shaded_index)


class AtlasBuilder:
    """Collects the pictures of an atlas. A picture object that is added twice is stored once."""

    def __init__(self, world_name: str, palette: Palette) -> None:
        self.pictures: list[Picture] = []
        self._world_name = world_name
        self._palette = palette
        self._starts: dict[tuple[int, ...], int] = {}
        self._size = 0

    def add(self, picture: Picture) -> int:
        """Adds a picture and returns the address of its first texel."""
        return self.add_sequence([picture])

    def add_sequence(self, pictures: Sequence[Picture]) -> int:
        """Adds pictures back to back, such as the frames of an animation, and returns the address of the first."""
        key = tuple(map(id, pictures))
        if key not in self._starts:
            self._starts[key] = self._size
            self.pictures += pictures
            self._size += sum(picture.indices.size for picture in pictures)
            if self._size > MAX_TEXELS:
                raise JaxworldValueError(
                    f"{self._world_name}: its pictures have more than {MAX_TEXELS:,} pixels in all"
                )
        return self._starts[key]

    def build(self) -> Atlas:
        """Returns the atlas of the pictures added so far."""
        texels = [(picture.indices + np.uint16(TRANSPARENT) * ~picture.opaque).T.ravel() for picture in self.pictures]
        return from_numpy(Atlas)(np.concatenate(texels), pack_colours(self._palette.colours).ravel())


def pack_colours(rgb: UInt8[np.ndarray | Array, "*n 3"]) -> UInt32[Any, "*n"]:
    """Packs each colour into one word, as R | G << 8 | B << 16."""
    shifted = rgb.astype(np.uint32) << np.array([0, 8, 16], np.uint32)
    return shifted.sum(axis=-1, dtype=np.uint32)


def unpack_colours(packed: UInt32[Array, "*n"]) -> UInt8[Array, "*n 3"]:
    """Splits packed colours into red, green and blue."""
    return lax.bitcast_convert_type(packed, jnp.uint8)[..., :3]


def wrap_texel(coordinate: Float[Array, "*n"], size: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the row or column, at a texture coordinate, of a texture that repeats every `size` texels."""
    # The remainder is taken in floats, because integer division does not vectorise.
    remainder = coordinate - jnp.floor(coordinate / size) * size
    return jnp.minimum(floor_to_int(remainder), size - 1)


def shade_at_depth(light: Array, depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the palette's shade for a light level at a depth. Shade 0 is the brightest."""
    return shade_at_inverse_depth(light, 1 / depth)


def shade_at_inverse_depth(light: Array, inverse_depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the palette's shade for a light level, given one over the depth."""
    return floor_to_int(clip(_continuous_shade(light, inverse_depth), 0, SHADES - 1))


def smooth_brightness(light: Array, inverse_depth: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns the factor by which lighting multiplies a colour: a continuous version of the palette's shades."""
    return 1 - clip(_continuous_shade(light, inverse_depth) - 0.5, 0, SHADES - 1) / SHADES


def _continuous_shade(light: Array, inverse_depth: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return _UNLIT_SHADE - light / _LIGHT_PER_SHADE - clip(_NEAR_BOOST_SCALE * inverse_depth, 0, _MAX_NEAR_BOOST)
