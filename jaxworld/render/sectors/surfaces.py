"""What is painted on each face of the sector mesh."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.ops.random import hash32
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import FULL_LIGHT, AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.render.sectors.animation import Changes, Effects, Reels, build_effects, read_effect
from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, SKY, UPPER
from jaxworld.terrain.sectors.plan import Plan

# A face's surfaces. The floor and the ceiling are its near sector's; a screen is a see-through middle texture.
CEILING, UPPER_WALL, LOWER_WALL, FLOOR, SCREEN = range(5)
PARTS = 5
OPEN_SKY, SCREENED = 1, 2  # a face's traits: sky over both sides, so nothing clips from above; it has a screen

_WALLS = [UPPER_WALL, LOWER_WALL, SCREEN]
_WORDS = 4
_SIDE_BITS = 13  # of a picture's width or height
_EFFECT_SHIFT = 26
_OFFSET_STEPS = 16  # a texel
_BLANK = Picture(np.zeros((1, 1), np.uint8), np.zeros((1, 1), bool))


class Paint(NamedTuple):
    """One surface. A texel's row is `(anchor's height - z) * scale_v + offset_v` on a wall."""

    anchor: Int[Array, "*n"]  # into the terrain's flattened heights; a flat's own height
    light: Int[Array, "*n"]
    is_sky: Bool[Array, "*n"]
    start: Int[Array, "*n"]  # in the atlas
    width: Int[Array, "*n"]
    height: Int[Array, "*n"]
    offset_u: Float[Array, "*n"]
    offset_v: Float[Array, "*n"]
    scale_u: Float[Array, "*n"] | float
    scale_v: Float[Array, "*n"] | float
    change: Int[Array, "*n"] | int = 0  # the part of `light` that an effect adds


class Surfaces(struct.PyTreeNode):
    # For each surface: anchor << 9 | is_sky << 8 | light; start; width << 13 | height; offset u << 16 | offset v.
    # The top six bits of the first word and of the third hold the number of its effect.
    words: UInt32[Array, " faces*PARTS*4"]
    scales: Float[Array, " faces*PARTS*2"] | None  # None if all are 1
    screens: Float[Array, " faces*2"] | None  # units that a screen is raised; 1 if it stands on the floor. None if none
    traits: Int[Array, " faces"]
    pool: UInt32[Array, " pictures*2"] | None  # the start and size of what replaces textures, afresh in each episode
    sector: Int[Array, " faces"]  # the near one
    contrast: Float[Array, " faces"]  # what its walls add to that sector's light
    ends: Float[Array, " faces*4"]  # x and y of its left end, then of its right
    effects: Effects | None
    now: Int[Array, " effects"] | None = None  # what they do in the frame being drawn

    def lit(self, light: Float[Array, " sectors"]) -> "Surfaces":
        words = self.words.reshape(-1, PARTS, _WORDS)
        levels = _levels(jnp, take(lax.stop_gradient(light), self.sector), self.contrast).astype(jnp.uint32)
        return self.replace(words=words.at[..., 0].set(words[..., 0] >> 8 << 8 | levels).ravel())

    def paint(self, surface: Int[Array, "*n"], skin: UInt32[Array, ""] | None = None) -> Paint:
        """`surface` is `face * PARTS + part`. With a `skin`, the pool's pictures stand in for all but the sky."""
        head, start, size, offset = [take(self.words, _WORDS * surface + word) for word in range(_WORDS)]
        is_sky = head & 256 != 0
        change: Any = 0
        if self.now is not None:
            effect = (head >> _EFFECT_SHIFT << 6 | size >> _EFFECT_SHIFT).astype(jnp.int32)
            change, frame, scroll = read_effect(take(self.now, effect))
        if self.effects is not None:
            head, size = head % 2**_EFFECT_SHIFT, size % 2**_EFFECT_SHIFT
        if self.pool is not None and skin is not None:
            choice = (hash32(start ^ skin) % (len(self.pool) // 2)).astype(jnp.int32)
            start = jnp.where(is_sky, start, take(self.pool, 2 * choice))
            size = jnp.where(is_sky, size, take(self.pool, 2 * choice + 1))
        scales = [1.0 if self.scales is None else take(self.scales, 2 * surface + axis) for axis in range(2)]
        anchor, light, start, width, height, offset_u, offset_v = (
            word.astype(jnp.int32)
            for word in (
                head >> 9,
                head & 255,
                start,
                size >> _SIDE_BITS,
                size % 2**_SIDE_BITS,
                offset >> 16,
                offset & 0xFFFF,
            )
        )
        across = offset_u / _OFFSET_STEPS
        if self.now is not None:
            start, across = start + (self.pool is None) * frame * width * height, across + scroll
        return Paint(
            anchor,
            light + change,
            is_sky,
            start,
            width,
            height,
            across,
            offset_v / _OFFSET_STEPS,
            scales[0],
            scales[1],
            change,
        )


def _levels(xp: Any, light: Any, contrast: Any) -> Float[Any, "faces PARTS"]:
    return xp.clip(light[:, None] + contrast[:, None] * np.isin(np.arange(PARTS), _WALLS)[None], 0, FULL_LIGHT)


def build_surfaces(
    plan: Plan,
    find: Callable[[str, bool], Picture],
    pool: Sequence[Picture],
    atlas: AtlasBuilder,
    changes: Changes,
    reels: Reels,
) -> Surfaces:
    """`find(name, is_flat)` gives the picture for a name."""
    faces = plan.order[: plan.faces]
    near, far, side = plan.near[faces], plan.far[faces], plan.side[faces]
    has_line, line = plan.line[faces] >= 0, np.maximum(plan.line[faces], 0)
    solid = far == 0
    flats = plan.sectors("texture", "").astype(object)
    open_sky = (flats[near, 1] == SKY) & (flats[far, 1] == SKY)

    # Which part of the side paints each wall: a face with nothing behind it is all upper wall, in its middle texture.
    part = np.stack([np.where(solid, MIDDLE, UPPER), np.where(solid, MIDDLE, LOWER), np.full(len(faces), MIDDLE)], 1)
    at = (line[:, None], side[:, None], part)
    walls = np.where(has_line[:, None], plan.lines("texture")[at], "").astype(object)
    # A missing upper or lower texture shows the flat beside it, much as the game does.
    names = np.stack([flats[near, 1], walls[:, 0], walls[:, 1], flats[near, 0], np.where(solid, "", walls[:, 2])], 1)
    is_flat = np.isin(np.arange(PARTS), (CEILING, FLOOR)) | (names == "")
    names[:, UPPER_WALL] = np.where((walls[:, 0] == "") | open_sky, flats[near, 1], walls[:, 0])
    names[:, LOWER_WALL] = np.where(walls[:, 1] == "", flats[near, 0], walls[:, 1])
    is_sky = names == SKY
    skies = np.array([layout.sky for layout in plan.layouts], object)[plan.level[faces]]
    start, size, scale = _look_up(np.where(is_sky, skies[:, None], names), is_flat & ~is_sky, find, atlas)

    is_floor = np.arange(PARTS) == FLOOR
    effects, effect, start = build_effects(
        plan, changes, reels, np.where(is_sky, "", names), is_flat, is_floor, start, atlas
    )

    offset = np.zeros((len(faces), PARTS, 2))
    offset[:, [FLOOR, CEILING]] = plan.sectors("offset", 0.0)[near]
    offset[:, _WALLS] = plan.lines("offset")[at]
    scale[:, _WALLS] *= plan.lines("scale")[at]
    along = plan.end[faces] - plan.start[faces]
    left_end = np.sum(along * plan.lines("ends")[line, side], axis=1) / np.hypot(*along.T)
    offset[:, _WALLS, 0] -= left_end[:, None] * scale[:, _WALLS, 0]
    from_bottom, from_top = plan.lines("lower_from_bottom")[line], plan.lines("upper_from_top")[line]
    screens = np.stack([offset[:, SCREEN, 1] / scale[:, SCREEN, 1], from_bottom], axis=1)
    offset = np.round(offset % size * _OFFSET_STEPS).astype(np.int64) % (size * _OFFSET_STEPS)

    near_floor, near_ceiling, far_floor, far_ceiling = 2 * near, 2 * near + 1, 2 * far, 2 * far + 1
    whole = np.where(from_bottom, near_floor, near_ceiling)
    upper = np.where(solid, whole, np.where(from_top, near_ceiling, far_ceiling))
    lower = np.where(solid, whole, np.where(from_bottom, np.where(open_sky, far_ceiling, near_ceiling), far_floor))
    anchor = np.stack([near_ceiling, upper, lower, near_floor, near_floor], axis=1)

    contrast = plan.lines("light")[line, side].astype(float)
    head = anchor << 9 | is_sky << 8 | _levels(np, plan.sectors("light", 0.0)[near], contrast).astype(int)
    screened = names[:, SCREEN] != ""
    head |= effect >> 6 << _EFFECT_SHIFT
    extent = (effect & 63) << _EFFECT_SHIFT | size[..., 0] << _SIDE_BITS | size[..., 1]
    words = [head, start, extent, offset[..., 0] << 16 | offset[..., 1]]
    pooled = [(atlas.add(one), one.indices.shape[1] << _SIDE_BITS | one.indices.shape[0]) for one in pool]
    return from_numpy(Surfaces)(
        words=np.stack(words, axis=-1).astype(np.uint32).ravel(),
        scales=None if (scale == 1).all() else scale.ravel(),
        screens=screens.ravel() if screened.any() else None,
        traits=OPEN_SKY * open_sky + SCREENED * screened,
        pool=np.array(pooled, np.uint32).ravel() if pooled else None,
        sector=near,
        contrast=contrast,
        ends=np.column_stack([plan.start[faces], plan.end[faces]]).ravel(),
        effects=effects,
    )


def _look_up(
    names: np.ndarray, is_flat: np.ndarray, find: Callable[[str, bool], Picture], atlas: AtlasBuilder
) -> tuple[Int[np.ndarray, "*n"], Int[np.ndarray, "*n 2"], Float[np.ndarray, "*n 2"]]:
    """Each surface's start in the atlas, width and height, and scale."""
    seen: dict[tuple[str, bool], int] = {}
    keys = zip(names.ravel().tolist(), is_flat.ravel().tolist(), strict=True)
    which = np.array([seen.setdefault(key, len(seen)) for key in keys]).reshape(names.shape)
    pictures = [find(name, flat) if name else _BLANK for name, flat in seen]
    starts = np.array([atlas.add(picture) for picture in pictures])
    sizes = np.array([picture.indices.shape[::-1] for picture in pictures])
    return starts[which], sizes[which], np.array([picture.scale for picture in pictures], float)[which]
