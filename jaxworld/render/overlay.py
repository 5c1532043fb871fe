"""What is drawn in front of the terrain, one strip of a picture in each column at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.arrays import anywhere, pack_bits, pop_bit, take
from jaxworld.core.frame import FAR
from jaxworld.render.atlas import CLEAR, Atlas
from jaxworld.render.camera import Camera

OPAQUE, HALF, ADDITIVE, SHADOW = range(4)  # how a picture blends with the terrain behind it
SCREEN_OWNER, HELD = -1, -2  # owners other than an entity's slot
_LOOK_BITS = 15  # blend << 13 | shade << 8 | palette index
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
    """The nearest texel so far. Colour alone needs only `rank`, and `jit` then drops the other two."""

    rank: Int[Array, "height width"]  # the depth's leading bits, then the look, so that the least is the nearest
    depth: Float[Array, "height width"]
    owner: Int[Array, "height width"]

    @classmethod
    def empty(cls, camera: Camera) -> "Overlay":
        shape = (camera.height, camera.width)
        return cls(jnp.full(shape, _EMPTY, jnp.int32), jnp.full(shape, FAR, float), jnp.zeros(shape, jnp.int32))

    def draw(self, camera: Camera, atlas: Atlas, strips: Strips) -> "Overlay":
        strips = Strips(*(field[None] for field in strips))
        row = jnp.clip((camera.rows - strips.origin) * strips.rate, 0, strips.length - 1).astype(jnp.int32)
        texel = take(atlas.texels, strips.start + row).astype(jnp.int32)
        drawn = (camera.rows >= strips.top) & (camera.rows < strips.bottom) & (texel < CLEAR)
        rank = jnp.where(drawn, _rank_of(strips.depth) | strips.style << 8 | texel, _EMPTY)
        nearer = rank < self.rank
        return Overlay(
            jnp.minimum(rank, self.rank),
            jnp.where(nearer, strips.depth, self.depth),
            jnp.where(nearer, strips.owner, self.owner),
        )

    def draw_layers(
        self, camera: Camera, atlas: Atlas, covers: Bool[Array, "items width"], strips_of: Callable[[Array], Strips]
    ) -> "Overlay":
        """Draws up to 32 items. Each column takes its own next one, so the cost follows how deep they overlap."""

        def draw_layer(carry: tuple[UInt32[Array, " width"], Overlay]) -> tuple[Array, Overlay]:
            waiting, overlay = carry
            item, rest = pop_bit(waiting)
            strips = strips_of(item)
            strips = strips._replace(bottom=jnp.where(waiting != 0, strips.bottom, -1.0))
            return rest, overlay.draw(camera, atlas, lax.optimization_barrier(strips))

        return lax.while_loop(lambda carry: anywhere(carry[0] != 0), draw_layer, (pack_bits(covers), self))[1]

    def shows(self, depth: Float[Array, "height width"]) -> Bool[Array, "height width"]:
        return self.rank < _rank_of(depth)

    @property
    def blend(self) -> Int[Array, "height width"]:
        return self.rank >> 13 & 3

    @property
    def shaded(self) -> Int[Array, "height width"]:
        return self.rank & 0x1FFF


def _rank_of(depth: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Depths from 1 to FAR keep four bits of exponent and twelve of fraction."""
    bits = lax.bitcast_convert_type(jnp.clip(depth, 1.0, FAR - 16).astype(jnp.float32), jnp.int32)
    return (bits - (127 << 23)) >> 11 << _LOOK_BITS
