"""The depth buffer, in which each pixel keeps the nearest texel of the sprites and mid textures that cover it.

A pixel holds one int32, a fragment: `depth code << 15 | blend mode << 13 | shade << 8 | palette index`. The depth comes
first, so the depth test is an integer minimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.frame import FAR
from jaxworld.ops.bits import pop_bit
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip, floor_to_int
from jaxworld.render.atlas import TRANSPARENT, Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.pictures import SHADES

# Blend modes: how a sprite combines with the terrain behind it.
OPAQUE, TRANSLUCENT, ADDITIVE, SHADOW = range(4)
BLEND_SHIFT = 5  # of the blend mode in `Strips.style`

# A strip's owner is an entity's slot, or one of these.
WEAPON_OWNER = -1
MID_TEXTURE_OWNER = -2  # minus the number of the face
EMPTY = 2**31 - 1  # the fragment and the owner of a pixel that nothing covers

_DEPTH_SHIFT = 15  # of the depth code in a fragment
_FLOAT_ONE_BITS = 127 << 23  # the bit pattern of the float32 1.0
_DROPPED_MANTISSA_BITS = 11


class Strips(NamedTuple):
    """Vertical strips of pictures, each of which covers some rows of one screen column."""

    depth: Float[Array, "*n"]  # world units
    top: Float[Array, "*n"]  # the fractional rows from `top` up to `bottom` are drawn
    bottom: Float[Array, "*n"]
    origin: Float[Array, "*n"]  # the fractional row of the picture's top edge, which `top` may clip
    texels_per_row: Float[Array, "*n"]
    start: Int[Array, "*n"]  # the atlas address of the picture's column; -1 if the picture misses the screen column
    length: Int[Array, "*n"]  # texels
    style: Int[Array, "*n"]  # blend mode << BLEND_SHIFT | shade
    owner: Int[Array, "*n"]

    def masked(self, visible: Bool[Array, "*n"]) -> "Strips":
        """Returns the strips with those that are not `visible` left empty."""
        return self._replace(start=jnp.where(visible, self.start, -1))


class DepthBuffer(NamedTuple):
    """The nearest fragment drawn so far at each pixel."""

    fragments: Int[Array, "height width"]

    @classmethod
    def empty(cls, camera: Camera) -> "DepthBuffer":
        """Returns a buffer in which nothing is drawn."""
        return cls(camera.full_image(jnp.int32(EMPTY)))

    def draw_items(
        self, camera: Camera, atlas: Atlas, coverage: UInt32[Array, " width"], get_strips: Callable[[Array], Strips]
    ) -> "DepthBuffer":
        """Draws up to 32 items. In each iteration, every column draws the next item that covers it.

        Args:
            coverage: For each column, one bit for each item that covers it.
            get_strips: Maps an item number for each column to the strip that this item has in that column.
        """

        def draw_next(carry: tuple[UInt32[Array, " width"], DepthBuffer]) -> tuple[Array, DepthBuffer]:
            pending, buffer = carry
            item, remaining = pop_bit(pending)
            strips = Strips(*(field[None] for field in get_strips(item)))
            fragments = jnp.where((pending != 0)[None], rasterise(atlas, strips, camera.rows), EMPTY)
            return remaining, DepthBuffer(jnp.minimum(buffer.fragments, fragments))

        _, buffer = lax.while_loop(lambda carry: any_in_batch(carry[0] != 0), draw_next, (coverage, self))
        return buffer

    def is_nearer_than(self, fragments: Int[Array, "height width"]) -> Bool[Array, "height width"]:
        """Returns where the buffer is strictly nearer than other fragments, comparing only the depths."""
        return self.fragments < fragments >> _DEPTH_SHIFT << _DEPTH_SHIFT

    @property
    def depth(self) -> Float[Array, "height width"]:
        """The depth in world units, exact to one part in 4,096."""
        bits = (self.fragments >> _DEPTH_SHIFT << _DROPPED_MANTISSA_BITS) + _FLOAT_ONE_BITS
        return lax.bitcast_convert_type(bits, jnp.float32)

    @property
    def blend_mode(self) -> Int[Array, "height width"]:
        """OPAQUE, TRANSLUCENT, ADDITIVE or SHADOW."""
        return self.fragments >> 13 & 3

    @property
    def light(self) -> Int[Array, "height width"]:
        """The brightness of the shade, from 0 to 255."""
        return 255 - (self.shaded_index >> 8) * (256 // SHADES)

    @property
    def shaded_index(self) -> Int[Array, "height width"]:
        """`shade << 8 | palette index`, as `Atlas.colour` takes it."""
        return self.fragments & 0x1FFF


def encode_depth(depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the depth part of a fragment. Depths from 1 to FAR keep four bits of exponent and twelve of mantissa."""
    bits = lax.bitcast_convert_type(clip(depth, 1.0, FAR - 16).astype(jnp.float32), jnp.int32)
    return (bits - _FLOAT_ONE_BITS) >> _DROPPED_MANTISSA_BITS << _DEPTH_SHIFT


def first_pixel(edge: Float[Array, "*n"], size: int) -> Int[Array, "*n"]:
    """Returns the first row or column at or after a fractional edge, clipped to lie from 0 to `size`."""
    return floor_to_int(jnp.ceil(clip(edge, 0, size)))


def rasterise(atlas: Atlas, strips: Strips, rows: Float[Array, "*#pixels"]) -> Int[Array, "*pixels"]:
    """Returns the strips' fragments in some rows: EMPTY at a transparent texel, off a strip or above the frame."""
    v = clip((rows - strips.origin) * strips.texels_per_row, 0, FAR)
    texel_row = jnp.minimum(floor_to_int(v), strips.length - 1)
    covered = (rows >= clip(strips.top, 0, jnp.inf)) & (rows < strips.bottom) & (strips.start >= 0)
    address = jnp.where(covered, strips.start + texel_row, -1)
    texel = jnp.take(atlas.texels, address, mode="clip").astype(jnp.int32)
    depth_and_style = encode_depth(strips.depth) | strips.style << 8
    return jnp.where((address >= 0) & (texel < TRANSPARENT), depth_and_style | texel, EMPTY)
