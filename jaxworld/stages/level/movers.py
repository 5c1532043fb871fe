"""Floors, ceilings and lights that move when a trigger orders it: doors, lifts, crushers and stairs."""

import enum
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import for_each_true
from jaxworld.ops.surrogates import gradient_only
from jaxworld.terrain.sectors.terrain import SectorTerrain

STAGE = "machinery"
FLOOR, CEILING, LIGHT = range(3)
_CRUSH_INTERVAL = 4  # ticks
_CRUSHING_SPEED = 1 / 8  # of one that slows
_LEVEL = 1e-2  # units within which two heights are one
_HUGE = 1e6


class Reference(enum.IntEnum):
    """What a height is measured from, at the moment of the order. All but the first four are among the neighbours'."""

    START = 0  # the plane's own height
    ZERO = 1
    FLOOR = 2
    CEILING = 3
    LOWEST_FLOOR = 4  # its own counts too
    HIGHEST_FLOOR = 5
    NEXT_FLOOR_UP = 6
    NEXT_FLOOR_DOWN = 7
    LOWEST_CEILING = 8
    HIGHEST_CEILING = 9


class Trait(enum.IntFlag):
    CYCLES = enum.auto()
    BOUNCES = enum.auto()  # turns back at a body
    TOGGLES = enum.auto()  # a player can turn it back
    SLOWS = enum.auto()  # while it crushes
    STOPS = enum.auto()  # halts a mover instead of starting it
    RESURFACES_FIRST = enum.auto()
    RESURFACES_LAST = enum.auto()


class Progress(enum.IntEnum):
    """A halted mover's is negative."""

    IDLE = 0
    GOING = 1
    WAITING = 2
    RETURNING = 3
    RESTING = 4


class Movers(NamedTuple):
    plane: Int[Array, "*levels movers"]  # FLOOR, CEILING or LIGHT
    sector: Int[Array, "*levels movers"]
    box: Float[Array, "*levels movers 4"]  # the sector's least x and y, then its greatest
    neighbours: Int[Array, "*levels movers neighbours"]  # sectors, or 0


class Orders(NamedTuple):
    """What a trigger tells one mover."""

    trigger: Int[Array, "*levels orders"]
    mover: Int[Array, "*levels orders"]  # 0 in a row that pads
    to: Int[Array, "*levels orders"]  # a Reference
    offset: Float[Array, "*levels orders"]
    back: Int[Array, "*levels orders"]
    direction: Float[Array, "*levels orders"]  # 1 or -1, and then it jumps to a goal on the other side; 0 for either
    speed: Float[Array, "*levels orders"]
    back_speed: Float[Array, "*levels orders"]
    wait: Int[Array, "*levels orders"]  # ticks before it goes back; -1 to stay
    crush: Float[Array, "*levels orders"]  # damage; with none, a body stops it
    traits: Int[Array, "*levels orders"]


class Motion(NamedTuple):
    """The stage's memory."""

    progress: Int[Array, " movers"]
    order: Int[Array, " movers"]
    goal: Float[Array, " movers"]
    home: Float[Array, " movers"]
    until: Int[Array, " movers"]  # the tick at which a wait ends


class _Works(NamedTuple):
    motion: Motion
    shift: Float[Array, " movers"]
    resurfaced: Bool[Array, " movers"]
    fired_at: Int[Array, " triggers"]


class _Riders(NamedTuple):
    z: Float[Array, " slots"]
    floor: Float[Array, " slots"]
    crushed: Float[Array, " actors"]


class Machinery(struct.PyTreeNode):
    """Movers go one after another, as in the game, and carry what stands on them. Their motion has no gradient."""

    movers: Movers
    orders: Orders

    tunable = ()
    writes = (
        *(f"entities.{name}" for name in ("position", "cell", "floor", "attributes.hurt")),
        *("terrain.shift", "terrain.resurfaced", "terrain.fired_at", f"memory.{STAGE}"),
    )

    def init(self, world: World, state: State) -> Motion:
        whole, real = (jnp.zeros(self.movers.plane.shape[1], dtype) for dtype in (jnp.int32, float))
        return Motion(whole, whole, real, real, whole)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own, fixed_world, fixed = lax.stop_gradient((self, world, state))
        ground, entities, job = fixed.terrain, state.entities, _Job(own, fixed_world, fixed)
        works = _Works(fixed.memory[STAGE], ground.shift, ground.resurfaced, ground.fired_at)
        works = if_any_in_batch(state.events["triggered"] > 0, job.obey_all, works)

        progress = works.motion.progress
        waited = ((progress == Progress.WAITING) | (progress == Progress.RESTING)) & (state.tick >= works.motion.until)
        moving = (progress == Progress.GOING) | (progress == Progress.RETURNING)
        works = works._replace(motion=works.motion._replace(progress=jnp.where(waited, progress % 4 + 1, progress)))
        actors = world.kinds.pool_ends[Pool.ACTORS]
        riders = _Riders(fixed.entities.position[:, 2], fixed.entities.floor, jnp.zeros(actors))
        works, riders = for_each_true(moving, job.move, (works, riders))

        z, floor = riders.z + gradient_only(entities.position[:, 2]), riders.floor + gradient_only(entities.floor)
        entities = entities.replace(position=entities.position.at[:, 2].set(z), floor=floor)
        if "hurt" in entities.attributes:
            entities = entities.with_head(hurt=entities.attributes["hurt"][:actors] + riders.crushed)
        ground = state.terrain.replace(shift=works.shift, resurfaced=works.resurfaced, fired_at=works.fired_at)
        return state.replace(entities=entities, terrain=ground, memory=state.memory | {STAGE: works.motion})


class _Job:
    """One tick's work, without gradients."""

    def __init__(self, stage: Machinery, world: World, state: State) -> None:
        self.stage, self.world, self.state = stage, world, state
        self.terrain = cast(SectorTerrain, world.terrain)

    def _row(self, tables: Movers | Orders, index: Int[Array, ""]) -> Movers | Orders:
        level = self.state.terrain.index if len(tables[0]) > 1 else 0
        return jax.tree.map(lambda table: take(table, (level, index)), tables)

    def _mover(self, works: _Works, index: Int[Array, ""]) -> tuple[Movers, SectorTerrain, Float[Array, ""]]:
        """Its row, the terrain as it is now, and its height. A light's height is its shift."""
        mover, now = cast(Movers, self._row(self.stage.movers, index)), self.terrain.replace(shift=works.shift)
        height = now.height(2 * mover.sector + (mover.plane == CEILING))
        return mover, now, jnp.where(mover.plane == LIGHT, take(works.shift, index), height)

    def obey_all(self, works: _Works) -> _Works:
        trigger, mover = level_row((self.stage.orders.trigger, self.stage.orders.mover), self.state.terrain.index)
        return for_each_true((mover > 0) & (take(self.state.events["triggered"], trigger) > 0), self._obey, works)

    def _obey(self, index: Int[Array, ""], exists: Bool[Array, ""], works: _Works) -> _Works:
        order = cast(Orders, self._row(self.stage.orders, index))
        mover, now, height = self._mover(works, order.mover)
        old = jax.tree.map(lambda field: take(field, order.mover), works.motion)
        heights = _references(now, mover, height)
        low = jnp.where(mover.plane == CEILING, heights[Reference.FLOOR], -_HUGE)
        high = jnp.where(mover.plane == FLOOR, heights[Reference.CEILING], _HUGE)
        goal = jnp.clip(take(heights, order.to) + order.offset, low, high)
        home = jnp.clip(take(heights, order.back), low, high)

        stops = _has(order, Trait.STOPS)
        starts = ~stops & (old.progress == Progress.IDLE)
        flips = jnp.where(stops, old.progress > 0, old.progress < 0)
        by_player = take(self.state.events["triggered"], order.trigger) <= self.world.seats
        turns = _has(order, Trait.TOGGLES) & (old.progress > 0) & (by_player | (old.progress == Progress.RETURNING))
        turns &= take(self.stage.orders.wait, (self.state.terrain.index, old.order)) >= 0
        turned = jnp.where(old.progress == Progress.RETURNING, Progress.GOING, Progress.RETURNING)
        kept = old._replace(progress=jnp.where(flips, -old.progress, jnp.where(turns, turned, old.progress)))
        new = Motion(jnp.int32(Progress.GOING), index, goal, home, old.until)

        acts = exists & (starts | flips | turns)
        at, trigger = (jnp.where(acts, place, 2**30) for place in (order.mover, order.trigger))
        motion = jax.tree.map(
            lambda field, *pair: field.at[at].set(jnp.where(starts, *pair), mode="drop"), works.motion, new, kept
        )
        return works._replace(
            motion=motion,
            resurfaced=works.resurfaced.at[at].max(_has(order, Trait.RESURFACES_FIRST), mode="drop"),
            fired_at=works.fired_at.at[trigger].set(self.state.tick + 1, mode="drop"),
        )

    def move(
        self, index: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[_Works, _Riders]
    ) -> tuple[_Works, _Riders]:
        (works, riders), tick = carry, self.state.tick
        motion = jax.tree.map(lambda field: take(field, index), works.motion)
        order = cast(Orders, self._row(self.stage.orders, motion.order))
        mover, _, height = self._mover(works, index)
        going = motion.progress == Progress.GOING
        left = jnp.where(going, motion.goal, motion.home) - height
        # A mover that slowed keeps its pace until it turns, and `until` is free to say so.
        speed = jnp.where(going, jnp.where(motion.until < 0, _CRUSHING_SPEED, order.speed), order.back_speed)
        arrives = (jnp.abs(left) <= speed) | (going & (left * order.direction < 0))
        travel = exists * jnp.where(arrives, left, jnp.sign(left) * speed)

        shift = works.shift.at[index].add(travel)
        carried, squeezed = self._carry(riders, mover, height, travel, shift)
        meets = jnp.any(squeezed)
        blocked = meets & (order.crush == 0)
        hurts = (tick + self.world.spawner.head_start) % _CRUSH_INTERVAL == 0
        carried = carried._replace(crushed=riders.crushed + hurts * squeezed * order.crush)
        riders = jax.tree.map(lambda *pair: jnp.where(blocked, *pair), riders, carried)

        arrives &= ~blocked
        rests = jnp.where(_has(order, Trait.CYCLES), Progress.RESTING, Progress.IDLE)
        arrived = jnp.where(going, jnp.where(order.wait >= 0, Progress.WAITING, Progress.IDLE), rests)
        arrived = jnp.where((arrived > 0) & (order.wait == 0), arrived % 4 + 1, arrived)
        bounces = blocked & _has(order, Trait.BOUNCES)
        progress = jnp.where(arrives, arrived, jnp.where(bounces, 4 - motion.progress, motion.progress))
        until = jnp.where(arrives, tick + order.wait, jnp.where(meets & _has(order, Trait.SLOWS), -1, motion.until))
        at = jnp.where(exists, index, 2**30)
        works = works._replace(
            motion=works.motion._replace(
                progress=works.motion.progress.at[at].set(progress.astype(jnp.int32), mode="drop"),
                until=works.motion.until.at[at].set(until, mode="drop"),
            ),
            shift=jnp.where(blocked, works.shift, shift),
            resurfaced=works.resurfaced.at[at].max(arrives & _has(order, Trait.RESURFACES_LAST), mode="drop"),
        )
        return works, riders

    def _carry(
        self, riders: _Riders, mover: Movers, height: Float[Array, ""], travel: Float[Array, ""], shift: Array
    ) -> tuple[_Riders, Bool[Array, " actors"]]:
        """Where entities are after the move, and which living ones it leaves no room for."""
        world, entities, actors = self.world, self.state.entities, len(riders.crushed)
        after = self.state.replace(terrain=self.state.terrain.replace(shift=shift))
        (x, y, _), radius = entities.position.T, take(world.kinds.radius, entities.kind)
        slots, shots, is_floor = jnp.arange(len(x)), world.kinds.slots(Pool.PROJECTILES), mover.plane == FLOOR
        living = (slots < actors) & (entities.activity < Activity.DEATH) & (entities.health > 0)
        closes = jnp.where(is_floor, travel > 0, travel < 0)
        near = (x + radius > mover.box[0]) & (y + radius > mover.box[1])
        near &= (x - radius < mover.box[2]) & (y - radius < mover.box[3])
        near &= entities.active & ((slots < shots.start) | (slots >= shots.stop)) & (mover.plane != LIGHT)
        near &= jnp.where(
            is_floor, (travel != 0) & (riders.floor <= jnp.maximum(height, height + travel) + _LEVEL), closes & living
        )

        def settle(
            slot: Int[Array, ""], exists: Bool[Array, ""], found: tuple[_Riders, Array]
        ) -> tuple[_Riders, Array]:
            kind, z, floor = (take(field, slot) for field in (entities.kind, riders.z, riders.floor))
            footing = footing_of(world, after, kind, take(entities.position, slot))
            limits = jnp.abs(jnp.where(is_floor, footing.floor, footing.ceiling) - height - travel) < _LEVEL
            follows = is_floor & (limits | (jnp.abs(floor - height) < _LEVEL))
            new_floor = jnp.where(follows, footing.floor, floor)
            tall = take(world.kinds.height, kind)
            new_z = jnp.where(z <= floor, new_floor, jnp.maximum(jnp.minimum(z, footing.ceiling - tall), new_floor))
            tight = closes & limits & take(living, slot) & (footing.ceiling - footing.floor < tall)
            at = jnp.where(exists, slot, len(x))
            moved = found[0]._replace(
                z=found[0].z.at[at].set(new_z, mode="drop"), floor=found[0].floor.at[at].set(new_floor, mode="drop")
            )
            return moved, found[1].at[at].set(tight, mode="drop")

        return for_each_true(near, settle, (riders, jnp.zeros(actors, bool)))


def _has(order: Orders, trait: Trait) -> Bool[Array, ""]:
    return order.traits & int(trait) != 0


def _references(terrain: SectorTerrain, mover: Movers, height: Float[Array, ""]) -> Float[Array, " references"]:
    """Where no neighbour has the height that is asked for, the sector's own stands in."""
    (floor, ceiling), (floors, ceilings) = terrain.span(mover.sector), terrain.span(mover.neighbours)
    real = mover.neighbours > 0

    def least(heights: Array, among: Array, own: Array) -> Array:
        return jnp.where(jnp.any(among), jnp.min(jnp.where(among, heights, _HUGE)), own)

    return jnp.stack(
        [
            *(height, jnp.zeros_like(height), floor, ceiling),
            jnp.minimum(least(floors, real, floor), floor),
            -least(-floors, real, -floor),
            least(floors, real & (floors > floor + _LEVEL), floor),
            -least(-floors, real & (floors < floor - _LEVEL), -floor),
            least(ceilings, real, ceiling),
            -least(-ceilings, real, -ceiling),
        ]
    )
