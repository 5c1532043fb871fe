"""The stage that advances the floors and ceilings that scripts and rules have set moving, and carries the bodies.

ViZDoom advances the planes before it runs the scripts, and then gives those that a script has just started their first
step. So a world has this stage twice. All floors take their step at once, and then all ceilings.
"""

from typing import NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import for_each_true
from jaxworld.ops.surrogates import gradient_only
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import HURT
from jaxworld.stages.context import BuildContext
from jaxworld.stages.level.movers import CRUSH_INTERVAL, HEIGHT_TOLERANCE, Bodies, is_in_box
from jaxworld.stages.player.movement import CROUCH
from jaxworld.terrain.sectors.changes import AT_REST, PlaneMoves, Waggles
from jaxworld.terrain.sectors.terrain import MoverMap, SectorTerrain

_MAX_RIDING_SPEED = 9.0  # units per tick; a floor that drops this fast leaves the bodies on it to fall
_FAR = 1e9  # units
# A waggle swells for a second, and for this many ticks more for each unit of its amplitude.
_SWELL_TICKS_PER_UNIT = 3 * TICKS_PER_SECOND * 8 / 255


class PlaneTable(NamedTuple):
    """Where each mover that scripts and rules can move is."""

    plane: Int[Array, "*levels planes"]  # an index for `SectorTerrain.height`; 0 for any other mover
    box: Float[Array, "*levels 4 planes"]  # units; the sector's minimum x and y, and then its maximum


class PlaneMotion(struct.PyTreeNode):
    """Moves planes by one step. Bodies ride on floors, and block a plane or are crushed. This has no gradient."""

    planes: PlaneTable
    only_new: bool = struct.field(pytree_node=False)  # it moves only the planes that have taken no step yet
    crushes: bool = struct.field(pytree_node=False)

    tunable = ()
    reads = paths(CROUCH)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        fields = ("entities.position", "entities.cell", "entities.floor", "terrain.shift", "terrain.changes")
        return paths(*fields, HURT) if self.crushes else fields

    @classmethod
    def build(cls, context: BuildContext, only_new: bool = False) -> Self | None:
        """Builds the stage if a script or a rule can move a plane."""
        planes = context.terrain.changing_planes
        if planes is None:
            return None
        return from_numpy(cls)(planes, only_new, context.terrain.has_crushers)

    @classmethod
    def build_for_new(cls, context: BuildContext) -> Self | None:
        """Builds the stage that follows the scripts and the rules."""
        return cls.build(context, only_new=True)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        moves = state.terrain.changes.moves
        only_new = jnp.array(self.only_new)
        stage = self.replace(only_new=False)  # so that both stages share one kernel
        is_due = moves.has_new if self.only_new else moves.has_moving
        entities = state.entities
        hurt = HURT.read(entities) if self.crushes and HURT.is_in(entities) else None
        outputs = _Outputs(entities.position, entities.floor, hurt, state.terrain.shift, moves)
        outputs = if_any_in_batch(is_due, lambda old: _advance(stage, world, state, only_new, old), outputs)

        entities = entities.replace(position=outputs.position, floor=outputs.floor)
        if outputs.hurt is not None:
            entities = HURT.write(entities, outputs.hurt)
        changes = state.terrain.changes.replace(moves=outputs.moves)
        return state.replace(entities=entities, terrain=state.terrain.replace(shift=outputs.shift, changes=changes))


class _Outputs(NamedTuple):
    """The fields of the state that the stage changes."""

    position: Float[Array, "slots 3"]
    floor: Float[Array, " slots"]
    hurt: Float[Array, " actors"] | None
    shift: Float[Array, " movers"]
    moves: PlaneMoves


class _Scene(NamedTuple):
    """What the step of the floors hands to that of the ceilings."""

    shift: Float[Array, " movers"]
    age: Int[Array, " planes"]
    has_moving: Bool[Array, "2"]
    bodies: Bodies


@kernel
def _advance(stage: PlaneMotion, world: World, state: State, only_new: Bool[Array, ""], old: _Outputs) -> _Outputs:
    stage, world, detached = lax.stop_gradient((stage, world, state))
    moves = detached.terrain.changes.moves
    actors = world.kinds.pool_ends[Pool.ACTORS]
    bodies = Bodies(detached.entities.position[:, 2], detached.entities.floor, jnp.zeros(actors))

    def step(side: Int[Array, ""], exists: Bool[Array, ""], scene: _Scene) -> _Scene:
        is_due = exists & jnp.where(only_new, scene.age == 0, scene.age != AT_REST)
        return _Step(world, detached, stage.planes, scene, is_ceiling=side == 1).run(is_due)

    scene = _Scene(detached.terrain.shift, moves.age, moves.has_moving, bodies)
    scene = for_each_true(jnp.where(only_new, moves.has_new, moves.has_moving), step, scene)

    # The entities' heights keep the gradients that they came with.
    return _Outputs(
        position=old.position.at[:, 2].set(scene.bodies.z + gradient_only(old.position[:, 2])),
        floor=scene.bodies.floor + gradient_only(old.floor),
        hurt=None if old.hurt is None else old.hurt.at[:actors].add(scene.bodies.crush_damage),
        shift=scene.shift,
        moves=old.moves.replace(age=scene.age, has_moving=scene.has_moving, has_new=jnp.zeros(2, bool)),
    )


class _Footprint(NamedTuple):
    """The sectors that a body overlaps, before the step. A sector may be listed several times."""

    floor: Float[Array, " sectors"]
    ceiling: Float[Array, " sectors"]
    mover: Int[Array, " sectors"]  # of the floor if the floors take their step, and otherwise of the ceiling
    height: Float[Array, ""]  # of the body


class _Step:
    """One step of the floors, or of the ceilings. Nothing that it holds has a gradient."""

    def __init__(
        self, world: World, state: State, planes: PlaneTable, scene: _Scene, is_ceiling: Bool[Array, ""]
    ) -> None:
        self.world = world
        self.state = state
        self.scene = scene
        self.is_ceiling = is_ceiling
        self.closing = jnp.where(is_ceiling, -1.0, 1.0)  # the direction in which these planes leave less room
        self.terrain = cast(SectorTerrain, world.terrain).replace(shift=scene.shift)
        self.moves: PlaneMoves = state.terrain.changes.moves
        self.planes = level_row(planes, state.terrain.index)

    def run(self, is_due: Bool[Array, " planes"]) -> _Scene:
        """Moves those of the due planes that are on this side."""
        scene = self.scene
        is_on_side = (self.planes.plane & 1 == 1) == self.is_ceiling
        is_due &= is_on_side
        travel, arrives, is_waggle = self._plan_travel(is_due)
        travel = jnp.where(is_due, travel, 0)
        is_near = self._is_near(travel != 0)

        # A body holds up a plane that does not crush. It also stops a crusher from taking its last step.
        is_squeezing, crush_damage = self._find_squeezes(is_near, travel)
        is_held = is_squeezing if self.moves.crush is None else is_squeezing & (arrives | (self.moves.crush <= 0))
        travel = jnp.where(is_held & ~is_waggle, 0, travel)

        bodies = self._carry_bodies(is_near, travel)._replace(crush_damage=crush_damage)
        age = jnp.where(is_due, jnp.where(arrives, AT_REST, scene.age + 1), scene.age)
        side = self.is_ceiling.astype(jnp.int32)
        has_moving = scene.has_moving.at[side].set(jnp.any(is_on_side & (age != AT_REST)))
        return _Scene(scene.shift + jnp.pad(travel, (0, len(scene.shift) - len(travel))), age, has_moving, bodies)

    def _plan_travel(
        self, is_due: Bool[Array, " planes"]
    ) -> tuple[Float[Array, " planes"], Bool[Array, " planes"], Bool[Array, " planes"]]:
        """Returns how far each plane goes if nothing blocks it, whether its move then ends, and whether it waggles."""
        moves = self.moves
        to_goal = moves.goal - self.scene.shift[: len(moves.goal)]
        is_closing = is_due & (moves.velocity * self.closing > 0)

        def stop_at_other_plane(to_goal: Float[Array, " planes"]) -> Float[Array, " planes"]:
            floor, ceiling = self.terrain.span(self.planes.plane >> 1)
            return jnp.where(is_closing, self.closing * jnp.minimum(self.closing * to_goal, ceiling - floor), to_goal)

        remaining = if_any_in_batch(is_closing, stop_at_other_plane, to_goal)
        arrives = remaining * jnp.sign(moves.velocity) <= jnp.abs(moves.velocity)
        travel = jnp.where(arrives, remaining, moves.velocity)
        if moves.waggles is None:
            return travel, arrives, jnp.zeros_like(arrives)
        is_waggle = moves.waggles.amplitude > 0
        wave, ends = _evaluate_waggles(moves.waggles, self.scene.age + 1)
        return jnp.where(is_waggle, to_goal + wave, travel), jnp.where(is_waggle, ends, arrives), is_waggle

    def _is_near(self, is_moving: Bool[Array, " planes"]) -> Bool[Array, " slots"]:
        """Returns which bodies overlap the box round all the moving sectors."""
        low = [jnp.min(jnp.where(is_moving, self.planes.box[axis], _FAR)) for axis in (0, 1)]
        high = [jnp.max(jnp.where(is_moving, self.planes.box[axis], -_FAR)) for axis in (2, 3)]
        return is_in_box(self.world, self.state.entities, jnp.stack([*low, *high]))

    def _footprint(self, slot: Int[Array, ""]) -> _Footprint:
        entities = self.state.entities
        kind = take(entities.kind, slot)
        radius = take(self.world.kinds.radius, kind)
        position = take(entities.position, slot)
        sectors = self.terrain.sectors_under(self.state.terrain, take(entities.cell, slot), position, radius)
        mover = take(cast(MoverMap, self.terrain.moving).mover, 2 * sectors + self.is_ceiling.astype(jnp.int32))
        height = take(self.world.kinds.height, kind)
        if CROUCH.is_in(entities):
            crouch = take(CROUCH.read(entities), jnp.minimum(slot, self.world.seats - 1))
            height *= jnp.where(slot < self.world.seats, 1 - crouch, 1)
        return _Footprint(*self.terrain.span(sectors), mover, height)

    def _after(self, footprint: _Footprint, travel: Float[Array, " sectors"]) -> _Footprint:
        return footprint._replace(
            floor=footprint.floor + jnp.where(self.is_ceiling, 0, travel),
            ceiling=footprint.ceiling + jnp.where(self.is_ceiling, travel, 0),
        )

    def _find_squeezes(
        self, is_near: Bool[Array, " slots"], travel: Float[Array, " planes"]
    ) -> tuple[Bool[Array, " planes"], Float[Array, " actors"]]:
        """Returns which planes would leave a living body no room, and all the damage of crushing so far."""
        crush_damage = self.scene.bodies.crush_damage
        actors = self.state.entities.head(len(crush_damage))
        is_alive = (actors.activity < Activity.DEATH) & (actors.health > 0)
        is_crush_tick = (self.state.tick + self.world.spawner.head_start) % CRUSH_INTERVAL == 0

        def check(slot: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[Array, Array]) -> tuple[Array, Array]:
            before = self._footprint(slot)
            step = take(travel, before.mover)
            after = self._after(before, step)
            ceiling = jnp.min(after.ceiling)
            # A floor squeezes only what it lifts.
            floor_squeezes = (after.floor > jnp.max(before.floor)) & (ceiling - after.floor < after.height)
            ceiling_squeezes = ceiling - jnp.max(after.floor) < after.height
            squeezes = exists & (step * self.closing > 0) & jnp.where(self.is_ceiling, ceiling_squeezes, floor_squeezes)

            def record(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                is_squeezing, damage = carry
                mover = jnp.where(squeezes, before.mover, 0)
                hits = jnp.zeros_like(is_squeezing).at[mover].set(True).at[0].set(False)
                if self.moves.crush is not None:
                    amount = jnp.sum(jnp.where(hits & is_crush_tick, jnp.abs(self.moves.crush), 0))
                    damage = damage.at[slot].add(amount)
                return is_squeezing | hits, damage

            return if_any_in_batch(squeezes, record, carry)

        may_be_squeezed = is_near[: len(is_alive)] & is_alive & jnp.any(travel * self.closing > 0)
        return for_each_true(may_be_squeezed, check, (jnp.zeros(len(travel), bool), crush_damage))

    def _carry_bodies(self, is_near: Bool[Array, " slots"], travel: Float[Array, " planes"]) -> Bodies:
        """Returns the bodies' heights and floors after the planes have travelled."""

        def carry(slot: Int[Array, ""], exists: Bool[Array, ""], bodies: Bodies) -> Bodies:
            before = self._footprint(slot)
            step = take(travel, before.mover)
            after = self._after(before, step)
            z = take(bodies.z, slot)
            old_floor = take(bodies.floor, slot)
            is_on_body = old_floor > jnp.max(before.floor) + HEIGHT_TOLERANCE
            floor = jnp.maximum(jnp.max(after.floor), jnp.where(is_on_body, old_floor, -_FAR))

            is_dropped = jnp.any((step <= -_MAX_RIDING_SPEED) & (before.floor >= old_floor - HEIGHT_TOLERANCE))
            falls = is_dropped & ~self.is_ceiling & (slot < _count_falling_slots(self.world))
            z_in_air = jnp.maximum(jnp.minimum(z, jnp.min(after.ceiling) - after.height), floor)
            z = jnp.where((z <= old_floor) & ~falls, floor, z_in_air)

            at = jnp.where(exists & jnp.any(step != 0), slot, len(bodies.z))
            return bodies._replace(
                z=bodies.z.at[at].set(z, mode="drop"), floor=bodies.floor.at[at].set(floor, mode="drop")
            )

        return for_each_true(is_near, carry, self.scene.bodies)


def _count_falling_slots(world: World) -> int:
    """Returns the leading slots to which some stage applies gravity. The others never leave their floor."""
    if "falling" in world.stage_table:
        return world.kinds.pool_ends[Pool.ITEMS]
    return world.kinds.pool_ends[Pool.ACTORS if "behaviour" in world.stage_table else Pool.PLAYERS]


def _evaluate_waggles(waggles: Waggles, step: Int[Array, " planes"]) -> tuple[Float[Array, " planes"], Array]:
    """Returns how far above its rest each floor is after a step, counted from 1, and whether that step is its last."""
    steps = step.astype(float)
    swell = TICKS_PER_SECOND + jnp.floor(_SWELL_TICKS_PER_UNIT * waggles.amplitude + 1e-3)
    steps_left = jnp.where(waggles.ticks > 0, 2 * (swell + 1) + waggles.ticks.astype(float) - steps, _FAR)
    envelope = jnp.clip(jnp.minimum(steps, steps_left - 1) / swell, 0, 1)
    turns = waggles.phase + waggles.frequency * steps
    _, sine = cos_sin((turns - jnp.floor(turns)) * (2 * np.pi))
    return waggles.amplitude * envelope * sine, steps_left <= 0
