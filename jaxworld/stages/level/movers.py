"""The stage for floors, ceilings and lights that triggers set in motion: doors, lifts, crushers and stairs.

A mover is one floor, ceiling or light that some trigger can change. A command is what one trigger tells one mover.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import for_each_true
from jaxworld.ops.surrogates import gradient_only
from jaxworld.stages.attributes import HURT
from jaxworld.stages.context import BuildContext, padded_columns
from jaxworld.stages.level.triggers import TRIGGERED, firing_time
from jaxworld.terrain.sectors.changes import AT_REST
from jaxworld.terrain.sectors.terrain import SectorTerrain

if TYPE_CHECKING:
    from jaxworld.worlds.build.specials import LevelSpecials

Table = TypeVar("Table", "MoverTable", "MoverCommands")

FLOOR, CEILING, LIGHT = range(3)  # what a mover moves

CRUSH_INTERVAL = 4  # ticks between two hits of a crusher
_SLOW_CRUSH_SPEED = 1 / 8  # units per tick, of a crusher that slows down on a body
HEIGHT_TOLERANCE = 1e-2  # units within which two heights count as equal
_UNBOUNDED = 1e6  # units
_OUT_OF_RANGE = 2**30  # an index at which a scatter writes nothing
_PADDING_COMMAND = (0, 0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0, 0.0, 0)  # the fields of MoverCommands


class HeightReference(enum.IntEnum):
    """What a command's height is measured from, at the moment when the command is given."""

    START = 0  # the mover's own height
    ZERO = 1
    FLOOR = 2  # of its own sector
    CEILING = 3
    LOWEST_FLOOR = 4  # among the neighbouring sectors and its own
    HIGHEST_FLOOR = 5  # this and the rest are among the neighbouring sectors only
    NEXT_FLOOR_UP = 6
    NEXT_FLOOR_DOWN = 7
    LOWEST_CEILING = 8
    HIGHEST_CEILING = 9


class MoverFlag(enum.IntFlag):
    """The options of a command."""

    CYCLES = enum.auto()  # goes back and forth until it is stopped
    BOUNCES = enum.auto()  # turns back at a body
    TOGGLES = enum.auto()  # a player can turn it back
    SLOWS = enum.auto()  # slows down while it crushes
    STOPS = enum.auto()  # pauses a mover instead of starting it
    RESURFACES_FIRST = enum.auto()  # the floor takes another sector's texture and damage as it starts
    RESURFACES_LAST = enum.auto()  # the same, as it arrives


# A mover follows this state machine:
#
#   IDLE        a command starts it           GOING
#   GOING       it reaches its goal           WAITING, or IDLE if the command has no wait
#   WAITING     the wait ends                 RETURNING
#   RETURNING   it is back home               RESTING if it cycles, and otherwise IDLE
#   RESTING     the wait ends                 GOING
#
# A body that blocks it, or a player who toggles it, swaps GOING and RETURNING. A command that stops it negates its
# phase, and any other command restores it.


class MoverPhase(enum.IntEnum):
    """The states of the machine above."""

    IDLE = 0
    GOING = 1
    WAITING = 2
    RETURNING = 3
    RESTING = 4


class MoverTable(NamedTuple):
    """Where each mover is. Mover 0 is a placeholder that never moves."""

    plane: Int[Array, "*levels movers"]  # FLOOR, CEILING or LIGHT
    sector: Int[Array, "*levels movers"]
    box: Float[Array, "*levels movers 4"]  # units; the sector's minimum x and y, and then its maximum
    neighbours: Int[Array, "*levels movers neighbours"]  # sectors, padded with 0


class MoverCommands(NamedTuple):
    """What each trigger tells each of its movers."""

    trigger: Int[Array, "*levels commands"]
    mover: Int[Array, "*levels commands"]  # 0 in a padding row
    to: Int[Array, "*levels commands"]  # the HeightReference of the goal
    offset: Float[Array, "*levels commands"]  # units added to that
    back: Int[Array, "*levels commands"]  # the HeightReference that it returns to
    direction: Float[Array, "*levels commands"]  # 1 or -1, and then it jumps to a goal on the other side; 0 for either
    speed: Float[Array, "*levels commands"]  # units per tick
    back_speed: Float[Array, "*levels commands"]
    wait: Int[Array, "*levels commands"]  # ticks before it returns; -1 to stay
    crush: Float[Array, "*levels commands"]  # damage per hit; if it is 0, a body blocks the mover
    traits: Int[Array, "*levels commands"]  # MoverFlag bits


class MoverState(NamedTuple):
    """The stage's memory."""

    progress: Int[Array, " movers"]  # a MoverPhase, negated while the mover is stopped
    order: Int[Array, " movers"]  # the command that it follows
    goal: Float[Array, " movers"]  # a height
    home: Float[Array, " movers"]  # the height that it returns to
    until: Int[Array, " movers"]  # the tick at which its wait ends; -1 while it is slowed by crushing


class _Movers(NamedTuple):
    """What the stage changes besides entities: its memory, and three fields of the terrain's state."""

    memory: MoverState
    shift: Float[Array, " movers"]
    resurfaced: Bool[Array, " movers"]
    fired_at: Int[Array, " triggers"]


class Bodies(NamedTuple):
    """What moving planes change of the entities."""

    z: Float[Array, " slots"]
    floor: Float[Array, " slots"]
    crush_damage: Float[Array, " actors"]


class SectorMovers(struct.PyTreeNode):
    """Runs the movers one after another, as Doom does, and carries what stands on them. This has no gradient."""

    movers: MoverTable
    orders: MoverCommands

    tunable = ()
    reads = paths(TRIGGERED)
    writes = paths(
        "entities.position",
        "entities.cell",
        "entities.floor",
        HURT,
        "terrain.shift",
        "terrain.resurfaced",
        "terrain.fired_at",
        "memory",
    )

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some trigger moves something."""
        levels = context.terrain.specials
        if not any(level.commands for level in levels):
            return None
        max_neighbours = max(1, *(len(level.neighbours[sector]) for level in levels for sector, _ in level.movers))
        placeholder = (LIGHT, 0, [0.0] * 4, [0] * max_neighbours)
        movers = [[placeholder, *_mover_records(level, max_neighbours)] for level in levels]
        commands = [level.commands for level in levels]
        return cls(
            MoverTable(*padded_columns(movers, placeholder)), MoverCommands(*padded_columns(commands, _PADDING_COMMAND))
        )

    def init(self, world: World, state: State) -> MoverState:
        """Returns the initial memory, in which every mover is idle."""
        integers = jnp.zeros(self.movers.plane.shape[1], jnp.int32)
        heights = jnp.zeros(self.movers.plane.shape[1], float)
        return MoverState(progress=integers, order=integers, goal=heights, home=heights, until=integers)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str) -> State:
        stage, detached_world, detached = lax.stop_gradient((self, world, state))
        tick = _Tick(stage, detached_world, detached)
        terrain_state = detached.terrain
        movers = _Movers(
            detached.memory[stage_name], terrain_state.shift, terrain_state.resurfaced, terrain_state.fired_at
        )
        movers = if_any_in_batch(TRIGGERED.read(state) > 0, tick.apply_commands, movers)

        # A mover whose wait ends now first moves in the next tick.
        phase = movers.memory.progress
        is_moving = (phase == MoverPhase.GOING) | (phase == MoverPhase.RETURNING)
        is_waiting = (phase == MoverPhase.WAITING) | (phase == MoverPhase.RESTING)
        phase = jnp.where(is_waiting & (state.tick >= movers.memory.until), _phase_after_wait(phase), phase)
        movers = movers._replace(memory=movers.memory._replace(progress=phase))

        actors = world.kinds.pool_ends[Pool.ACTORS]
        bodies = Bodies(detached.entities.position[:, 2], detached.entities.floor, jnp.zeros(actors))
        movers, bodies = for_each_true(is_moving, tick.move, (movers, bodies))

        # The entities' heights keep the gradients that they came with.
        entities = state.entities
        z = bodies.z + gradient_only(entities.position[:, 2])
        floor = bodies.floor + gradient_only(entities.floor)
        entities = entities.replace(position=entities.position.at[:, 2].set(z), floor=floor)
        if HURT.is_in(entities):
            entities = HURT.write(entities, HURT.read(entities)[:actors] + bodies.crush_damage)
        return state.replace(
            entities=entities,
            terrain=state.terrain.replace(shift=movers.shift, resurfaced=movers.resurfaced, fired_at=movers.fired_at),
            memory=state.memory | {stage_name: movers.memory},
        )


class _Tick:
    """The steps of one tick. The stage, the world and the state that it holds have no gradients."""

    def __init__(self, stage: SectorMovers, world: World, state: State) -> None:
        self.stage = stage
        self.world = world
        self.state = state
        self.terrain = cast(SectorTerrain, world.terrain)

    def _row(self, table: Table, index: Int[Array, ""]) -> Table:
        level = self.state.terrain.index if len(table[0]) > 1 else 0
        return jax.tree.map(lambda column: take(column, (level, index)), table)

    def _height(self, movers: _Movers, mover: MoverTable, index: Int[Array, ""]) -> Float[Array, ""]:
        """Returns a mover's current height. That of a light is its shift."""
        height = self.terrain.replace(shift=movers.shift).height(2 * mover.sector + (mover.plane == CEILING))
        return jnp.where(mover.plane == LIGHT, take(movers.shift, index), height)

    def apply_commands(self, movers: _Movers) -> _Movers:
        """Gives the commands of this tick's triggers, one after another."""
        commands = self.stage.orders
        trigger, mover = level_row((commands.trigger, commands.mover), self.state.terrain.index)
        is_given = (mover > 0) & (take(TRIGGERED.read(self.state), trigger) > 0)
        return for_each_true(is_given, self._apply_command, movers)

    def _apply_command(self, index: Int[Array, ""], exists: Bool[Array, ""], movers: _Movers) -> _Movers:
        command = self._row(self.stage.orders, index)
        old = jax.tree.map(lambda field: take(field, command.mover), movers.memory)

        # An idle mover starts.
        is_stop = _has_flag(command, MoverFlag.STOPS)
        starts = ~is_stop & (old.progress == MoverPhase.IDLE)
        if _has_called_moves(self.state):
            starts &= ~_follows_call(self.state, command.mover)
        goal, home = self._goal_and_home(movers, command)
        started = MoverState(jnp.int32(MoverPhase.GOING), index, goal, home, old.until)

        # A busy one may pause, resume or turn back.
        pauses_or_resumes = jnp.where(is_stop, old.progress > 0, old.progress < 0)
        is_returning = old.progress == MoverPhase.RETURNING
        is_by_player = take(TRIGGERED.read(self.state), command.trigger) <= self.world.seats
        would_return = take(self.stage.orders.wait, (self.state.terrain.index, old.order)) >= 0
        turns_back = _has_flag(command, MoverFlag.TOGGLES) & (old.progress > 0) & would_return
        turns_back &= is_by_player | is_returning
        phase = jnp.where(turns_back, jnp.where(is_returning, MoverPhase.GOING, MoverPhase.RETURNING), old.progress)
        continued = old._replace(progress=jnp.where(pauses_or_resumes, -old.progress, phase))

        has_effect = exists & (starts | pauses_or_resumes | turns_back)
        mover = jnp.where(has_effect, command.mover, _OUT_OF_RANGE)
        trigger = jnp.where(has_effect, command.trigger, _OUT_OF_RANGE)

        def write(field: Array, if_started: Array, if_continued: Array) -> Array:
            return field.at[mover].set(jnp.where(starts, if_started, if_continued), mode="drop")

        return movers._replace(
            memory=jax.tree.map(write, movers.memory, started, continued),
            resurfaced=movers.resurfaced.at[mover].max(_has_flag(command, MoverFlag.RESURFACES_FIRST), mode="drop"),
            fired_at=movers.fired_at.at[trigger].set(firing_time(self.state), mode="drop"),
        )

    def _goal_and_home(self, movers: _Movers, command: MoverCommands) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Returns a command's two heights, limited so that a floor and its ceiling never cross."""
        mover = self._row(self.stage.movers, command.mover)
        height = self._height(movers, mover, command.mover)
        references = reference_heights(self.terrain.replace(shift=movers.shift), mover.sector, mover.neighbours, height)
        lowest = jnp.where(mover.plane == CEILING, references[HeightReference.FLOOR], -_UNBOUNDED)
        highest = jnp.where(mover.plane == FLOOR, references[HeightReference.CEILING], _UNBOUNDED)
        goal = jnp.clip(take(references, command.to) + command.offset, lowest, highest)
        return goal, jnp.clip(take(references, command.back), lowest, highest)

    def move(
        self, index: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[_Movers, Bodies]
    ) -> tuple[_Movers, Bodies]:
        """Advances one mover that is GOING or RETURNING."""
        movers, bodies = carry
        memory = jax.tree.map(lambda field: take(field, index), movers.memory)
        command = self._row(self.stage.orders, memory.order)
        mover = self._row(self.stage.movers, index)
        height = self._height(movers, mover, index)
        travel, arrives = _plan_travel(command, memory, height)
        travel = exists * travel
        shift = movers.shift.at[index].add(travel)

        # A body without room is crushed, or else it blocks the move.
        carried, is_squeezed = self._carry_bodies(bodies, mover, height, travel, shift)
        hits_body = jnp.any(is_squeezed)
        is_blocked = hits_body & (command.crush == 0)
        is_crush_tick = (self.state.tick + self.world.spawner.head_start) % CRUSH_INTERVAL == 0
        carried = carried._replace(crush_damage=bodies.crush_damage + is_crush_tick * is_squeezed * command.crush)
        bodies = jax.tree.map(lambda old, new: jnp.where(is_blocked, old, new), bodies, carried)

        arrives &= ~is_blocked
        bounces = is_blocked & _has_flag(command, MoverFlag.BOUNCES)
        phase = jnp.where(bounces, MoverPhase.GOING + MoverPhase.RETURNING - memory.progress, memory.progress)
        phase = jnp.where(arrives, _phase_on_arrival(command, memory.progress), phase)
        until = jnp.where(hits_body & _has_flag(command, MoverFlag.SLOWS), -1, memory.until)
        until = jnp.where(arrives, jnp.maximum(self.state.tick + command.wait, 0), until)

        at = jnp.where(exists, index, _OUT_OF_RANGE)
        resurfaces = arrives & _has_flag(command, MoverFlag.RESURFACES_LAST)
        movers = movers._replace(
            memory=movers.memory._replace(
                progress=movers.memory.progress.at[at].set(phase.astype(jnp.int32), mode="drop"),
                until=movers.memory.until.at[at].set(until, mode="drop"),
            ),
            shift=jnp.where(is_blocked, movers.shift, shift),
            resurfaced=movers.resurfaced.at[at].max(resurfaces, mode="drop"),
        )
        return movers, bodies

    def _carry_bodies(
        self, bodies: Bodies, mover: MoverTable, height: Float[Array, ""], travel: Float[Array, ""], shift: Array
    ) -> tuple[Bodies, Bool[Array, " actors"]]:
        """Returns the entities' heights after a mover has travelled, and which living ones it leaves no room for."""
        kinds = self.world.kinds
        entities = self.state.entities
        actors = len(bodies.crush_damage)
        state_after = self.state.replace(terrain=self.state.terrain.replace(shift=shift))
        is_floor = mover.plane == FLOOR
        is_closing = jnp.where(is_floor, travel > 0, travel < 0)
        is_alive = (
            (jnp.arange(len(entities.id)) < actors) & (entities.activity < Activity.DEATH) & (entities.health > 0)
        )
        may_ride = (travel != 0) & (bodies.floor <= jnp.maximum(height, height + travel) + HEIGHT_TOLERANCE)
        is_affected = is_in_box(self.world, entities, mover.box) & (mover.plane != LIGHT)
        is_affected &= jnp.where(is_floor, may_ride, is_closing & is_alive)

        def adjust(slot: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[Bodies, Array]) -> tuple[Bodies, Array]:
            kind = take(entities.kind, slot)
            body_height = take(kinds.height, kind)
            z = take(bodies.z, slot)
            floor = take(bodies.floor, slot)
            footing = find_footing(self.world, state_after, kind, take(entities.position, slot))
            limit = jnp.where(is_floor, footing.floor, footing.ceiling)
            mover_is_limit = jnp.abs(limit - height - travel) < HEIGHT_TOLERANCE
            floor_changes = is_floor & (mover_is_limit | (jnp.abs(floor - height) < HEIGHT_TOLERANCE))
            new_floor = jnp.where(floor_changes, footing.floor, floor)
            z_in_air = jnp.maximum(jnp.minimum(z, footing.ceiling - body_height), new_floor)
            new_z = jnp.where(z <= floor, new_floor, z_in_air)
            lacks_room = footing.ceiling - footing.floor < body_height
            squeezes = is_closing & mover_is_limit & take(is_alive, slot) & lacks_room

            adjusted, is_squeezed = carry
            at = jnp.where(exists, slot, len(entities.id))
            adjusted = adjusted._replace(
                z=adjusted.z.at[at].set(new_z, mode="drop"), floor=adjusted.floor.at[at].set(new_floor, mode="drop")
            )
            return adjusted, is_squeezed.at[at].set(squeezes, mode="drop")

        return for_each_true(is_affected, adjust, (bodies, jnp.zeros(actors, bool)))


def is_in_box(world: World, entities: Entities, box: Float[Array, "4"]) -> Bool[Array, " slots"]:
    """Returns which entities, apart from projectiles, overlap a box: its minimum x and y, and then its maximum."""
    x, y, _ = entities.position.T
    radius = take(world.kinds.radius, entities.kind)
    overlaps = (x + radius > box[0]) & (y + radius > box[1])
    overlaps &= (x - radius < box[2]) & (y - radius < box[3])
    slots = jnp.arange(len(x))
    projectiles = world.kinds.slots(Pool.PROJECTILES)
    is_body = entities.active & ((slots < projectiles.start) | (slots >= projectiles.stop))
    return overlaps & is_body


def is_busy(state: State, mover: Int[Array, "*n"]) -> Bool[Array, "*n"]:
    """Returns whether movers are following a trigger's command, or a call from a script or a rule."""
    busy = _follows_call(state, mover) if _has_called_moves(state) else jnp.zeros(mover.shape, bool)
    for memory in state.memory.values():
        if isinstance(memory, MoverState):
            busy |= _entry_or(memory.progress, mover, MoverPhase.IDLE.value) != MoverPhase.IDLE
    return busy


def _has_called_moves(state: State) -> bool:
    return state.terrain.changes is not None and state.terrain.changes.moves is not None


def _follows_call(state: State, mover: Int[Array, "*n"]) -> Bool[Array, "*n"]:
    return _entry_or(state.terrain.changes.moves.age, mover, AT_REST) != AT_REST


def _entry_or(field: Int[Array, " leading"], mover: Int[Array, "*n"], default: int) -> Int[Array, "*n"]:
    """Reads a field that only the leading movers have."""
    return jnp.where(mover < len(field), take(field, jnp.minimum(mover, len(field) - 1)), default)


def _mover_records(level: LevelSpecials, max_neighbours: int) -> list[tuple[Any, ...]]:
    """Returns the fields of `MoverTable` for each mover of one level."""
    boxes = level.layout.sector_boxes().tolist()
    records = []
    for sector, plane in level.movers:
        neighbours = [level.first_sector + neighbour for neighbour in level.neighbours[sector]]
        neighbours += [0] * (max_neighbours - len(neighbours))
        records.append((plane, level.first_sector + sector, boxes[sector], neighbours))
    return records


def _has_flag(command: MoverCommands, flag: MoverFlag) -> Bool[Array, ""]:
    return command.traits & int(flag) != 0


def _plan_travel(
    command: MoverCommands, memory: MoverState, height: Float[Array, ""]
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """Returns how far a mover goes in this tick if nothing blocks it, and whether it then arrives."""
    is_going = memory.progress == MoverPhase.GOING
    remaining = jnp.where(is_going, memory.goal, memory.home) - height
    # A crusher that has slowed down stays slow until it turns.
    speed = jnp.where(is_going, jnp.where(memory.until < 0, _SLOW_CRUSH_SPEED, command.speed), command.back_speed)
    arrives = (jnp.abs(remaining) <= speed) | (is_going & (remaining * command.direction < 0))
    return jnp.where(arrives, remaining, jnp.sign(remaining) * speed), arrives


def _phase_after_wait(phase: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Maps WAITING to RETURNING, and RESTING to GOING."""
    return phase % 4 + 1


def _phase_on_arrival(command: MoverCommands, phase: Int[Array, ""]) -> Int[Array, ""]:
    at_goal = jnp.where(command.wait >= 0, MoverPhase.WAITING, MoverPhase.IDLE)
    at_home = jnp.where(_has_flag(command, MoverFlag.CYCLES), MoverPhase.RESTING, MoverPhase.IDLE)
    phase = jnp.where(phase == MoverPhase.GOING, at_goal, at_home)
    return jnp.where((phase > 0) & (command.wait == 0), _phase_after_wait(phase), phase)


def reference_heights(
    terrain: SectorTerrain, sector: Int[Array, ""], neighbours: Int[Array, " neighbours"], height: Float[Array, ""]
) -> Float[Array, " references"]:
    """Returns the height of every HeightReference. Where no neighbour qualifies, the sector's own height stands in."""
    floor, ceiling = terrain.span(sector)
    floors, ceilings = terrain.span(neighbours)
    exists = neighbours > 0

    def lowest(heights: Array, mask: Array, default: Array) -> Array:
        return jnp.where(jnp.any(mask), jnp.min(jnp.where(mask, heights, _UNBOUNDED)), default)

    def highest(heights: Array, mask: Array, default: Array) -> Array:
        return -lowest(-heights, mask, -default)

    references = {
        HeightReference.START: height,
        HeightReference.ZERO: jnp.zeros_like(height),
        HeightReference.FLOOR: floor,
        HeightReference.CEILING: ceiling,
        HeightReference.LOWEST_FLOOR: jnp.minimum(lowest(floors, exists, floor), floor),
        HeightReference.HIGHEST_FLOOR: highest(floors, exists, floor),
        HeightReference.NEXT_FLOOR_UP: lowest(floors, exists & (floors > floor + HEIGHT_TOLERANCE), floor),
        HeightReference.NEXT_FLOOR_DOWN: highest(floors, exists & (floors < floor - HEIGHT_TOLERANCE), floor),
        HeightReference.LOWEST_CEILING: lowest(ceilings, exists, ceiling),
        HeightReference.HIGHEST_CEILING: highest(ceilings, exists, ceiling),
    }
    return jnp.stack([references[reference] for reference in HeightReference])
