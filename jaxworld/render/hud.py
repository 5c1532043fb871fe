"""The HUD: the weapon that the player holds, and the status bar with ammo, health, weapons, a face, armour and keys."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.core.attributes import FLASH_ROW, WEAPON_ROW, WEAPON_X, WEAPON_Y
from jaxworld.core.frame import Frame, Semantic, resample_indices
from jaxworld.core.state import State
from jaxworld.ops.indexing import take
from jaxworld.ops.trees import DERIVED, OPTIONAL, from_numpy
from jaxworld.render.atlas import FULLBRIGHT, pack_colours, shade_at_depth, unpack_colours
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import WEAPON_OWNER, Strips
from jaxworld.render.pictures import Picture
from jaxworld.render.sprites import VIEWS, Billboards, Sprites

# The HUD is laid out on Doom's 320x200 screen, and scaled from there to the frame.
HUD_HEIGHT = 200
HUD_WIDTH = 320
WEAPON_ORIGIN = (0.0, 31.7)  # the x and y on that screen of the origin of a weapon's sprite at rest
_BAR_HEIGHT = 32  # rows of that screen
_MIN_UNSCALED_HEIGHT = 180
_SMALLEST_WIDE_SCREEN = (144, 256)

_MUZZLE_FLASH_LIGHT = 16.0
_ALPHA_BIT = np.uint32(1 << 24)  # set in the packed colour of an opaque pixel
_MAX_NUMBER = 999


def _side_margin(widening: float) -> float:
    """Returns the HUD pixels on each side of Doom's screen, which lies in the middle of a wider one."""
    return HUD_WIDTH * (widening - 1) / 2


class WeaponSprites(struct.PyTreeNode):
    """The sprites of the held weapon and its muzzle flash."""

    sprites: Sprites  # indexed by the rows of the weapons' animation clips

    def flash_light(self, state: State, player: Int[Array, ""] | int) -> Float[Array, ""]:
        """Returns what the muzzle flash adds to every light level, or 0 if there is no flash."""
        return _MUZZLE_FLASH_LIGHT * (FLASH_ROW.read(state.entities)[player] >= 0)

    def choose_frames(self, state: State, player: Int[Array, ""] | int) -> tuple[Int[Array, "2"], Bool[Array, "2"]]:
        """Returns the sprite frames of the weapon and of its flash, and whether each is shown."""
        clip_rows = jnp.stack([row.read(state.entities)[player] for row in (WEAPON_ROW, FLASH_ROW)]).astype(jnp.int32)
        return take(self.sprites.pose, jnp.maximum(clip_rows, 0)), clip_rows >= 0

    def project(self, state: State, player: Int[Array, ""] | int, light: Array, camera: Camera) -> Billboards:
        """Returns two billboards: the weapon, and the muzzle flash in front of it."""
        sprites = self.sprites
        frame, is_shown = self.choose_frames(state, player)
        view = frame * VIEWS
        depth = jnp.array([1.01, 1.0])

        hud_pixels_per_row = HUD_HEIGHT / camera.height
        hud_top = WEAPON_ORIGIN[1] + WEAPON_Y.read(state.entities)[player] - take(sprites.above, view)
        top = hud_top / hud_pixels_per_row - 0.5
        top -= camera.view_shift * camera.height
        texels_per_row = hud_pixels_per_row * take(sprites.scale_v, view)
        height = take(sprites.height, view)

        light = jnp.where(take(sprites.bright, frame), FULLBRIGHT, light)
        shade = shade_at_depth(light, depth)
        owner = jnp.full(2, WEAPON_OWNER)

        hud_pixels_per_column = HUD_WIDTH * camera.widening / camera.width
        rest_x = WEAPON_ORIGIN[0] + _side_margin(camera.widening)
        hud_left = rest_x + WEAPON_X.read(state.entities)[player] - take(sprites.left, view)
        return Billboards(
            left=hud_left / hud_pixels_per_column - 0.5,
            texels_per_column=hud_pixels_per_column * take(sprites.scale_u, view),
            width=jnp.where(is_shown, take(sprites.width, view), 0),
            light=light,
            strips=Strips(
                depth=depth,
                top=top,
                bottom=top + height / texels_per_row,
                origin=top,
                texels_per_row=texels_per_row,
                start=take(sprites.start, view),
                length=height,
                style=shade,
                owner=owner,
            ),
        )


class Widget(NamedTuple):
    """One widget of the status bar, which shows one of its pictures or none.

    `reads` is the widget's type:

    - "digit" shows one decimal digit of a value, and has a picture for each of 0 to 9.
    - "flag" has a picture for each value, and shows that of the last value above 0.
    - "face" has a picture for each fifth of the health, from the highest, and then one for death.
    - "still" always shows its one picture.
    """

    x: int  # HUD pixels from the bar's top left corner
    y: int
    pictures: tuple[str, ...]  # their names in the WAD
    reads: str
    values: tuple[str, ...] = ()  # names of attributes, or "health", or "ammo" for that of the held weapon
    place: int = 1  # a digit's place value: 1, 10 or 100
    least: int = -1  # a lower number is shown as this one; a negative number shows nothing


class StatusBar(struct.PyTreeNode):
    """The status bar, which replaces the bottom rows of a frame."""

    sheets: UInt32[Array, "pictures 32 32"]  # the widgets' pictures in packed colours; picture 0 is transparent
    background: UInt32[Array, "32 320"]  # packed colours, including the "still" widgets
    # For each pixel: the widget over it, numbered from 1 or 0 for none, and the row and column within its pictures.
    cover: Int[Array, "3 32 320"]
    # The widgets that change, each with the index of its first picture in `sheets`.
    gauges: tuple[tuple[Widget, int], ...] = struct.field(pytree_node=False)
    ammo: tuple[str | None, ...] = struct.field(pytree_node=False)  # the attribute that holds each weapon's ammo
    border: UInt32[Array, "rows columns"] | None = None  # packed colours that are tiled beside it on a wide screen
    # The height and width of ViZDoom's screen. A smaller frame shows samples of the bar as it is drawn there.
    screen: tuple[int, int] | None = struct.field(pytree_node=False, default=None, metadata=OPTIONAL | DERIVED)

    @staticmethod
    def top_row(height: int, width: int) -> int:
        """Returns the first row of a frame that the bar covers. As in ViZDoom, it is not scaled at its own width."""
        if width == HUD_WIDTH and height >= _MIN_UNSCALED_HEIGHT:
            return height - _BAR_HEIGHT
        return height * (HUD_HEIGHT - _BAR_HEIGHT) // HUD_HEIGHT

    def view_shift(self, height: int, width: int) -> float:
        """Returns how far the view moves up to be centred above the bar, as a fraction of the height."""
        height, width = self._drawn_size(height, width)
        return 0.5 - self.top_row(height, width) // 2 / height

    def draw(self, frame: Frame, state: State, player: Int[Array, ""] | int, widening: float) -> Frame:
        """Draws the bar into every channel of a frame. Each pixel of the screen shows what lies at its top left."""
        height, width = self._drawn_size(*frame.depth.shape)
        screen_rows, screen_columns = map(np.ravel, resample_indices(frame.depth.shape, (height, width)))
        screen_top = self.top_row(height, width)
        top = int(np.searchsorted(screen_rows, screen_top))
        screen_rows = screen_rows[top:]
        bar_rows = screen_rows - screen_top
        if height - screen_top != _BAR_HEIGHT:
            bar_rows = np.minimum(bar_rows * HUD_HEIGHT // height, _BAR_HEIGHT - 1)
        bar_columns = np.floor(screen_columns * HUD_WIDTH * widening / width - _side_margin(widening)).astype(int)
        pixels = np.ix_(bar_rows, bar_columns.clip(0, HUD_WIDTH - 1))

        selected = [self._select_picture(widget, first, state, player) for widget, first in self.gauges]
        pictures = jnp.stack([jnp.int32(0), *selected])
        widget_number, row, column = (take(table, pixels) for table in self.cover)
        foreground = take(self.sheets, (take(pictures, widget_number), row, column))
        colours = jnp.where(foreground >= _ALPHA_BIT, foreground, take(self.background, pixels))
        if self.border is not None:
            # A frame below the smallest wide screen looks like one that was resized from it.
            rows = screen_rows * max(height, _SMALLEST_WIDE_SCREEN[0]) // height
            columns = screen_columns * max(width, _SMALLEST_WIDE_SCREEN[1]) // width
            tiled = np.ix_(rows % self.border.shape[0], columns % self.border.shape[1])
            is_beside = (bar_columns < 0) | (bar_columns >= HUD_WIDTH)
            colours = jnp.where(is_beside[None], take(self.border, tiled), colours)
        rgb = unpack_colours(colours)

        return frame.replace(
            rgb=frame.rgb.at[top:].set(rgb if frame.rgb.dtype == jnp.uint8 else rgb / 255),
            depth=frame.depth.at[top:].set(0),
            semantic=frame.semantic.at[top:].set(int(Semantic.STATUS_BAR)),
            instance=frame.instance.at[top:].set(0),
            light=jnp.asarray(frame.light).at[top:].set(255),
        )

    def _drawn_size(self, height: int, width: int) -> tuple[int, int]:
        """Returns the size at which the bar is laid out for a frame: the screen's, unless the frame is larger."""
        if self.screen is not None and height <= self.screen[0] and width <= self.screen[1]:
            return self.screen
        return height, width

    def _select_picture(self, widget: Widget, first: int, state: State, player: Int[Array, ""] | int) -> Int[Array, ""]:
        """Returns the index in `sheets` of the picture that a widget shows now."""
        values = [self._read_value(name, state, player).astype(jnp.int32) for name in widget.values]
        if widget.reads == "digit":
            number = jnp.clip(values[0], widget.least, _MAX_NUMBER)
            min_number = widget.place if widget.place > 1 else 0  # leading zeros are left out
            return jnp.where(number >= min_number, first + number // widget.place % 10, 0)
        if widget.reads == "flag":
            return jnp.max(jnp.stack([(value > 0) * (first + index) for index, value in enumerate(values)]))
        health = values[0]
        return first + jnp.where(health > 0, (100 - jnp.minimum(health, 100)) * 5 // 101, 5)

    def _read_value(self, name: str, state: State, player: Int[Array, ""] | int) -> Float[Array, ""]:
        """Returns one of a widget's values. An attribute that the world lacks reads as 0."""
        entities = state.entities
        if name == "health":
            return jnp.maximum(jnp.ceil(entities.health[player]), 0)
        if name == "ammo":
            # A weapon without ammo reads as -1, and so does weapon -1, which is none.
            counts = [self._read_value(ammo, state, player) if ammo else -1.0 for ammo in self.ammo]
            return jnp.stack([*counts, -1.0])[self._read_value("weapon", state, player).astype(jnp.int32)]
        if name in entities.attributes:
            return entities.attributes[name][player]
        return jnp.zeros(())


def build_status_bar(
    widgets: Sequence[Widget],
    find_picture: Callable[[str], Picture],
    colours: UInt8[np.ndarray, "256 3"],
    ammo: Sequence[str | None],
    border: Picture | None = None,
) -> StatusBar:
    """Builds the status bar. The "still" widgets are painted into its background, in order.

    Args:
        find_picture: Returns the picture with a name.
        colours: The palette at full brightness.
        ammo: The attribute that holds each weapon's ammo, or None for a weapon that needs none.
        border: The flat that fills the rest of its rows, if the screen is wider than Doom's.
    """
    packed_colours = pack_colours(colours) | _ALPHA_BIT
    bar_shape = (_BAR_HEIGHT, HUD_WIDTH)
    sheet_shape = (_BAR_HEIGHT, _BAR_HEIGHT)
    background = np.zeros(bar_shape, np.uint32)
    cover = np.zeros((3, *bar_shape), int)
    sheets = [np.zeros(sheet_shape, np.uint32)]
    first_sheets: dict[tuple[str, ...], int] = {}
    dynamic_widgets = []
    for widget in widgets:
        if widget.reads == "still":
            foreground = _blit(find_picture(widget.pictures[0]), packed_colours, widget.x, widget.y, bar_shape)
            background = np.where(foreground > 0, foreground, background)
            continue
        if widget.pictures not in first_sheets:
            first_sheets[widget.pictures] = len(sheets)
            sheets += [_blit(find_picture(name), packed_colours, 0, 0, sheet_shape) for name in widget.pictures]
        first = first_sheets[widget.pictures]
        dynamic_widgets.append((widget, first))

        # The widget covers each pixel at which any of its pictures is opaque.
        rows, columns = np.nonzero(np.any(sheets[first : first + len(widget.pictures)], axis=0))
        fits = (rows + widget.y < _BAR_HEIGHT) & (columns + widget.x < HUD_WIDTH)
        rows = rows[fits]
        columns = columns[fits]
        widget_number = np.full(len(rows), len(dynamic_widgets))
        cover[:, rows + widget.y, columns + widget.x] = np.stack([widget_number, rows, columns])
    border_colours = None if border is None else packed_colours[border.indices]
    return from_numpy(StatusBar)(
        np.array(sheets), background, cover, tuple(dynamic_widgets), tuple(ammo), border_colours
    )


def _blit(
    picture: Picture, packed_colours: UInt32[np.ndarray, "256"], x: int, y: int, shape: tuple[int, int]
) -> UInt32[np.ndarray, "rows columns"]:
    """Draws a picture on a transparent canvas, with its origin at (x, y)."""
    canvas = np.zeros(shape, np.uint32)
    rows, columns = np.nonzero(picture.opaque)
    canvas_rows = rows + y - int(picture.origin[1])
    canvas_columns = columns + x - int(picture.origin[0])
    fits = (canvas_rows >= 0) & (canvas_rows < shape[0]) & (canvas_columns >= 0) & (canvas_columns < shape[1])
    canvas[canvas_rows[fits], canvas_columns[fits]] = packed_colours[picture.indices[rows, columns]][fits]
    return canvas
