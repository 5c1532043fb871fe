"""Lights that change. Their patterns follow from the clock, so they need no state.

MERGED: Surfaces whose picture or light changes. Those that change alike share an effect, worked out once a frame."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import select_first
from jaxworld.ops.random import hash32
from jaxworld.ops.trees import from_numpy, padded_rows
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.terrain.sectors.plan import Plan
from jaxworld.terrain.sectors.terrain import SectorState

PATTERNS = ("steady", "flicker", "strobe", "slow_strobe", "beat", "slow_beat", "glow", "fire")
_FLASH, _QUICK_DARK, _SLOW_DARK = 5, 15, 35  # ticks
_FLICKER_PERIOD, _LONGEST_LAG = 37, 8
_GLOW_RATE, _FIRE_STEP, _FIRE_TICKS = 8.0, 16.0, 4


class Lamps(struct.PyTreeNode):
    pattern: Int[Array, " sectors"]  # into PATTERNS
    depth: Float[Array, " sectors"]  # by how much the light falls
    mover: Int[Array, " sectors"] | None  # that shifts the light, or 0

    def change(self, ground: SectorState, clock: Int[Array, ""], sector: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """What is added to the sectors' light."""
        pattern, depth = take(self.pattern, sector), take(self.depth, sector)

        def draw(period: Array, faces: int) -> Int[Array, "*n"]:
            word = hash32(hash32(ground.skin ^ sector.astype(jnp.uint32)) + period.astype(jnp.uint32))
            return (word >> 8).astype(jnp.int32) % faces

        own = clock + draw(jnp.uint32(2**31), _FLICKER_PERIOD)
        lagging = clock + _FLASH - 1 - (pattern < PATTERNS.index("beat")) * draw(jnp.uint32(2**31), _LONGEST_LAG)
        half = jnp.maximum(jnp.ceil(depth / _GLOW_RATE) - 2, 0)
        falls = {
            "flicker": depth * (own % _FLICKER_PERIOD <= draw(own // _FLICKER_PERIOD, _LONGEST_LAG)),
            **dict.fromkeys(("strobe", "beat"), depth * (lagging % (_FLASH + _QUICK_DARK) >= _FLASH)),
            **dict.fromkeys(("slow_strobe", "slow_beat"), depth * (lagging % (_FLASH + _SLOW_DARK) >= _FLASH)),
            "glow": jnp.minimum(_GLOW_RATE * (1 + _bounced(clock - 1, half)), depth),
            "fire": jnp.clip(_FIRE_STEP * draw(clock // _FIRE_TICKS, 4), 0, jnp.maximum(depth - _FIRE_STEP, 0)),
        }
        change = -select_first([pattern == PATTERNS.index(name) for name in falls], list(falls.values()), 0.0)
        if self.mover is None or ground.shift is None:
            return change
        return change + take(ground.shift, take(self.mover, sector))


def _bounced(clock: Int[Array, ""], most: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Counts from 0 up to `most` and back, with one more tick at each end."""
    place = clock % (2 * most + 2)
    return jnp.minimum(place, 2 * most + 1 - place)


MAX_EFFECTS = 4095  # in one level
_FRAME_TICKS, _PRESSED_TICKS = 8, 35
_LIGHT_BITS, _FRAME_BITS, _SCROLL_BITS = 9, 4, 18
_NO_EFFECT = (0, 1, 1, -1, 0, 0, 0.0)


class Changes(NamedTuple):
    """What can change in a plan's sectors and lines."""

    lit: Bool[np.ndarray, " sectors"]  # its light does
    model: Int[np.ndarray, " sectors"]  # whose floor it takes when it is resurfaced
    mover: Int[np.ndarray, " sectors"]  # of its floor
    scroll: Float[np.ndarray, " lines"]  # texels a tick, on side 0
    switch: Int[np.ndarray, " lines"]  # its trigger, or -1
    once: Bool[np.ndarray, " lines"]  # it stays pressed


class Reels(NamedTuple):
    """Each gives pictures for a name and whether it is a flat's."""

    frames: Callable[[str, bool], Sequence[Picture]]  # from the named one on; just that if it is still
    pressed: Callable[[str, bool], Sequence[Picture]]  # what a switch turns into; none for another texture


class Effects(struct.PyTreeNode):
    """A surface's pictures lie one after another: its own `frames`, then the `others` that a trigger brings on."""

    sector: Int[Array, "levels effects"]  # whose light it follows
    frames: Int[Array, "levels effects"]
    others: Int[Array, "levels effects"]
    trigger: Int[Array, "levels effects"]  # of a switch, or -1
    once: Int[Array, "levels effects"]
    mover: Int[Array, "levels effects"]  # of a floor that can be resurfaced, or 0
    scroll: Float[Array, "levels effects"]

    def now(
        self, lamps: Lamps | None, ground: SectorState, tick: Int[Array, ""], clock: Int[Array, ""]
    ) -> Int[Array, " effects"]:
        own = level_row(self, ground.index)
        frame = clock // _FRAME_TICKS % own.frames
        if ground.fired_at is not None and ground.resurfaced is not None:
            fired_at = jnp.where(own.trigger >= 0, take(ground.fired_at, jnp.maximum(own.trigger, 0)), 0)
            pressed = (fired_at > 0) & ((own.once > 0) | (tick - fired_at < _PRESSED_TICKS))
            changed = pressed | take(ground.resurfaced, own.mover)
            frame = jnp.where(changed, own.frames + clock // _FRAME_TICKS % own.others, frame)
        change = jnp.zeros(frame.shape) if lamps is None else lamps.change(ground, clock, own.sector)
        light = jnp.clip(change, -255, 255).astype(jnp.int32) + 256
        scroll = jnp.floor(own.scroll * clock).astype(jnp.int32) % 2**_SCROLL_BITS
        return (scroll << _FRAME_BITS | frame) << _LIGHT_BITS | light


def read_effect(word: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"], Int[Array, "*n"]]:
    """What it adds to the light, to the picture's number and to the offset across."""
    return (
        (word & 2**_LIGHT_BITS - 1) - 256,
        word >> _LIGHT_BITS & 2**_FRAME_BITS - 1,
        word >> _LIGHT_BITS + _FRAME_BITS,
    )


def build_effects(
    plan: Plan,
    changes: Changes,
    reels: Reels,
    names: np.ndarray,
    is_flat: Bool[np.ndarray, "faces parts"],
    is_floor: Bool[np.ndarray, " parts"],
    start: Int[np.ndarray, "faces parts"],
    atlas: AtlasBuilder,
) -> tuple[Effects | None, Int[np.ndarray, "faces parts"], Int[np.ndarray, "faces parts"]]:
    """Also each surface's effect, which is 0 for none, and where its pictures start."""
    faces = plan.order[: plan.faces]
    near, line, level = plan.near[faces], plan.line[faces], plan.level[faces]
    on_line = (line >= 0)[:, None] & ~is_flat
    switch = np.where(on_line, changes.switch[line][:, None], -1)
    scroll = on_line * (changes.scroll[line] * (plan.side[faces] == 0))[:, None]
    model = np.where(is_floor[None] & (changes.model[near] != near)[:, None], changes.model[near][:, None], 0)
    keys = list(zip(names.ravel().tolist(), is_flat.ravel().tolist(), strict=True))
    animated = {key: bool(key[0]) and len(reels.frames(*key)) > 1 for key in set(keys)}
    chosen = np.reshape([animated[key] for key in keys], names.shape) | changes.lit[near][:, None]
    chosen |= (switch >= 0) | (scroll != 0) | (model > 0)

    floors, effect, start = plan.sectors("texture", "")[:, 0], np.zeros(names.shape, int), start.copy()
    tables: list[dict[tuple[float, ...], int]] = [{_NO_EFFECT: 0} for _ in plan.layouts]
    for at in zip(*np.nonzero(chosen & (names != "")), strict=True):
        key, sector, table = (names[at], bool(is_flat[at])), near[at[0]], tables[level[at[0]]]
        own = reels.frames(*key)
        others = reels.frames(floors[model[at]], True) if model[at] else reels.pressed(*key) if switch[at] >= 0 else ()
        if any(picture.indices.shape != own[0].indices.shape for picture in others):
            others = ()
        if len(own) + len(others) > 1:
            start[at] = atlas.add_reel([*own, *others])
        trigger, once = (switch[at], changes.once[line[at[0]]]) if others and not model[at] else (-1, 0)
        mover = changes.mover[sector] if others and model[at] else 0
        row = (sector * changes.lit[sector], len(own), max(len(others), 1), trigger, once, mover, scroll[at])
        effect[at] = table.setdefault(row, len(table))
    for layout, table in zip(plan.layouts, tables, strict=True):
        if len(table) > MAX_EFFECTS + 1:
            raise JaxworldValueError(
                f"{layout.name}: its surfaces change in {len(table) - 1:,} different ways, and the limit is "
                f"{MAX_EFFECTS:,}. Load it with specials=False."
            )
    columns = (
        padded_rows([[row[at] for row in table] for table in tables], none) for at, none in enumerate(_NO_EFFECT)
    )
    return from_numpy(Effects)(*columns) if effect.any() else None, effect, start
