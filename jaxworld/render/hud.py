"""The weapon that a player holds.

MERGED: The bar under the view: ammo, health, weapons, a face, armour and keys."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt8, UInt32

from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.state import State
from jaxworld.ops.indexing import take
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import shade_of, unpack_colours
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import HELD, Strips
from jaxworld.render.pictures import Picture
from jaxworld.render.sprites import GLOWING, VIEWS, Placed, Sprites

SCREEN = (200, 320)  # a held picture's origin is measured on a screen of this size
REST = (0.0, 31.7)  # where on it the origin lies
_FLASH_LIGHT = 16.0


class Hands(struct.PyTreeNode):
    sprites: Sprites  # for the rows of the weapons' clips

    def glare(self, state: State, player: Int[Array, ""] | int) -> Float[Array, ""]:
        """What a muzzle flash adds to every light."""
        return _FLASH_LIGHT * (state.entities.attributes["flash_row"][player] >= 0)

    def place(self, state: State, player: Int[Array, ""] | int, light: Array, camera: Camera) -> Placed:
        """The weapon, and its flash before it."""
        attributes, sprites = state.entities.attributes, self.sprites
        rows = jnp.stack([attributes["weapon_row"][player], attributes["flash_row"][player]]).astype(jnp.int32)
        pose = take(sprites.pose, jnp.maximum(rows, 0))
        view, depth = pose * VIEWS, jnp.array([1.01, 1.0])
        down, across = SCREEN[0] / camera.height, SCREEN[1] / camera.width
        top = (REST[1] + attributes["weapon_y"][player] - take(sprites.above, view)) / down - 0.5
        top -= camera.lift * camera.height
        rate, height = down * take(sprites.scale_v, view), take(sprites.height, view)
        light = jnp.where(take(sprites.bright, pose), GLOWING, light)
        shade, owner = shade_of(light, depth), jnp.full(2, HELD)
        return Placed(
            left=(REST[0] + attributes["weapon_x"][player] - take(sprites.left, view)) / across - 0.5,
            rate=across * take(sprites.scale_u, view),
            width=jnp.where(rows >= 0, take(sprites.width, view), 0),
            light=light,
            strips=Strips(depth, top, top + height / rate, top, rate, take(sprites.start, view), height, shade, owner),
        )


ROWS = 32  # of the screen
_OPAQUE = np.uint32(1 << 24)
_LARGEST = 999


class Gauge(NamedTuple):
    """One place on the bar, which shows one of several pictures or none."""

    x: int
    y: int
    pictures: tuple[str, ...]
    # "digit" has one picture for each, and shows one of a value's. "flag" has one for each value, and shows the
    # last that is above 0. "face" has one for each fifth of the health from the top, then one for death. "still".
    reads: str
    values: tuple[str, ...] = ()  # attributes, or "health", or "ammo" for that of the weapon in hand
    place: int = 1  # a digit's
    least: int = -1  # the number that it shows in place of any lower


class StatusBar(struct.PyTreeNode):
    sheets: UInt32[Array, "pictures 32 32"]  # packed colours; picture 0 is clear
    background: UInt32[Array, "32 320"]
    cover: Int[Array, "3 32 320"]  # the gauge over each pixel, and the row and column within its pictures
    gauges: tuple[tuple[Gauge, int], ...] = struct.field(pytree_node=False)  # each with its first picture
    ammo: tuple[str | None, ...] = struct.field(pytree_node=False)  # of each weapon

    share = ROWS / SCREEN[0]

    def over(self, frame: Frame, state: State, player: Int[Array, ""] | int) -> Frame:
        height, width = frame.depth.shape
        rows = ((np.arange(height) + 0.5) * SCREEN[0] / height).astype(int) - (SCREEN[0] - ROWS)
        at = np.ix_(rows[rows >= 0], ((np.arange(width) + 0.5) * SCREEN[1] / width).astype(int))
        shown = jnp.stack([jnp.int32(0), *(self._picture(*gauge, state, player) for gauge in self.gauges)])
        gauge, row, column = (take(table, at) for table in self.cover)
        front = take(self.sheets, (take(shown, gauge), row, column))
        rgb = unpack_colours(jnp.where(front >= _OPAQUE, front, take(self.background, at)))
        top = height - len(at[0])
        return Frame(
            frame.rgb.at[top:].set(rgb if frame.rgb.dtype == jnp.uint8 else rgb / 255),
            frame.depth.at[top:].set(0),
            frame.semantic.at[top:].set(int(Semantic.STATUS_BAR)),
            frame.instance.at[top:].set(0),
        )

    def _picture(self, gauge: Gauge, first: int, state: State, player: Int[Array, ""] | int) -> Int[Array, ""]:
        entities = state.entities

        def read(name: str | None) -> Array:
            if name == "health":
                return jnp.maximum(jnp.ceil(entities.health[player]), 0)
            if name == "ammo":
                stocks = jnp.stack([*(read(ammo) if ammo else -1.0 for ammo in self.ammo), -1.0])
                return stocks[read("weapon").astype(jnp.int32)]
            return entities.attributes[name][player] if name in entities.attributes else jnp.zeros(())

        values = [read(name).astype(jnp.int32) for name in gauge.values]
        if gauge.reads == "digit":
            number = jnp.clip(values[0], gauge.least, _LARGEST)
            return jnp.where(number >= gauge.place * (gauge.place > 1), first + number // gauge.place % 10, 0)
        if gauge.reads == "flag":
            return jnp.max(jnp.stack([(value > 0) * (first + number) for number, value in enumerate(values)]))
        return first + jnp.where(values[0] > 0, (100 - jnp.minimum(values[0], 100)) * 5 // 101, 5)


def build_status_bar(
    gauges: Sequence[Gauge],
    find: Callable[[str], Picture],
    colours: UInt8[np.ndarray, "256 3"],
    ammo: Sequence[str | None],
) -> StatusBar:
    """Still gauges are painted into the background, in order."""
    packed = (colours.astype(np.uint32) << np.array([0, 8, 16], np.uint32)).sum(axis=1, dtype=np.uint32) | _OPAQUE

    def pasted(name: str, x: int, y: int, shape: tuple[int, int]) -> UInt32[np.ndarray, "rows columns"]:
        picture, canvas = find(name), np.zeros(shape, np.uint32)
        rows, columns = np.nonzero(picture.opaque)
        down, across = rows + y - int(picture.origin[1]), columns + x - int(picture.origin[0])
        fits = (down >= 0) & (down < shape[0]) & (across >= 0) & (across < shape[1])
        canvas[down[fits], across[fits]] = packed[picture.indices[rows, columns]][fits]
        return canvas

    background, cover = np.zeros((ROWS, SCREEN[1]), np.uint32), np.zeros((3, ROWS, SCREEN[1]), int)
    sheets, firsts, moving = [np.zeros((ROWS, ROWS), np.uint32)], {}, []
    for gauge in gauges:
        if gauge.reads == "still":
            front = pasted(gauge.pictures[0], gauge.x, gauge.y, (ROWS, SCREEN[1]))
            background = np.where(front > 0, front, background)
            continue
        if gauge.pictures not in firsts:
            firsts[gauge.pictures] = len(sheets)
            sheets += [pasted(name, 0, 0, (ROWS, ROWS)) for name in gauge.pictures]
        first = firsts[gauge.pictures]
        moving.append((gauge, first))
        rows, columns = np.nonzero(np.any(sheets[first : first + len(gauge.pictures)], axis=0))
        fits = (rows + gauge.y < ROWS) & (columns + gauge.x < SCREEN[1])
        rows, columns = rows[fits], columns[fits]
        cover[:, rows + gauge.y, columns + gauge.x] = np.full(len(rows), len(moving)), rows, columns
    return from_numpy(StatusBar)(np.array(sheets), background, cover, tuple(moving), tuple(ammo))
