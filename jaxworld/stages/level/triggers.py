"""What sets a level's specials off: crossing, using and shooting lines, entering sectors, and the last boss's death."""

import enum
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import STOPS_SHOTS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.numerics import safe_divide
from jaxworld.ops.searching import for_each_true
from jaxworld.stages.combat.attacks import muzzle_of
from jaxworld.terrain.sectors.terrain import SectorTerrain

USE_REACH, _SHOT_REACH = 64.0, 8192.0
_HAIR = 0.25  # units by which a line may lie behind the wall that it is on


class Cause(enum.IntFlag):
    """What a line answers to."""

    PLAYER_WALK = enum.auto()
    MONSTER_WALK = enum.auto()
    PLAYER_USE = enum.auto()
    MONSTER_USE = enum.auto()
    SHOT = enum.auto()
    FRONT_ONLY = enum.auto()  # a walk counts from the front alone


class Tripwires(NamedTuple):
    """A line's front is on its right."""

    ends: Float[Array, "*levels lines 4"]
    causes: Int[Array, "*levels lines"]
    trigger: Int[Array, "*levels lines"]

    def leftness(self, xy: Float[Array, "2"]) -> Float[Array, " lines"]:
        x, y, end_x, end_y = self.ends.T
        return (x - xy[0]) * (end_y - y) - (y - xy[1]) * (end_x - x)

    def crossing(self, xy: Float[Array, "2"], move: Float[Array, "2"]) -> Float[Array, " lines"]:
        """The share of a move at which it changes sides of each line; infinite if it does not."""
        x, y, end_x, end_y = self.ends.T
        before, after = self.leftness(xy), self.leftness(xy + move)
        first, second = ((px - xy[0]) * move[1] - (py - xy[1]) * move[0] for px, py in ((x, y), (end_x, end_y)))
        return jnp.where(
            ((before > 0) != (after > 0)) & (first * second <= 0), safe_divide(before, before - after), jnp.inf
        )

    def touched(self, xy: Float[Array, "2"], radius: Float[Array, ""]) -> Bool[Array, " lines"]:
        x, y, end_x, end_y = self.ends.T
        wide, tall = jnp.abs(end_x - x), jnp.abs(end_y - y)
        return (
            (jnp.abs(x + end_x - 2 * xy[0]) < 2 * radius + wide)
            & (jnp.abs(y + end_y - 2 * xy[1]) < 2 * radius + tall)
            & (jnp.abs(self.leftness(xy)) < radius * (wide + tall))
        )


class Footprints(struct.PyTreeNode):
    """Notes where actors begin the tick, so that whichever stages move them, their paths are known."""

    slots = 0
    writes = ("events.origin_x", "events.origin_y")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        x, y, _ = lax.stop_gradient(state.entities.position[: world.kinds.pool_ends[Pool.ACTORS]]).T
        return state.replace(events=state.events | {"origin_x": x, "origin_y": y})


class Triggers(struct.PyTreeNode):
    """Sets `events["triggered"]`, for each trigger, to 1 + the slot of whoever set it off."""

    lines: Tripwires
    lock: Int[Array, "levels triggers"]  # bits of `keys`, of which a player needs one; 0 for none
    once: Bool[Array, "levels triggers"]
    sector: Int[Array, "levels triggers"] | None  # whose floor sets it off, or -1
    bosses: Int[Array, "levels bosses 2"] | None  # a kind and a trigger, or -1
    keys: tuple[str, ...] = struct.field(pytree_node=False)  # attributes
    causes: int = struct.field(pytree_node=False)  # those of any line
    slots: int = struct.field(pytree_node=False)
    victims: Int[Array, "levels victims 2"] | None = None  # as `bosses`, for kinds whose every death counts

    tunable = ()
    writes = ("events.triggered", "entities.attributes.use_held")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players, held = state.entities.head(world.seats), action.use > 0.5
        alive = players.activity < Activity.DEATH
        own, world, fixed = lax.stop_gradient((self, world, state))
        level = state.terrain.index
        lines, triggered = level_row(own.lines, level), state.events["triggered"]
        if self.causes & (Cause.PLAYER_WALK | Cause.MONSTER_WALK | Cause.MONSTER_USE):
            triggered = _walk(world, fixed, lines, triggered)
        if self.causes & Cause.PLAYER_USE:
            presses = alive & held & (players.attributes["use_held"] == 0)
            triggered = if_any_in_batch(
                presses, lambda found: _point(world, fixed, lines, presses, False, found), triggered
            )
        if self.causes & Cause.SHOT and "fired" in state.events:
            fired = state.events["fired"]
            triggered = if_any_in_batch(fired, lambda found: _point(world, fixed, lines, fired, True, found), triggered)
        if self.sector is not None:
            terrain = cast(SectorTerrain, world.terrain)
            stands = alive & (players.position[:, 2] <= terrain.span_at(fixed.terrain, players.cell)[0])
            under = jnp.where(stands, take(terrain.cell_sector, players.cell), 0)
            enters = under[:, None] == level_row(self.sector, level)[None]
            triggered = jnp.maximum(
                triggered, jnp.max(enters * (1 + jnp.arange(world.seats, dtype=jnp.int32)[:, None]), 0)
            )
        if self.bosses is not None:
            kind, trigger = level_row(self.bosses, level).T
            triggered = triggered.at[trigger].max(_all_dead(world, state, kind).astype(jnp.int32))
        if self.victims is not None:
            kind, trigger = level_row(self.victims, level).T
            triggered = triggered.at[trigger].max(_just_died(world, state, kind).astype(jnp.int32))

        allowed = ~(level_row(self.once, level) & (state.terrain.fired_at > 0))
        if self.keys:
            carried = sum((players.attributes[name] > 0) << bit for bit, name in enumerate(self.keys))
            lock, who = level_row(self.lock, level), jnp.clip(triggered - 1, 0, world.seats)
            allowed &= (lock == 0) | (lock & take(jnp.append(carried, 0), who) != 0)
        entities = state.entities.with_head(use_held=held)
        return state.replace(entities=entities, events=state.events | {"triggered": triggered * allowed})


def _walk(world: World, state: State, lines: Tripwires, triggered: Int[Array, " triggers"]) -> Int[Array, " triggers"]:
    """A monster uses a line that its next stride would bump into."""
    origins = jnp.stack([state.events["origin_x"], state.events["origin_y"]], axis=1)
    actors = state.entities.head(len(origins))
    moves = actors.position[:, :2] - origins

    def sets_off(slot: Int[Array, ""]) -> Bool[Array, " lines"]:
        origin, move, is_player = take(origins, slot), take(moves, slot), slot < world.seats
        in_front = lines.leftness(origin) <= 0
        walks = lines.causes & jnp.where(is_player, int(Cause.PLAYER_WALK), int(Cause.MONSTER_WALK)) != 0
        walks &= (in_front | (lines.causes & int(Cause.FRONT_ONLY) == 0)) & (lines.crossing(origin, move) <= 1)
        bumps = in_front & lines.touched(origin + 2 * move, take(world.kinds.radius, take(actors.kind, slot)))
        walking = ~is_player & (take(actors.activity, slot) == Activity.MOVE)
        return walks | (bumps & walking & (lines.causes & int(Cause.MONSTER_USE) != 0))

    def note(slot: Int[Array, ""], exists: Bool[Array, ""], who: Int[Array, " lines"]) -> Int[Array, " lines"]:
        return jnp.where(sets_off(slot) & exists, jnp.minimum(who, slot), who)

    # What was born in this tick came from nowhere.
    moved = actors.active & (actors.activity < Activity.DEATH) & jnp.any(moves != 0, axis=1)
    moved &= jnp.all(jnp.abs(moves) < USE_REACH, axis=1)
    nobody = jnp.full(lines.trigger.shape, len(origins), jnp.int32)
    who = for_each_true(moved, note, nobody)
    return if_any_in_batch(who < nobody, lambda old: old.at[lines.trigger].max((who + 1) * (who < nobody)), triggered)


def _point(
    world: World, state: State, lines: Tripwires, acts: Bool[Array, " seats"], shoots: bool, triggered: Array
) -> Int[Array, " triggers"]:
    """The nearest line ahead of each player. A shot needs a free path at its height, and a hand any opening."""
    terrain, players, slots = cast(SectorTerrain, world.terrain), state.entities.head(len(acts)), jnp.arange(len(acts))
    length, cause = (_SHOT_REACH, Cause.SHOT) if shoots else (USE_REACH, Cause.PLAYER_USE)
    xy, ahead = players.position[:, :2], jnp.stack([jnp.cos(players.yaw), jnp.sin(players.yaw)], axis=1)
    shares = jnp.where(lines.causes[None] & int(cause) != 0, jax.vmap(lines.crossing)(xy, ahead * length), jnp.inf)
    line, share = jnp.argmin(shares, axis=1), jnp.min(shares, axis=1)
    acts &= share <= 1
    distance = jnp.where(acts, jnp.maximum(share * length - _HAIR, 0), 0)[:, None]

    def clear(acts: Bool[Array, " seats"]) -> Bool[Array, " seats"]:
        if shoots:
            ray = jnp.column_stack([ahead, jnp.tan(players.pitch)]) * distance
            return acts & (
                terrain.trace(state.terrain, players.cell, muzzle_of(world, state, slots), ray, STOPS_SHOTS) >= 1
            )
        in_front = take(jax.vmap(lines.leftness)(xy), (slots, line)) <= 0
        free = terrain.reach(state.terrain, players.cell, xy, ahead * distance)
        return acts & in_front & ((free >= 1) | (distance[:, 0] == 0))

    return triggered.at[take(lines.trigger, line)].max(
        (if_any_in_batch(acts, clear, acts) * (slots + 1)).astype(jnp.int32)
    )


def _just_died(world: World, state: State, kind: Int[Array, " victims"]) -> Bool[Array, " victims"]:
    """One of each kind died in the last tick. This tick's damage comes after the triggers."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    died = actors.active & (actors.activity >= Activity.DEATH) & (actors.since == state.tick - 1)
    return jnp.any(died[None] & (actors.kind[None] == kind[:, None]), axis=1)


def _all_dead(world: World, state: State, kind: Int[Array, " bosses"]) -> Bool[Array, " bosses"]:
    """None of each kind is alive, and one has finished dying."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    among, dead = actors.active[None] & (actors.kind[None] == kind[:, None]), actors.activity >= Activity.DEATH
    lies = dead & (
        state.tick - actors.since >= take(world.kinds.clips.length, clip_of(actors.kind, actors.activity)) - 2
    )
    return jnp.any(among & lies[None], axis=1) & ~jnp.any(among & ~dead[None], axis=1)
