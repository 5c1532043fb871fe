"""The calls with which scripts and rules change sectors by tag: heights, textures, damage and light.

Each takes scalars, which may be traced, and has no gradient. The level's `SectorChanges` must allow it. A tag that no
sector has changes nothing, so a caller masks a call by passing `NO_TAG`. `plane_motion.py` carries out the moves.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.stages.level.movers import is_busy, reference_heights
from jaxworld.terrain.sectors.changes import (
    AT_REST,
    SURFACES_PER_LINE,
    ChangeTables,
    FloorDamage,
    LightFades,
    PlaneMoves,
    Waggles,
)
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL
from jaxworld.terrain.sectors.terrain import SectorTerrain

T = TypeVar("T")

NO_TAG = -1
WRITES = ("terrain.changes", "terrain.shift")  # what a stage that makes these calls declares
LEAKINESS_STEPS = 256  # the leakiness at which every hit gets through a radiation suit

_OUT_OF_RANGE = 2**30  # an index at which a scatter writes nothing
_MIN_SPEED = 1e-20  # units per tick; it keeps the direction of a move with no speed
# Without an interval, damage from the first amount up leaks a little. From the second it leaks fully, in every tick.
_LEAKING_DAMAGE = 20
_DEADLY_DAMAGE = 50
_SLIGHT_LEAKINESS = 5


def move_plane(
    world: World,
    state: State,
    tag: ArrayLike,
    is_ceiling: ArrayLike,
    amount: ArrayLike,
    speed: ArrayLike,
    reference: ArrayLike,
    crush: ArrayLike,
    direction: ArrayLike = 0,
) -> State:
    """Starts to move the floors or the ceilings that have a tag. One that is already moving ignores the call.

    Args:
        amount: The goal, in units above the reference.
        speed: In units per tick.
        reference: A `HeightReference`.
        crush: The damage to a squeezed body in every fourth tick. At 0 the body blocks the plane. A negative number
            does that much damage, and the body blocks the plane too.
        direction: 1 for up or -1 for down, and then the plane jumps to a goal on the other side. 0 for either.
    """
    terrain = _terrain(world).with_state(state.terrain)
    tables = _tables(world)
    side = jnp.asarray(is_ceiling, jnp.int32)
    amount, speed, crush, direction = (jnp.asarray(value, float) for value in (amount, speed, crush, direction))

    def start(member: Int[Array, ""], exists: Bool[Array, ""], moves: PlaneMoves) -> PlaneMoves:
        sector = _entry(tables.member_sector, state, member)
        neighbours = jnp.zeros(1, jnp.int32) if tables.neighbours is None else _entry(tables.neighbours, state, member)
        height = terrain.height(2 * sector + side)
        distance = take(reference_heights(terrain, sector, neighbours, height), reference) + amount - height
        is_upwards = jnp.where(direction == 0, distance > 0, direction > 0)
        velocity = jnp.where(is_upwards, 1, -1) * jnp.maximum(speed, _MIN_SPEED)
        mover = _mover(world, sector, side)
        goal = take(state.terrain.shift, mover) + distance
        return _start_move(state, moves, mover * exists, side, goal, velocity, crush, None)

    return _with_changes(state, moves=_for_each_member(world, state, tag, start, state.terrain.changes.moves))


def waggle_floor(
    world: World,
    state: State,
    tag: ArrayLike,
    amplitude: ArrayLike,
    frequency: ArrayLike,
    offset: ArrayLike,
    seconds: ArrayLike,
) -> State:
    """Makes the floors that have a tag bob on a sine wave, which swells at first and dies down in the end.

    Args:
        amplitude: In units.
        frequency: In turns per tick.
        offset: The wave's phase at the start, in turns.
        seconds: For how long it keeps its full amplitude; 0 for ever.
    """
    ticks = jnp.round(jnp.asarray(seconds, float) * TICKS_PER_SECOND).astype(jnp.int32)
    wave = Waggles(jnp.asarray(amplitude, float), jnp.asarray(frequency, float), jnp.asarray(offset, float), ticks)
    floor = jnp.int32(0)

    def start(member: Int[Array, ""], exists: Bool[Array, ""], moves: PlaneMoves) -> PlaneMoves:
        mover = _mover(world, _entry(_tables(world).member_sector, state, member), floor)
        mover *= exists & (wave.amplitude > 0)
        return _start_move(state, moves, mover, floor, take(state.terrain.shift, mover), 0.0, 1.0, wave)

    return _with_changes(state, moves=_for_each_member(world, state, tag, start, state.terrain.changes.moves))


def is_any_moving(world: World, state: State, tags: Sequence[int]) -> Bool[Array, ""]:
    """Returns whether `is_moving` holds for any of some tags."""
    tag_array = np.array(tags, np.int32)

    def check(index: Int[Array, ""], found: Bool[Array, ""]) -> Bool[Array, ""]:
        return found | is_moving(world, state, take(tag_array, index))

    return lax.fori_loop(0, len(tags), check, jnp.array(False))


def is_moving(world: World, state: State, tag: ArrayLike) -> Bool[Array, ""]:
    """Returns whether a floor or a ceiling with this tag is on the move, as a door is while it waits to close."""

    def check(member: Int[Array, ""], exists: Bool[Array, ""], found: Bool[Array, ""]) -> Bool[Array, ""]:
        movers = _mover(world, _entry(_tables(world).member_sector, state, member), jnp.arange(2, dtype=jnp.int32))
        return found | (exists & jnp.any(is_busy(state, movers)))

    return _for_each_member(world, state, tag, check, jnp.array(False))


def set_flat(world: World, state: State, tag: ArrayLike, is_ceiling: ArrayLike, index: ArrayLike) -> State:
    """Gives the floors or the ceilings that have a tag the texture with that index in the level's `flats`."""
    group = find_group(world, state, tag)
    return _set_texture(state, group > 0, 2 * group + jnp.asarray(is_ceiling, jnp.int32), index)


def set_wall_texture(
    world: World, state: State, line_id: ArrayLike, side: ArrayLike, part: ArrayLike, index: ArrayLike
) -> State:
    """Gives the lines that have an id the texture with that index in the level's `wall_textures`.

    Args:
        side: 0 for the front, and any other number for the back.
        part: `UPPER`, `MIDDLE` or `LOWER`. Any other number changes nothing.
    """
    tables = _tables(world)
    assert tables.line_group is not None
    group = _look_up_group(tables.line_group, state, line_id)
    part = jnp.asarray(part, jnp.int32)
    surface = 2 * tables.groups + SURFACES_PER_LINE * group + jnp.where(jnp.asarray(side) != 0, 3 + part, part)
    return _set_texture(state, (group > 0) & (part >= 0) & (part < 3), surface, index)


def set_damage(
    world: World, state: State, tag: ArrayLike, amount: ArrayLike, interval: ArrayLike, leakiness: ArrayLike
) -> State:
    """Sets how the floors that have a tag hurt.

    Args:
        amount: Health per hit. A negative amount heals.
        interval: Ticks between hits. At 0, both this and the leakiness follow from the amount, as in ViZDoom.
        leakiness: How many of 256 hits get through a radiation suit.
    """
    amount = jnp.asarray(amount, float)
    interval = jnp.asarray(interval, jnp.int32)
    is_deadly = amount >= _DEADLY_DAMAGE
    default_leakiness = jnp.where(is_deadly, LEAKINESS_STEPS, jnp.where(amount < _LEAKING_DAMAGE, 0, _SLIGHT_LEAKINESS))
    damage = FloorDamage(
        amount=amount,
        interval=jnp.where(interval > 0, interval, jnp.where(is_deadly, 1, DAMAGE_INTERVAL)),
        leakiness=jnp.where(interval > 0, jnp.asarray(leakiness, float), default_leakiness) / LEAKINESS_STEPS,
    )
    group = find_group(world, state, tag)
    return _with_changes(state, damage=_write(state.terrain.changes.damage, group > 0, group, damage))


def set_light(world: World, state: State, tag: ArrayLike, value: ArrayLike, is_relative: ArrayLike) -> State:
    """Sets the light of the sectors that have a tag, or adds to it. One that fades or glows ignores the call."""
    value = jnp.asarray(value, float)

    def change(light: Array, is_fading: Array) -> tuple[Array, Array, Array]:
        new = jnp.where(is_relative, light + value, value)
        return ~is_fading, new, new

    return _change_lights(world, state, tag, change, ticks=0, cycles=False)


def fade_light(world: World, state: State, tag: ArrayLike, value: ArrayLike, ticks: ArrayLike) -> State:
    """Fades the light of the sectors that have a tag to a value."""
    value = jnp.asarray(value, float)
    takes_time = jnp.asarray(ticks) > 0

    def change(light: Array, is_fading: Array) -> tuple[Array, Array, Array]:
        return jnp.array(True), jnp.where(takes_time, light, value), value

    return _change_lights(world, state, tag, change, ticks, cycles=False)


def glow_light(
    world: World, state: State, tag: ArrayLike, upper: ArrayLike, lower: ArrayLike, ticks: ArrayLike
) -> State:
    """Makes the light of the sectors that have a tag swing between two values for ever. One way takes `ticks`."""
    ends = jnp.asarray(upper, float), jnp.asarray(lower, float)

    def change(light: Array, is_fading: Array) -> tuple[Array, Array, Array]:
        return jnp.asarray(ticks) > 0, jnp.maximum(*ends), jnp.minimum(*ends)

    return _change_lights(world, state, tag, change, ticks, cycles=True)


def find_group(world: World, state: State, tag: ArrayLike) -> Int[Array, "*n"]:
    """Returns the group of the sectors that have a tag, or 0 if there are none that can change."""
    return _look_up_group(_tables(world).tag_group, state, tag)


def _change_lights(
    world: World,
    state: State,
    tag: ArrayLike,
    change: Callable[[Array, Array], tuple[Array, Array, Array]],
    ticks: ArrayLike,
    cycles: bool,
) -> State:
    """Starts a fade in each sector with a tag.

    Args:
        change: Takes a sector's light and whether it is fading. Returns whether to start, and the fade's two ends.
    """
    tables = _tables(world)
    clock = state.tick + world.spawner.head_start
    duration = jnp.maximum(jnp.asarray(ticks, float), 1)

    def start(member: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[Array, LightFades]) -> Any:
        shift, fades = carry
        mover = _entry(tables.light_mover, state, member)
        initial = _entry(tables.light, state, member)
        excess = fades.offset(member, clock + 1)
        starts, first, last = change(initial + take(shift, mover) + excess, (excess != 0) | take(fades.cycles, member))
        starts &= exists & (mover > 0)
        fade = LightFades(first - last, clock, duration, jnp.array(cycles))
        return _write(shift, starts, mover, last - initial), _write(fades, starts, member, fade)

    shift, fades = _for_each_member(world, state, tag, start, (state.terrain.shift, state.terrain.changes.fades))
    return _with_changes(state.replace(terrain=state.terrain.replace(shift=shift)), fades=fades)


def _start_move(
    state: State,
    moves: PlaneMoves,
    mover: Int[Array, ""],
    side: Int[Array, ""],
    goal: Float[Array, ""],
    velocity: ArrayLike,
    crush: ArrayLike,
    wave: Waggles | None,
) -> PlaneMoves:
    """Starts one plane, unless it is mover 0 or is busy. `side` is 0 for a floor and 1 for a ceiling."""
    starts = (mover > 0) & ~is_busy(_with_changes(state, moves=moves), mover)
    is_started = starts & (jnp.arange(2, dtype=jnp.int32) == side)
    if wave is None:
        wave = jax.tree.map(lambda field: 0, moves.waggles)
    return PlaneMoves(
        age=_write(moves.age, starts, mover, AT_REST + 1),
        goal=_write(moves.goal, starts, mover, goal),
        velocity=_write(moves.velocity, starts, mover, velocity),
        crush=None if moves.crush is None else _write(moves.crush, starts, mover, crush),
        waggles=None if moves.waggles is None else _write(moves.waggles, starts, mover, wave),
        has_moving=moves.has_moving | is_started,
        has_new=moves.has_new | is_started,
    )


def _set_texture(state: State, exists: Bool[Array, ""], surface: Int[Array, ""], index: ArrayLike) -> State:
    textures = _write(state.terrain.changes.textures, exists, surface, jnp.asarray(index, jnp.int32) + 1)
    return _with_changes(state, textures=textures)


def _for_each_member(
    world: World, state: State, tag: ArrayLike, update: Callable[[Int[Array, ""], Bool[Array, ""], T], T], value: T
) -> T:
    """Folds `value = update(member, exists, value)` over the sectors that have a tag, as `for_each_true` would."""
    tables = _tables(world)
    group = find_group(world, state, tag)
    end = _entry(tables.first_member, state, group + 1)

    def has_more(carry: tuple[Int[Array, ""], T]) -> Bool[Array, ""]:
        return any_in_batch(carry[0] < end)

    def visit(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        member, value = carry
        exists = member < end
        return member + 1, lax.stop_gradient(update(jnp.where(exists, member, 0), exists, value))

    return lax.while_loop(has_more, visit, (_entry(tables.first_member, state, group), lax.stop_gradient(value)))[1]


def _look_up_group(groups: Int[Array, "levels tags"], state: State, tag: ArrayLike) -> Int[Array, ""]:
    tag = jnp.asarray(tag, jnp.int32)
    unknown = groups.shape[1] - 1
    return _entry(groups, state, jnp.where(tag < 0, unknown, jnp.minimum(tag, unknown)))


def _entry(table: Any, state: State, index: Int[Array, ""]) -> Array:
    """Returns one entry of the current level's row, without copying the row."""
    return take(table, (state.terrain.index if len(table) > 1 else 0, index))


def _write(fields: T, exists: Bool[Array, ""], index: Int[Array, ""], values: Any) -> T:
    """Sets one entry of each array of a pytree, if `exists`."""
    at = jnp.where(exists, index, _OUT_OF_RANGE)

    def write(field: Array, value: ArrayLike) -> Array:
        value = lax.stop_gradient(jnp.asarray(value, field.dtype))
        return field.at[at].set(value, mode="drop", wrap_negative_indices=False)

    return jax.tree.map(write, fields, values)


def _with_changes(state: State, **fields: Any) -> State:
    return state.replace(terrain=state.terrain.replace(changes=state.terrain.changes.replace(**fields)))


def _mover(world: World, sector: Int[Array, ""], side: Int[Array, "*n"]) -> Int[Array, "*n"]:
    moving = _terrain(world).moving
    return jnp.zeros_like(side) if moving is None else take(moving.mover, 2 * sector + side)


def _terrain(world: World) -> SectorTerrain:
    return cast(SectorTerrain, world.terrain)


def _tables(world: World) -> ChangeTables:
    return cast(ChangeTables, _terrain(world).changes)
