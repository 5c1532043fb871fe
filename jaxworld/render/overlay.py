"""What is drawn in front of the terrain. Pictures are cut into small tiles, so each costs what it covers."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.arrays import anywhere, between, take, whole
from jaxworld.core.bits import pop_bit, running_totals
from jaxworld.core.frame import FAR
from jaxworld.render.atlas import CLEAR, Atlas
from jaxworld.render.camera import Camera

T = TypeVar("T")

OPAQUE, HALF, ADDITIVE, SHADOW = range(4)  # how a picture blends with the terrain behind it
HELD, SCREEN_OWNER = -1, -2  # owners other than an entity's slot; a screen's strips count down from it by their face
NOBODY = 2**31 - 1  # as a rank, and as an owner
_LOOK_BITS = 15  # blend << 13 | shade << 8 | palette index
_BITS_OF_ONE, _DROPPED_BITS = 127 << 23, 11
_TILES, _TILE_WIDTH, _TILES_DOWN = 16, 16, 15  # drawn at a time; pixels, which fill a vector; in a frame's height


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


class Outlines(NamedTuple):
    """The rows from `top` up to `bottom`, of the columns from `left` up to `right`."""

    top: Float[Array, " items"]
    bottom: Float[Array, " items"]
    left: Float[Array, " items"]
    right: Float[Array, " items"]


class Tiles(NamedTuple):
    """A tile's pixels lie in one row of these arrays."""

    size: tuple[int, int]
    corner: Int[Array, "tiles 2"]  # the first row and column
    rank: Int[Array, "tiles pixels"]
    owner: Int[Array, "tiles #pixels"]

    def lower(self, image: Int[Array, "height width"], values: Int[Array, "tiles pixels"]) -> Array:
        """The least of the image and the values, wherever the tiles lie."""
        numbers, values = lax.ScatterDimensionNumbers((1, 2), (), (0, 1)), values.reshape(-1, *self.size)
        return lax.scatter_min(image, self.corner, values, numbers, mode="promise_in_bounds")

    def read(self, image: Int[Array, "height width"]) -> Int[Array, "tiles pixels"]:
        numbers = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
        return lax.gather(image, self.corner, numbers, self.size, mode="promise_in_bounds").reshape(self.rank.shape)


def for_each_tile(
    camera: Camera,
    atlas: Atlas,
    outlines: Outlines,
    strips_of: Callable[[Int[Array, " tiles"], Int[Array, "tiles pixels"]], Strips],
    update: Callable[[T, Tiles], T],
    value: T,
) -> T:
    """Covers the items' outlines with tiles. `strips_of` takes items and columns. A pixel may come more than once."""
    tall, wide = _tile_size(camera)
    sizes = camera.height, camera.height, camera.width, camera.width
    top, bottom, left, right = map(first_pixel, outlines, sizes)
    down, across = (
        whole(jnp.ceil(jnp.maximum(n, 0) / size)) for n, size in ((bottom - top, tall), (right - left, wide))
    )
    top, left, across, count = top, left, jnp.maximum(across, 1), down * across
    total, share_out = running_totals(count)
    pixels = np.indices((tall, wide), np.int32).reshape(2, 1, -1)

    def draw(carry: tuple[Int[Array, ""], T]) -> tuple[Array, T]:
        numbers = carry[0] + jnp.arange(_TILES, dtype=jnp.int32)
        item, place = share_out(jnp.minimum(numbers, total - 1))
        band = whole((jnp.maximum(place, 0) + 0.5) / take(across, item))
        row = jnp.clip(take(top, item) + band * tall, 0, camera.height - tall)
        column = jnp.clip(take(left, item) + (place - band * take(across, item)) * wide, 0, camera.width - wide)
        strips = strips_of(item, column[:, None] + pixels[1])
        rows = jnp.where(total > 0, row, -camera.height).astype(float)[:, None] + pixels[0].astype(float)
        tiles = Tiles((tall, wide), jnp.stack([row, column], axis=1), look_up(atlas, strips, rows), strips.owner)
        return carry[0] + _TILES, update(carry[1], tiles)

    return lax.while_loop(lambda carry: anywhere(carry[0] < total), draw, (jnp.int32(0), value))[1]


def first_pixel(edge: Float[Array, "*n"], size: int) -> Int[Array, "*n"]:
    """The first row or column at or after an edge, from 0 to `size`."""
    return whole(jnp.ceil(between(edge, 0, size)))


def _tile_size(camera: Camera) -> tuple[int, int]:
    return min(max(camera.height // _TILES_DOWN, 4), camera.height), min(_TILE_WIDTH, camera.width)


def look_up(atlas: Atlas, strips: Strips, rows: Float[Array, "*#pixels"]) -> Int[Array, "*pixels"]:
    """The texels' ranks. A row above the frame has none."""
    row = jnp.minimum(whole(between((rows - strips.origin) * strips.rate, 0, FAR)), strips.length - 1)
    inside = (rows >= between(strips.top, 0, jnp.inf)) & (rows < strips.bottom) & (strips.start >= 0)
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

    def with_tiles(self, tiles: Tiles) -> "Overlay":
        return Overlay(tiles.lower(self.rank, tiles.rank))

    def claim(self, owner: Int[Array, "height width"], tiles: Tiles) -> Int[Array, "height width"]:
        """Notes the tiles' owners where their texels are the nearest."""
        return tiles.lower(owner, jnp.where(tiles.read(self.rank) == tiles.rank, tiles.owner, NOBODY))

    def draw_layers(
        self, camera: Camera, atlas: Atlas, covers: UInt32[Array, " width"], strips_of: Callable[[Array], Strips]
    ) -> "Overlay":
        """Draws up to 32 items, given which cover each column as bits. Each column takes its own next one."""
        tall, wide = _tile_size(camera)
        lefts = np.minimum(np.arange(0, camera.width, wide), camera.width - wide)

        def draw_layer(carry: tuple[UInt32[Array, " width"], Overlay]) -> tuple[Array, Overlay]:
            waiting, overlay = carry
            item, rest = pop_bit(waiting)
            strips = strips_of(item)
            strips = strips._replace(
                top=jnp.where(waiting != 0, strips.top, camera.height), bottom=jnp.where(waiting != 0, strips.bottom, 0)
            )
            groups = Strips(*(jnp.stack([field[at : at + wide] for at in lefts]) for field in strips))
            outlines = Outlines(groups.top.min(1), groups.bottom.max(1), *jnp.array([lefts, lefts + wide], float))

            tiled = [jnp.tile(field, (1, tall)) for field in groups]

            def of_group(group: Int[Array, " tiles"], _: Array) -> Strips:
                return Strips(*[take(field, group) for field in tiled])

            return rest, for_each_tile(camera, atlas, outlines, of_group, Overlay.with_tiles, overlay)

        return lax.while_loop(lambda carry: anywhere(carry[0] != 0), draw_layer, (covers, self))[1]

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
    bits = lax.bitcast_convert_type(between(depth, 1.0, FAR - 16).astype(jnp.float32), jnp.int32)
    return (bits - _BITS_OF_ONE) >> _DROPPED_BITS << _LOOK_BITS
