"""What is drawn in front of the terrain, one strip of a picture in each column at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.arrays import anywhere, between, computed, greatest_in_batch, pop_bit, take, whole
from jaxworld.core.frame import FAR
from jaxworld.render.atlas import CLEAR, Atlas
from jaxworld.render.camera import Camera

OPAQUE, HALF, ADDITIVE, SHADOW = range(4)  # how a picture blends with the terrain behind it
HELD, SCREEN_OWNER = -1, -2  # owners other than an entity's slot; a screen's strips count down from it by their face
_LOOK_BITS = 15  # blend << 13 | shade << 8 | palette index
_BITS_OF_ONE, _DROPPED_BITS = 127 << 23, 11
_BANDS = 8
_EMPTY = 2**31 - 1


class Strips(NamedTuple):
    """One upright strip for each column of the frame."""

    depth: Float[Array, " width"]
    top: Float[Array, " width"]  # the rows from `top` up to `bottom` are drawn
    bottom: Float[Array, " width"]
    origin: Float[Array, " width"]  # the row at which the picture begins
    rate: Float[Array, " width"]  # texels a row
    start: Int[Array, " width"]  # of the picture's column in the atlas
    length: Int[Array, " width"]
    style: Int[Array, " width"]  # blend << 5 | shade
    owner: Int[Array, " width"]  # the caller's own


class Overlay(NamedTuple):
    """The nearest texel so far."""

    rank: Int[Array, "height width"]  # the depth's leading bits, then the look, so that the least is the nearest
    owner: Int[Array, "height width"]

    @classmethod
    def empty(cls, camera: Camera) -> "Overlay":
        shape = (camera.height, camera.width)
        return cls(jnp.full(shape, _EMPTY, jnp.int32), jnp.zeros(shape, jnp.int16))

    def draw_layers(
        self, camera: Camera, atlas: Atlas, covers: UInt32[Array, " width"], strips_of: Callable[[Array], Strips]
    ) -> "Overlay":
        """Draws up to 32 items, given which cover each column as bits.

        Each column takes its own next item, so the cost follows how deep they overlap, not how many there are.
        """

        def draw_layer(carry: tuple[UInt32[Array, " width"], Overlay]) -> tuple[Array, Overlay]:
            waiting, overlay = carry
            item, rest = pop_bit(waiting)
            strips = strips_of(computed(item))
            top = jnp.where(waiting != 0, between(strips.top, 0, camera.height), camera.height)
            bottom = jnp.where(waiting != 0, between(strips.bottom, 0, camera.height), 0)
            return rest, overlay._draw(camera, atlas, computed(strips._replace(top=top, bottom=bottom)))

        return lax.while_loop(lambda carry: anywhere(carry[0] != 0), draw_layer, (covers, self))[1]

    def _draw(self, camera: Camera, atlas: Atlas, strips: Strips) -> "Overlay":
        """Goes over only the bands of rows that the strips reach."""
        band = -(-camera.height // _BANDS)
        first = -greatest_in_batch(jnp.max(-whole(jnp.ceil(strips.top))))
        last = greatest_in_batch(jnp.max(whole(jnp.ceil(strips.bottom))))
        strips = Strips(*(field[None] for field in strips._replace(owner=jnp.maximum(strips.owner, SCREEN_OWNER))))
        look = computed(_rank_of(strips.depth) | strips.style << 8)

        def draw_band(carry: tuple[Int[Array, ""], Overlay]) -> tuple[Array, Overlay]:
            start, overlay = jnp.minimum(carry[0], camera.height - band), carry[1]
            rows = start + camera.rows[:band]
            row = jnp.minimum(whole(between((rows - strips.origin) * strips.rate, 0, FAR)), strips.length - 1)
            texel = computed(take(atlas.texels, computed(strips.start + jnp.maximum(row, 0)))).astype(jnp.int32)
            rank = jnp.where((rows >= strips.top) & (rows < strips.bottom) & (texel < CLEAR), look | texel, _EMPTY)
            old = computed(
                Overlay(
                    *(lax.dynamic_slice_in_dim(field, start, band, allow_negative_indices=False) for field in overlay)
                )
            )
            new = computed(
                [
                    jnp.where(rank < old.rank, *pair)
                    for pair in zip((rank, strips.owner.astype(jnp.int16)), old, strict=True)
                ]
            )
            fields = (
                lax.dynamic_update_slice_in_dim(*pair, start, 0, allow_negative_indices=False)
                for pair in zip(overlay, new, strict=True)
            )
            return start + band, Overlay(*fields)

        return lax.while_loop(lambda carry: carry[0] < last, draw_band, (first, self))[1]

    def shows(self, depth: Float[Array, "height width"]) -> Bool[Array, "height width"]:
        return self.rank < _rank_of(depth)

    @property
    def depth(self) -> Float[Array, "height width"]:
        """To one part in 4,096."""
        return lax.bitcast_convert_type((self.rank >> _LOOK_BITS << _DROPPED_BITS) + _BITS_OF_ONE, jnp.float32)

    @property
    def blend(self) -> Int[Array, "height width"]:
        return self.rank >> 13 & 3

    @property
    def shaded(self) -> Int[Array, "height width"]:
        return self.rank & 0x1FFF


def _rank_of(depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Depths from 1 to FAR keep four bits of exponent and twelve of fraction."""
    bits = lax.bitcast_convert_type(between(depth, 1.0, FAR - 16).astype(jnp.float32), jnp.int32)
    return (bits - _BITS_OF_ONE) >> _DROPPED_BITS << _LOOK_BITS
