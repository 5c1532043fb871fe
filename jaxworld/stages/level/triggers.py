"""The stages that find which of a level's specials are activated in a tick.

A trigger is one special in its place. It is activated by crossing, using or shooting one of its lines, by standing in
its sector, or by the death of a monster.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import Attribute, Event, paths
from jaxworld.core.kinds import Activity, Kinds, Pool
from jaxworld.core.protocols import STOPS_SHOTS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.numerics import safe_divide
from jaxworld.ops.searching import for_each_true
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.stages.attributes import SECRETS
from jaxworld.stages.combat.attacks import muzzle_position
from jaxworld.stages.context import BuildContext, padded_columns
from jaxworld.stages.player.weapons import FIRED
from jaxworld.terrain.sectors.layout import NO_SECTOR
from jaxworld.terrain.sectors.terrain import SectorTerrain

if TYPE_CHECKING:
    from jaxworld.worlds.build.specials import LevelSpecials

START_X = Event("origin_x", Pool.ACTORS, "float", "position at the start of the tick")
START_Y = Event("origin_y", Pool.ACTORS, "float", "position at the start of the tick")
TRIGGERED = Event("triggered", None, "int32", "for each trigger, 1 + the slot of its activator, or 0")
USE_HELD = Attribute("use_held", Pool.PLAYERS, "1 if the use key was held in the previous tick")

MAX_KEYS = 30  # each takes one bit of an int32
_USE_RANGE = 64.0  # units
_SHOT_RANGE = 8192.0  # units
_MAX_WALK = 64.0  # units along an axis; an entity that moved farther in one tick was spawned or teleported
_LINE_TOLERANCE = 0.25  # units by which a line may lie behind the wall that it is on


class Activation(enum.IntFlag):
    """The ways in which a line can be activated."""

    PLAYER_WALK = enum.auto()
    MONSTER_WALK = enum.auto()
    PLAYER_USE = enum.auto()
    MONSTER_USE = enum.auto()
    SHOT = enum.auto()
    FRONT_ONLY = enum.auto()  # walking across it counts only from the front


class TriggerLines(NamedTuple):
    """The lines that activate triggers. The front of a line is on its right."""

    ends: Float[Array, "*levels lines 4"]  # units; x and y of the start, and then of the end
    causes: Int[Array, "*levels lines"]  # the flags for how it is activated
    trigger: Int[Array, "*levels lines"]

    def side(self, xy: Float[Array, "2"]) -> Float[Array, " lines"]:
        """Returns a point's signed distance from each line, times the line's length. It is positive on the left."""
        x, y, end_x, end_y = self.ends.T
        return (x - xy[0]) * (end_y - y) - (y - xy[1]) * (end_x - x)

    def crossing(self, xy: Float[Array, "2"], move: Float[Array, "2"]) -> Float[Array, " lines"]:
        """Returns the fraction of a move at which it crosses each line, or infinity if it does not."""
        x, y, end_x, end_y = self.ends.T
        before = self.side(xy)
        after = self.side(xy + move)
        start_side = (x - xy[0]) * move[1] - (y - xy[1]) * move[0]
        end_side = (end_x - xy[0]) * move[1] - (end_y - xy[1]) * move[0]
        crosses = ((before > 0) != (after > 0)) & (start_side * end_side <= 0)
        return jnp.where(crosses, safe_divide(before, before - after), jnp.inf)

    def overlap(self, xy: Float[Array, "2"], radius: Float[Array, ""]) -> Bool[Array, " lines"]:
        """Returns which lines pass through an axis-aligned square."""
        x, y, end_x, end_y = self.ends.T
        extent_x = jnp.abs(end_x - x)
        extent_y = jnp.abs(end_y - y)
        return (
            (jnp.abs(x + end_x - 2 * xy[0]) < 2 * radius + extent_x)
            & (jnp.abs(y + end_y - 2 * xy[1]) < 2 * radius + extent_y)
            & (jnp.abs(self.side(xy)) < radius * (extent_x + extent_y))
        )


class StartPositions(struct.PyTreeNode):
    """Records where players and actors begin the tick, so that their paths are known whichever stages move them."""

    slots = 0
    adds = (START_X, START_Y)
    reads = ()
    writes = paths(START_X, START_Y)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some level has a trigger."""
        return cls() if context.terrain.specials else None

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        x, y, _ = lax.stop_gradient(state.entities.position[: world.kinds.pool_ends[Pool.ACTORS]]).T
        return START_Y.write(START_X.write(state, x), y)


class Triggers(struct.PyTreeNode):
    """Sets the event `triggered` for each trigger that is activated in this tick."""

    lines: TriggerLines
    lock: Int[Array, "levels triggers"]  # a bit mask over `keys`, of which the player needs one; 0 if it is not locked
    once: Bool[Array, "levels triggers"]
    sector: Int[Array, "levels triggers"] | None  # whose floor activates it, or -1
    bosses: Int[Array, "levels bosses 2"] | None  # a kind (or -1), and the trigger that the last one's death activates
    keys: tuple[str, ...] = struct.field(pytree_node=False)  # the attributes that open locks
    causes: int = struct.field(pytree_node=False)  # the union of all lines' flags
    slots: int = struct.field(pytree_node=False)  # the players
    victims: Int[Array, "levels victims 2"] | None = None  # like `bosses`, for kinds whose every death counts

    tunable = ()
    writes = paths(TRIGGERED, USE_HELD)

    @property
    def reads(self) -> tuple[str, ...]:
        """The attributes and events that the stage uses without writing them."""
        return paths(START_X, START_Y, FIRED, *_key_attributes(self.keys))

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some level has a trigger."""
        levels = context.terrain.specials
        if not levels:
            return None
        keys = context.terrain.keys
        if len(keys) > MAX_KEYS:
            context.source.fail(("specials",), f"the locks name {len(keys)} attributes; the limit is {MAX_KEYS}")
        ends, causes, trigger = padded_columns([_line_records(level) for level in levels], (np.zeros(4), 0, 0))
        lock, once, sector = padded_columns([_trigger_records(level, keys) for level in levels], (0, False, -1))

        context.add_event(TRIGGERED, rows=lock.shape[1])
        context.add(USE_HELD, *_key_attributes(keys))
        if any(trigger.special.secret for level in levels for trigger in level.triggers):
            context.add(SECRETS)  # here, because its own stage is built after the rules, which may mention it
        return from_numpy(cls)(
            lines=from_numpy(TriggerLines)(ends, causes, trigger),
            lock=lock,
            once=once,
            sector=sector if (sector >= 0).any() else None,
            bosses=_death_table(context.kinds, [[trigger.boss for trigger in level.triggers] for level in levels]),
            victims=_death_table(context.kinds, [[trigger.victim for trigger in level.triggers] for level in levels]),
            keys=keys,
            causes=int(np.bitwise_or.reduce(causes, axis=None)),
            slots=context.pool_end(Pool.PLAYERS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        stage, world, detached = lax.stop_gradient((self, world, state))
        holds_use = action.use > 0.5
        triggered = stage._activate_lines(world, detached, holds_use, TRIGGERED.read(state))
        triggered = stage._activate_sectors(world, detached, triggered)
        triggered = stage._activate_by_deaths(world, detached, triggered)
        triggered *= stage._is_allowed(world, detached, triggered)
        return TRIGGERED.write(state.replace(entities=USE_HELD.write(state.entities, holds_use)), triggered)

    def _activate_lines(
        self, world: World, state: State, holds_use: Bool[Array, " players"], triggered: Int[Array, " triggers"]
    ) -> Int[Array, " triggers"]:
        lines = level_row(self.lines, state.terrain.index)
        players = state.entities.head(world.seats)
        if self.causes & (Activation.PLAYER_WALK | Activation.MONSTER_WALK | Activation.MONSTER_USE):
            triggered = _activate_by_walking(world, state, lines, triggered)
        if self.causes & Activation.PLAYER_USE:
            presses = (players.activity < Activity.DEATH) & holds_use & (USE_HELD.read(players) == 0)
            triggered = _activate_line_ahead(world, state, lines, Activation.PLAYER_USE, presses, triggered)
        if self.causes & Activation.SHOT and FIRED.is_in(state):
            triggered = _activate_line_ahead(world, state, lines, Activation.SHOT, FIRED.read(state), triggered)
        return triggered

    def _activate_sectors(
        self, world: World, state: State, triggered: Int[Array, " triggers"]
    ) -> Int[Array, " triggers"]:
        if self.sector is None:
            return triggered
        terrain = cast(SectorTerrain, world.terrain)
        players = state.entities.head(world.seats)
        floor, _ = terrain.span_at(state.terrain, players.cell)
        is_on_floor = (players.activity < Activity.DEATH) & (players.position[:, 2] <= floor)
        sector = jnp.where(is_on_floor, take(terrain.cell_sector, players.cell), 0)
        activates = sector[:, None] == level_row(self.sector, state.terrain.index)[None]
        activator = 1 + jnp.arange(world.seats, dtype=jnp.int32)[:, None]
        return jnp.maximum(triggered, jnp.max(activates * activator, axis=0))

    def _activate_by_deaths(
        self, world: World, state: State, triggered: Int[Array, " triggers"]
    ) -> Int[Array, " triggers"]:
        if self.bosses is not None:
            kind, trigger = level_row(self.bosses, state.terrain.index).T
            triggered = triggered.at[trigger].max(_are_all_dead(world, state, kind).astype(jnp.int32))
        if self.victims is not None:
            kind, trigger = level_row(self.victims, state.terrain.index).T
            triggered = triggered.at[trigger].max(_has_one_just_died(world, state, kind).astype(jnp.int32))
        return triggered

    def _is_allowed(self, world: World, state: State, triggered: Int[Array, " triggers"]) -> Bool[Array, " triggers"]:
        """Returns which triggers are neither used up nor locked to their activator. A monster has no keys."""
        level = state.terrain.index
        is_allowed = ~(level_row(self.once, level) & (state.terrain.fired_at > 0))
        if not self.keys:
            return is_allowed
        players = state.entities.head(world.seats)
        keys_held = sum((key.read(players) > 0) << bit for bit, key in enumerate(_key_attributes(self.keys)))
        activator_keys = take(jnp.append(keys_held, 0), jnp.clip(triggered - 1, 0, world.seats))
        lock = level_row(self.lock, level)
        return is_allowed & ((lock == 0) | (lock & activator_keys != 0))


def firing_time(state: State) -> Int[Array, ""]:
    """Returns `fired_at` for a trigger that has an effect now. It is positive even before the episode's first state."""
    return jnp.maximum(state.tick, 0) + 1


def _key_attributes(keys: tuple[str, ...]) -> list[Attribute]:
    return [Attribute(name, Pool.PLAYERS) for name in keys]


def _line_records(level: LevelSpecials) -> list[tuple[Float[np.ndarray, "4"], int, int]]:
    """Returns the fields of `TriggerLines` for each line of one level."""
    records = []
    for index, trigger in enumerate(level.triggers):
        for line, is_flipped in trigger.lines:
            ends = level.layout.lines.ends[line]
            records.append(((ends[::-1] if is_flipped else ends).ravel(), trigger.causes, index))
    return records


def _trigger_records(level: LevelSpecials, keys: tuple[str, ...]) -> list[tuple[int, bool, int]]:
    """Returns `lock`, `once` and `sector` for each trigger of one level."""
    records = []
    for trigger in level.triggers:
        lock = sum(1 << keys.index(key) for key in set(trigger.special.lock))
        sector = -1 if trigger.entered == NO_SECTOR else level.first_sector + trigger.entered
        records.append((lock, not trigger.special.repeat, sector))
    return records


def _death_table(kinds: Kinds, levels: Sequence[Sequence[str | None]]) -> Int[np.ndarray, "levels n 2"] | None:
    """Returns `bosses` or `victims`, given the kind that each trigger of each level names, if any."""
    rows = [
        [(kinds.index(name), trigger) for trigger, name in enumerate(names) if name and name in kinds.names]
        for names in levels
    ]
    return pad_rows(rows, (-1, 0)) if any(rows) else None


def _activate_by_walking(
    world: World, state: State, lines: TriggerLines, triggered: Int[Array, " triggers"]
) -> Int[Array, " triggers"]:
    """Activates the lines that were crossed. A monster also uses a line that its next stride would bump into."""
    starts = jnp.stack([START_X.read(state), START_Y.read(state)], axis=1)
    actors = state.entities.head(len(starts))
    moves = actors.position[:, :2] - starts

    def activated_lines(slot: Int[Array, ""]) -> Bool[Array, " lines"]:
        start = take(starts, slot)
        move = take(moves, slot)
        is_player = slot < world.seats
        is_in_front = lines.side(start) <= 0

        walk_flag = jnp.where(is_player, int(Activation.PLAYER_WALK), int(Activation.MONSTER_WALK))
        is_valid_side = is_in_front | (lines.causes & int(Activation.FRONT_ONLY) == 0)
        crosses = (lines.causes & walk_flag != 0) & is_valid_side & (lines.crossing(start, move) <= 1)

        bumps = is_in_front & lines.overlap(start + 2 * move, take(world.kinds.radius, take(actors.kind, slot)))
        is_walking_monster = ~is_player & (take(actors.activity, slot) == Activity.MOVE)
        return crosses | (bumps & is_walking_monster & (lines.causes & int(Activation.MONSTER_USE) != 0))

    def keep_lowest_slot(slot: Int[Array, ""], exists: Bool[Array, ""], activator: Array) -> Int[Array, " lines"]:
        return jnp.where(activated_lines(slot) & exists, jnp.minimum(activator, slot), activator)

    walked = actors.active & (actors.activity < Activity.DEATH) & jnp.any(moves != 0, axis=1)
    walked &= jnp.all(jnp.abs(moves) < _MAX_WALK, axis=1)
    nobody = jnp.full(lines.trigger.shape, len(starts), jnp.int32)
    activator = for_each_true(walked, keep_lowest_slot, nobody)
    is_activated = activator < nobody
    return if_any_in_batch(
        is_activated, lambda old: old.at[lines.trigger].max((activator + 1) * is_activated), triggered
    )


def _activate_line_ahead(
    world: World, state: State, lines: TriggerLines, cause: Activation, acts: Bool[Array, " players"], triggered: Array
) -> Int[Array, " triggers"]:
    """Activates the nearest line ahead of each player who shoots or presses use.

    A shot needs a free path at its own height. Using a line needs any opening, and works only from the front.
    """
    terrain = cast(SectorTerrain, world.terrain)
    reach = _SHOT_RANGE if cause == Activation.SHOT else _USE_RANGE

    def activate(triggered: Int[Array, " triggers"]) -> Int[Array, " triggers"]:
        players = state.entities.head(len(acts))
        slots = jnp.arange(len(acts))
        xy = players.position[:, :2]
        ahead = jnp.stack([jnp.cos(players.yaw), jnp.sin(players.yaw)], axis=1)
        fractions = jax.vmap(lines.crossing)(xy, ahead * reach)
        fractions = jnp.where(lines.causes[None] & int(cause) != 0, fractions, jnp.inf)
        line = jnp.argmin(fractions, axis=1)
        fraction = jnp.min(fractions, axis=1)
        in_range = acts & (fraction <= 1)
        distance = jnp.where(in_range, jnp.maximum(fraction * reach - _LINE_TOLERANCE, 0), 0)[:, None]

        def keep_unobstructed(in_range: Bool[Array, " players"]) -> Bool[Array, " players"]:
            if cause == Activation.SHOT:
                ray = jnp.column_stack([ahead, jnp.tan(players.pitch)]) * distance
                muzzle = muzzle_position(world, state, slots)
                return in_range & (terrain.trace(state.terrain, players.cell, muzzle, ray, STOPS_SHOTS) >= 1)
            is_in_front = take(jax.vmap(lines.side)(xy), (slots, line)) <= 0
            free_fraction = terrain.trace_2d(state.terrain, players.cell, xy, ahead * distance)
            return in_range & is_in_front & ((free_fraction >= 1) | (distance[:, 0] == 0))

        activates = if_any_in_batch(in_range, keep_unobstructed, in_range)
        return triggered.at[take(lines.trigger, line)].max((activates * (slots + 1)).astype(jnp.int32))

    return if_any_in_batch(acts, activate, triggered)


def _has_one_just_died(world: World, state: State, kind: Int[Array, " victims"]) -> Bool[Array, " victims"]:
    """Returns for each kind whether one died in the previous tick. This tick's damage comes after the triggers."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    just_died = actors.active & (actors.activity >= Activity.DEATH) & (actors.since == state.tick - 1)
    return jnp.any(just_died[None] & (actors.kind[None] == kind[:, None]), axis=1)


def _are_all_dead(world: World, state: State, kind: Int[Array, " bosses"]) -> Bool[Array, " bosses"]:
    """Returns for each kind whether none is alive and at least one has finished dying."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    is_of_kind = actors.active[None] & (actors.kind[None] == kind[:, None])
    is_dead = actors.activity >= Activity.DEATH
    is_corpse = is_dead & (state.tick - actors.since >= world.kinds.clip_length(actors.kind, actors.activity) - 2)
    return jnp.any(is_of_kind & is_corpse[None], axis=1) & ~jnp.any(is_of_kind & ~is_dead[None], axis=1)
