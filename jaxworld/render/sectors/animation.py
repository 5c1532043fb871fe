"""Light effects and animated surfaces: flickering lights, animated and scrolling textures, switches and changed floors.

Lights and animations are functions of the level's clock, so they need no state. Surfaces that change in the same way
share an effect, which is evaluated once per frame.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import select_first
from jaxworld.ops.random import hash32
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh
from jaxworld.terrain.sectors.terrain import SectorState

# A "beat" is a strobe that is synchronised across sectors.
LIGHT_PATTERNS = ("steady", "flicker", "strobe", "slow_strobe", "beat", "slow_beat", "glow", "fire")
MAX_EFFECTS = 4095  # in one level

_STROBE_BRIGHT_TICKS = 5
_FAST_STROBE_DARK_TICKS = 15
_SLOW_STROBE_DARK_TICKS = 35
_FLICKER_PERIOD = 37  # ticks
_MAX_RANDOM_TICKS = 8  # of a strobe's phase, and of a flicker's dark spell
_GLOW_RATE = 8.0  # light levels per tick
_FIRE_STEP = 16.0  # light levels
_FIRE_TICKS = 4
_TICKS_PER_FRAME = 8  # of an animated texture
_SWITCH_RESET_TICKS = 35

# An evaluated effect is one word: the scroll, then the frame, then the change of light plus _LIGHT_BIAS.
_SCROLL_BITS = 18
_FRAME_BITS = 4
_LIGHT_BITS = 9
_LIGHT_BIAS = 256


class LightEffects(struct.PyTreeNode):
    """The light effect of each sector."""

    pattern: Int[Array, " sectors"]  # into `LIGHT_PATTERNS`
    depth: Float[Array, " sectors"]  # the amplitude: by how many levels the light falls at its darkest
    mover: Int[Array, " sectors"] | None  # the mover that shifts the light level, or 0 for none
    member: Int[Array, " sectors"] | None = None  # its index in the state's fades, if scripts or rules change lights
    has_patterns: bool = struct.field(pytree_node=False, default=True)  # if False, every sector is steady

    def light_offset(
        self, terrain_state: SectorState, clock: Int[Array, ""], sector: Int[Array, "*n"]
    ) -> Float[Array, "*n"]:
        """Returns what is added to the light level of some sectors at this time."""
        offset = self._pattern_offset(terrain_state, clock, sector) if self.has_patterns else jnp.zeros(sector.shape)
        if self.member is not None and terrain_state.changes is not None and terrain_state.changes.fades is not None:
            offset += terrain_state.changes.fades.offset(take(self.member, sector), clock)
        if self.mover is None or terrain_state.shift is None:
            return offset
        return offset + take(terrain_state.shift, take(self.mover, sector))

    def _pattern_offset(
        self, terrain_state: SectorState, clock: Int[Array, ""], sector: Int[Array, "*n"]
    ) -> Float[Array, "*n"]:
        pattern = take(self.pattern, sector)
        amplitude = take(self.depth, sector)

        def random_int(counter: Array, bound: int) -> Int[Array, "*n"]:
            """A number below `bound` that depends on the episode, the sector and the counter."""
            word = hash32(hash32(terrain_state.skin ^ sector.astype(jnp.uint32)) + counter.astype(jnp.uint32))
            return (word >> 8).astype(jnp.int32) % bound

        phase_counter = jnp.uint32(2**31)  # no clock reaches this
        flicker_clock = clock + random_int(phase_counter, _FLICKER_PERIOD)
        is_unsynchronised = pattern < LIGHT_PATTERNS.index("beat")
        strobe_phase = is_unsynchronised * random_int(phase_counter, _MAX_RANDOM_TICKS)
        strobe_clock = clock + _STROBE_BRIGHT_TICKS - 1 - strobe_phase
        glow_steps = jnp.maximum(jnp.ceil(amplitude / _GLOW_RATE) - 2, 0)

        def strobe(dark_ticks: int) -> Float[Array, "*n"]:
            return amplitude * (strobe_clock % (_STROBE_BRIGHT_TICKS + dark_ticks) >= _STROBE_BRIGHT_TICKS)

        flicker_dark_ticks = random_int(flicker_clock // _FLICKER_PERIOD, _MAX_RANDOM_TICKS)
        flicker = amplitude * (flicker_clock % _FLICKER_PERIOD <= flicker_dark_ticks)
        fast_strobe = strobe(_FAST_STROBE_DARK_TICKS)
        slow_strobe = strobe(_SLOW_STROBE_DARK_TICKS)
        glow = jnp.minimum(_GLOW_RATE * (1 + _triangle_wave(clock - 1, glow_steps)), amplitude)
        fire = jnp.clip(_FIRE_STEP * random_int(clock // _FIRE_TICKS, 4), 0, jnp.maximum(amplitude - _FIRE_STEP, 0))
        dimming = {
            "flicker": flicker,
            "strobe": fast_strobe,
            "beat": fast_strobe,
            "slow_strobe": slow_strobe,
            "slow_beat": slow_strobe,
            "glow": glow,
            "fire": fire,
        }
        return -select_first([pattern == LIGHT_PATTERNS.index(name) for name in dimming], list(dimming.values()), 0.0)


def _triangle_wave(clock: Int[Array, ""], peak: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Counts from 0 up to `peak` and back, staying one more tick at each end."""
    phase = clock % (2 * peak + 2)
    return jnp.minimum(phase, 2 * peak + 1 - phase)


class Effects(struct.PyTreeNode):
    """The distinct ways in which the surfaces of each level change. Effect 0 changes nothing.

    A surface's pictures lie back to back in the atlas: the frames of its own animation, and then the alternate frames
    that it shows while its switch is pressed or after its floor has been changed.
    """

    sector: Int[Array, "levels effects"]  # whose light effect it follows
    frames: Int[Array, "levels effects"]  # the number of its own frames
    others: Int[Array, "levels effects"]  # the number of alternate frames, at least 1
    trigger: Int[Array, "levels effects"]  # of a switch, or -1
    once: Int[Array, "levels effects"]  # 1 if the switch stays pressed
    mover: Int[Array, "levels effects"]  # of a floor whose texture can change, or 0
    scroll: Float[Array, "levels effects"]  # texels per tick

    def evaluate(
        self, lights: LightEffects | None, terrain_state: SectorState, tick: Int[Array, ""], clock: Int[Array, ""]
    ) -> Int[Array, " effects"]:
        """Evaluates the current level's effects, each to a word that `unpack_effect` reads.

        Args:
            tick: The episode's tick, which times switches.
            clock: The level's clock, which times animations and lights.
        """
        effects = level_row(self, terrain_state.index)
        frame = clock // _TICKS_PER_FRAME % effects.frames
        if terrain_state.fired_at is not None and terrain_state.resurfaced is not None:
            is_switch = effects.trigger >= 0
            fired_at = jnp.where(is_switch, take(terrain_state.fired_at, jnp.maximum(effects.trigger, 0)), 0)
            is_pressed = (fired_at > 0) & ((effects.once > 0) | (tick - fired_at < _SWITCH_RESET_TICKS))
            shows_alternate = is_pressed | take(terrain_state.resurfaced, effects.mover)
            frame = jnp.where(shows_alternate, effects.frames + clock // _TICKS_PER_FRAME % effects.others, frame)
        if lights is None:
            light_offset = jnp.zeros(frame.shape)
        else:
            light_offset = lights.light_offset(terrain_state, clock, effects.sector)
        light = jnp.clip(light_offset, -255, 255).astype(jnp.int32) + _LIGHT_BIAS
        scroll = jnp.floor(effects.scroll * clock).astype(jnp.int32) % 2**_SCROLL_BITS
        return (scroll << _FRAME_BITS | frame) << _LIGHT_BITS | light


def unpack_effect(word: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"], Int[Array, "*n"]]:
    """Returns what an evaluated effect adds to the light level, to the frame number and to the texture's u offset."""
    light_offset = (word & (2**_LIGHT_BITS - 1)) - _LIGHT_BIAS
    frame = (word >> _LIGHT_BITS) & (2**_FRAME_BITS - 1)
    scroll = word >> (_LIGHT_BITS + _FRAME_BITS)
    return light_offset, frame, scroll


class SurfaceChanges(NamedTuple):
    """What can change about the look of each sector and line."""

    lit: Bool[np.ndarray, " sectors"]  # whether its light level changes
    model: Int[np.ndarray, " sectors"]  # the sector whose floor texture it takes when a special changes its floor
    mover: Int[np.ndarray, " sectors"]  # of its floor
    scroll: Float[np.ndarray, " lines"]  # texels per tick, on side 0
    switch: Int[np.ndarray, " lines"]  # its trigger, or -1
    once: Bool[np.ndarray, " lines"]  # whether the switch stays pressed


class FrameLookup(NamedTuple):
    """Two functions that look up a texture's frames, given its name and whether it is a flat."""

    frames: Callable[[str, bool], Sequence[Picture]]  # its animation, starting from itself; only itself if it has none
    pressed: Callable[[str, bool], Sequence[Picture]]  # a switch's other state; empty for any other texture


class _Effect(NamedTuple):
    """One entry of `Effects`. The defaults change nothing."""

    sector: int = 0
    frames: int = 1
    others: int = 1
    trigger: int = -1
    once: int = 0
    mover: int = 0
    scroll: float = 0.0


def build_effects(
    plan: CombinedMesh,
    faces: Int[np.ndarray, " faces"],
    changes: SurfaceChanges,
    lookup: FrameLookup,
    names: Shaped[np.ndarray, "faces parts"],
    is_flat: Bool[np.ndarray, "faces parts"],
    is_floor: Bool[np.ndarray, " parts"],
    start: Int[np.ndarray, "faces parts"],
    atlas: AtlasBuilder,
) -> tuple[Effects | None, Int[np.ndarray, "faces parts"], Int[np.ndarray, "faces parts"]]:
    """Finds the effect of each surface, and adds the frames of animated ones to the atlas.

    Args:
        faces: Each face's edge in the plan.
        names: Each surface's texture. A surface whose name is "" gets no effect.
        start: The atlas address of each surface's texture.

    Returns:
        The effects, or None if nothing changes; each surface's effect number; and `start`, in which animated surfaces
        now have the address of their sequence of frames.
    """
    near = plan.near[faces]
    line = plan.line[faces]
    level = plan.level[faces]
    is_on_line = (line >= 0)[:, None] & ~is_flat
    switch = np.where(is_on_line, changes.switch[line][:, None], -1)
    scroll = is_on_line * (changes.scroll[line] * (plan.side[faces] == 0))[:, None]
    has_model = is_floor[None] & (changes.model[near] != near)[:, None]
    model = np.where(has_model, changes.model[near][:, None], 0)
    has_effect = _is_animated(names, is_flat, lookup) | changes.lit[near][:, None]
    has_effect |= (switch >= 0) | (scroll != 0) | (model > 0)

    floor_textures = plan.sectors("texture", "")[:, 0]
    effect_numbers = np.zeros(names.shape, int)
    start = start.copy()
    level_effects = [{_Effect(): 0} for _ in plan.layouts]
    for face, part in zip(*np.nonzero(has_effect & (names != "")), strict=True):
        surface = (face, part)
        texture = (names[surface], bool(is_flat[surface]))
        frames = lookup.frames(*texture)
        alternates: Sequence[Picture] = ()
        if model[surface]:
            alternates = lookup.frames(floor_textures[model[surface]], True)
        elif switch[surface] >= 0:
            alternates = lookup.pressed(*texture)
        if any(picture.indices.shape != frames[0].indices.shape for picture in alternates):
            alternates = ()
        if len(frames) + len(alternates) > 1:
            start[surface] = atlas.add_sequence([*frames, *alternates])

        sector = near[face]
        effect = _Effect(
            sector=sector if changes.lit[sector] else 0,
            frames=len(frames),
            others=max(len(alternates), 1),
            scroll=scroll[surface],
        )
        if alternates and model[surface]:
            effect = effect._replace(mover=changes.mover[sector])
        elif alternates:
            effect = effect._replace(trigger=switch[surface], once=changes.once[line[face]])
        numbers = level_effects[level[face]]
        effect_numbers[surface] = numbers.setdefault(effect, len(numbers))

    effects = _stack_effects(plan, level_effects) if effect_numbers.any() else None
    return effects, effect_numbers, start


def _is_animated(
    names: Shaped[np.ndarray, "faces parts"], is_flat: Bool[np.ndarray, "faces parts"], lookup: FrameLookup
) -> Bool[np.ndarray, "faces parts"]:
    textures = list(zip(names.ravel().tolist(), is_flat.ravel().tolist(), strict=True))
    animated = {(name, flat) for name, flat in set(textures) if name and len(lookup.frames(name, flat)) > 1}
    return np.reshape([texture in animated for texture in textures], names.shape)


def _stack_effects(plan: CombinedMesh, level_effects: Sequence[dict[_Effect, int]]) -> Effects:
    """Stacks the effects of all levels into one table, padded with the effect that changes nothing."""
    for layout, effects in zip(plan.layouts, level_effects, strict=True):
        if len(effects) > MAX_EFFECTS + 1:
            raise JaxworldValueError(
                f"{layout.name}: its surfaces change in {len(effects) - 1:,} different ways, and the limit is "
                f"{MAX_EFFECTS:,}. Load it with specials=False."
            )
    columns = []
    for field, padding in enumerate(_Effect()):
        rows = [[effect[field] for effect in effects] for effects in level_effects]
        columns.append(pad_rows(rows, padding))
    return from_numpy(Effects)(*columns)
