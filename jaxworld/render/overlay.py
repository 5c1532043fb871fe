"""What is drawn in front of the terrain. Each pixel keeps the nearest texel of the strips that cover it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.frame import FAR
from jaxworld.ops.bits import pop_bit
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip, floor_to_int
from jaxworld.render.atlas import CLEAR, Atlas
from jaxworld.render.camera import Camera

OPAQUE, HALF, ADDITIVE, SHADOW = range(4)  # how a picture blends with the terrain behind it
HELD, SCREEN_OWNER = -1, -2  # owners other than an entity's slot; a screen's strips count down from it by their face
NOBODY = 2**31 - 1  # as a rank, and as an owner
_LOOK_BITS = 15  # blend << 13 | shade << 8 | palette index
_BITS_OF_ONE, _DROPPED_BITS = 127 << 23, 11


class Strips(NamedTuple):
    """Upright strips of pictures, each one column wide."""

    depth: Float[Array, "*n"]
    top: Float[Array, "*n"]  # the rows from `top` up to `bottom` are drawn
    bottom: Float[Array, "*n"]
    origin: Float[Array, "*n"]  # the row at which the picture begins
    rate: Float[Array, "*n"]  # texels a row
    start: Int[Array, "*n"]  # of the picture's column in the atlas; -1 for a column that it misses
    length: Int[Array, "*n"]
    style: Int[Array, "*n"]  # blend << 5 | shade
    owner: Int[Array, "*n"]  # the caller's own


def first_pixel(edge: Float[Array, "*n"], size: int) -> Int[Array, "*n"]:
    """The first row or column at or after an edge, from 0 to `size`."""
    return floor_to_int(jnp.ceil(clip(edge, 0, size)))


def look_up(atlas: Atlas, strips: Strips, rows: Float[Array, "*#pixels"]) -> Int[Array, "*pixels"]:
    """The texels' ranks. A row above the frame has none."""
    row = jnp.minimum(floor_to_int(clip((rows - strips.origin) * strips.rate, 0, FAR)), strips.length - 1)
    inside = (rows >= clip(strips.top, 0, jnp.inf)) & (rows < strips.bottom) & (strips.start >= 0)
    address = jnp.where(inside, strips.start + row, -1)
    texel = jnp.take(atlas.texels, address, mode="clip").astype(jnp.int32)
    look = rank_of(strips.depth) | strips.style << 8
    return jnp.where((address >= 0) & (texel < CLEAR), look | texel, NOBODY)


class Overlay(NamedTuple):
    """The nearest texel so far."""

    rank: Int[Array, "height width"]  # the depth's leading bits, then the look, so that the least is the nearest

    @classmethod
    def empty(cls, camera: Camera) -> "Overlay":
        return cls(camera.blank(jnp.int32(NOBODY)))

    def draw_layers(
        self, camera: Camera, atlas: Atlas, covers: UInt32[Array, " width"], strips_of: Callable[[Array], Strips]
    ) -> "Overlay":
        """Draws up to 32 items, given which cover each column as bits. Each column takes its own next one."""

        def draw_layer(carry: tuple[UInt32[Array, " width"], Overlay]) -> tuple[Array, Overlay]:
            waiting, overlay = carry
            item, rest = pop_bit(waiting)
            strips = Strips(*(field[None] for field in strips_of(item)))
            rank = jnp.where((waiting != 0)[None], look_up(atlas, strips, camera.rows), NOBODY)
            return rest, Overlay(jnp.minimum(overlay.rank, rank))

        return lax.while_loop(lambda carry: any_in_batch(carry[0] != 0), draw_layer, (covers, self))[1]

    def shows(self, behind: Int[Array, "height width"]) -> Bool[Array, "height width"]:
        """Whether it is nearer than what has these ranks."""
        return self.rank < behind >> _LOOK_BITS << _LOOK_BITS

    @property
    def depth(self) -> Float[Array, "height width"]:
        """To one part in 4,096."""
        return lax.bitcast_convert_type((self.rank >> _LOOK_BITS << _DROPPED_BITS) + _BITS_OF_ONE, jnp.float32)

    @property
    def blend(self) -> Int[Array, "height width"]:
        return self.rank >> 13 & 3

    @property
    def shaded(self) -> Int[Array, "height width"]:
        """`shade << 8 | palette index`."""
        return self.rank & 0x1FFF


def rank_of(depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Depths from 1 to FAR keep four bits of exponent and twelve of fraction."""
    bits = lax.bitcast_convert_type(clip(depth, 1.0, FAR - 16).astype(jnp.float32), jnp.int32)
    return (bits - _BITS_OF_ONE) >> _DROPPED_BITS << _LOOK_BITS
