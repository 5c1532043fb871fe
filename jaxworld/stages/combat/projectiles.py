"""The stage that moves projectiles and finds what they hit."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT, Attribute, Event, paths
from jaxworld.core.kinds import Activity, Kinds, Pool
from jaxworld.core.protocols import STOPS_PROJECTILES, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin, vector_angle, wrap_angle
from jaxworld.ops.indexing import add_at, take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng, hash32
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKER, HOMING_TARGET
from jaxworld.stages.collision import Boxes
from jaxworld.stages.combat.attacks import INFLICT_WRITES, Attacks, inflict, shootable_boxes
from jaxworld.stages.context import BuildContext
from jaxworld.stages.surrogates import add_soft_hits, soft_overlap

SHOOTER = dataclasses.replace(ATTACKER, pool=Pool.PROJECTILES)  # a projectile's attacker is whoever fired it
IMPACT_DIRECTION = Event("shove", Pool.ACTORS, "float", "x and y from a projectile to its victim", columns=2)

_FIRST_TICK_SCALE = 1.5  # a projectile flies this many ticks' distance in its first tick
_POINT_RADIUS = 1 / 64  # units; what a radius of 0 in DECORATE becomes
_HOMING_INTERVAL = 4  # ticks
_HOMING_CLIMB = 0.125  # units per tick by which one correction changes the vertical speed
_HOMING_AIM_HEIGHT = 40.0  # units above the target's feet


class _Obstacles(NamedTuple):
    """The entities that stop a projectile."""

    boxes: Boxes
    is_shootable: Bool[Array, " boxes"]


class _Flight(NamedTuple):
    """The result of each projectile's move."""

    victim: Int[Array, " projectiles"]  # a slot; meaningful only where `hurts` is set
    hurts: Bool[Array, " projectiles"]
    arrives: Bool[Array, " projectiles"]  # no wall lies before the end of the move
    explodes: Bool[Array, " projectiles"]
    cell: Int[Array, " projectiles"]
    floor: Float[Array, " projectiles"]


class Projectiles(struct.PyTreeNode):
    """Projectiles fly until they hit a wall or a body. They hurt any body that is not of their shooter's species."""

    impact: Attacks
    species: Int[Array, " kinds"]  # monsters that fire the same projectile are one species
    homing: Float[Array, "kinds 2"] | None  # the largest turn in radians, and the probability that it homes at all
    slots: int = struct.field(pytree_node=False)
    homes_by_parity: bool = struct.field(pytree_node=False, default=False)  # as in ViZDoom; see `_homing_probability`
    is_point: Bool[Array, " kinds"] | None = None  # it has no radius, so no wall stops it

    tunable = ("impact/damage",)
    reads = paths(HOMING_TARGET, HEIGHT)
    writes = paths(
        "entities.active",
        "entities.position",
        "entities.velocity",
        "entities.cell",
        "entities.floor",
        "entities.activity",
        "entities.since",
        "entities.yaw",
        IMPACT_DIRECTION,
        *INFLICT_WRITES,
    )

    @property
    def adds(self) -> tuple[Attribute | Event, ...]:
        """The attributes and events that the stage needs in the state."""
        adds = (SHOOTER, IMPACT_DIRECTION)
        return adds if self.homing is None else (*adds, HOMING_TARGET)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the world has slots for projectiles."""
        if not (context.has_combat and context.has_slots(Pool.PROJECTILES)):
            return None
        table = context.kind_table
        is_point = (table.column("radius") <= _POINT_RADIUS) & [
            kind.impact is not None for kind in table.kinds.values()
        ]
        homing = None
        if table.any("homing"):
            homing = np.column_stack([np.radians(table.column("homing")), table.column("homing_chance")])
        return from_numpy(cls)(
            impact=Attacks.from_specs(context, [kind.impact for kind in table.kinds.values()]),
            species=np.array([table.index(attack.projectile) for attack in table.ranged_attacks]),
            homing=homing,
            slots=context.pool_end(Pool.PROJECTILES),
            homes_by_parity=context.simulates_start,
            is_point=is_point if is_point.any() else None,
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        pool = world.kinds.slots(Pool.PROJECTILES)
        active = state.entities.active[pool.start : pool.stop]
        return if_any_in_batch(active, lambda state: self._advance(world, state, HashRng.from_key(key), pool), state)

    def _advance(self, world: World, state: State, rng: HashRng, pool: range) -> State:
        projectiles = state.entities.in_range(pool)
        flying = projectiles.active & (projectiles.activity < Activity.DEATH)
        if self.homing is not None:
            projectiles = self._home(world, state, projectiles, flying)
        scale = flying * jnp.where(projectiles.since == state.tick, _FIRST_TICK_SCALE, 1)
        move = projectiles.velocity * scale[:, None]
        obstacles = _find_obstacles(world, state)
        flight = self._trace_moves(world, state, projectiles, flying, move, obstacles)

        # A projectile explodes where it was before the move, and keeps its slot until its death clip ends.
        explodes = flight.explodes
        position = jnp.where(explodes[:, None], projectiles.position, projectiles.position + move)
        explosion_ticks = world.kinds.clip_length(projectiles.kind, Activity.DEATH) - 1
        active = projectiles.active & (flying | (state.tick - projectiles.since < explosion_ticks))
        if self.is_point is not None:  # in ViZDoom it leaves the level, unless it hits a floor, a ceiling or a body
            floor, ceiling = world.terrain.span_at(state.terrain, projectiles.cell)
            z = projectiles.position[:, 2] + move[:, 2]
            active &= ~(take(self.is_point, projectiles.kind) & explodes & ~flight.hurts & (z > floor) & (z < ceiling))
        entities = state.entities.with_range(
            pool,
            active=active,
            position=position,
            velocity=jnp.where(explodes[:, None], 0, projectiles.velocity),
            yaw=projectiles.yaw,
            cell=flight.cell,
            floor=flight.floor,
            activity=jnp.where(explodes, Activity.DEATH, projectiles.activity),
            since=jnp.where(explodes, state.tick, projectiles.since),
        )
        state = state.replace(entities=entities)

        damage = self.impact.roll_damage(projectiles.kind, rng.uniform("damage", flying.shape))
        if world.softness:
            state = self._add_soft_impacts(world, state, projectiles, move, obstacles, flight, damage)

        def hurt_victims(state: State) -> State:
            away = flight.hurts[:, None] * (take(state.entities.position, flight.victim) - position)[:, :2]
            state = IMPACT_DIRECTION.write(state, add_at(IMPACT_DIRECTION.read(state), flight.victim, away))
            return inflict(state, flight.hurts, flight.victim, damage, _shooter_slots(projectiles))

        return if_any_in_batch(flight.hurts, hurt_victims, state)

    def _home(self, world: World, state: State, projectiles: Entities, flying: Bool[Array, " projectiles"]) -> Entities:
        """Steers the projectiles that follow a living target towards its chest."""
        entities = state.entities
        max_turn, probability = take(jnp.asarray(self.homing), projectiles.kind).T
        if self.homes_by_parity:
            probability = _homing_probability(probability, projectiles.since + world.spawner.head_start)
        target = HOMING_TARGET.read(projectiles).astype(jnp.int32)
        # Drawn from the episode's key and the id, so that a projectile homes either always or never.
        draw = hash32(HashRng.from_key(state.key).seed + projectiles.id.astype(jnp.uint32)) >> 8
        homes = flying & (target >= 0) & (draw < probability * 2**24) & (state.tick % _HOMING_INTERVAL == 0)
        target = jnp.maximum(target, 0)
        homes &= take(entities.activity, target) < Activity.DEATH

        dx, dy, dz = (take(entities.position, target) - projectiles.position).T
        yaw = projectiles.yaw + jnp.clip(wrap_angle(vector_angle(dx, dy) - projectiles.yaw), -max_turn, max_turn)
        speed = jnp.sqrt(jnp.sum(projectiles.velocity[:, :2] ** 2, axis=1) + 1e-6)
        ideal_climb = (dz + _HOMING_AIM_HEIGHT) * speed * lax.rsqrt(dx**2 + dy**2 + speed**2)
        climb = projectiles.velocity[:, 2]
        climb += _HOMING_CLIMB * jnp.sign(ideal_climb - climb)
        cos, sin = cos_sin(yaw)
        velocity = jnp.stack([speed * cos, speed * sin, climb], axis=1)
        return projectiles.replace(
            yaw=jnp.where(homes, yaw, projectiles.yaw), velocity=tree_where(homes, velocity, projectiles.velocity)
        )

    def _trace_moves(
        self,
        world: World,
        state: State,
        projectiles: Entities,
        flying: Bool[Array, " projectiles"],
        move: Float[Array, "projectiles 3"],
        obstacles: _Obstacles,
    ) -> _Flight:
        """Tests each move against the terrain along its way, and against the bodies at its end."""
        shooters = _shooter_slots(projectiles)

        def trace_move(index: Int[Array, ""]) -> _Flight:
            start = take(projectiles.position, index)
            step = take(move, index)
            shooter = take(shooters, index)
            body = _kind_body(world.kinds, take(projectiles.kind, index))
            # The ray is longer than the move by one radius, so that it ends at the projectile's front.
            stretch = 1 + body.radius * lax.rsqrt(jnp.sum(step**2) + 1e-6)
            cell = take(projectiles.cell, index)
            fraction = world.terrain.trace(state.terrain, cell, start, step * stretch, STOPS_PROJECTILES)
            arrives = fraction * stretch >= 1

            overlaps = obstacles.boxes.without(shooter).overlaps(start + step, body)
            victim = jnp.max(jnp.where(overlaps, jnp.arange(len(overlaps), dtype=jnp.int32), -1))
            hits_body = (victim >= 0) & arrives
            victim = jnp.maximum(victim, 0)
            hurts = hits_body & take(obstacles.is_shootable, victim) & ~self._is_immune(world, state, victim, shooter)

            explodes = hits_body | (fraction < 1)
            footing = world.terrain.footing_at(state.terrain, jnp.where(explodes, start, start + step))
            return _Flight(victim, hurts, arrives, explodes, footing.cell, footing.floor)

        false = flying & False
        at_rest = _Flight(jnp.zeros_like(shooters), false, false, false, projectiles.cell, projectiles.floor)
        return search_where(flying, trace_move, at_rest)

    def _is_immune(self, world: World, state: State, victim: Array, shooter: Array) -> Bool[Array, "*n"]:
        """Returns whether the shooter is a monster of the victim's own species."""

        def species(slot: Array) -> Array:
            return take(self.species, take(state.entities.kind, jnp.maximum(slot, 0)))

        return (shooter >= world.seats) & (species(victim) == species(shooter))

    def _add_soft_impacts(
        self,
        world: World,
        state: State,
        projectiles: Entities,
        move: Float[Array, "projectiles 3"],
        obstacles: _Obstacles,
        flight: _Flight,
        damage: Float[Array, " projectiles"],
    ) -> State:
        """Adds the surrogate gradient of every pair of a projectile and a body."""
        softness = world.softness
        assert softness is not None
        shooters = _shooter_slots(projectiles)

        def overlap_degrees(index: Int[Array, ""]) -> Float[Array, " boxes"]:
            end = take(projectiles.position + move, index)
            body = _kind_body(world.kinds, take(projectiles.kind, index))
            return soft_overlap(softness, obstacles.boxes.without(take(shooters, index)), end, body)

        degree = jax.vmap(overlap_degrees)(jnp.arange(len(shooters)))
        victim = jnp.broadcast_to(jnp.arange(len(obstacles.is_shootable))[None], degree.shape)
        attempted = flight.arrives[:, None] & obstacles.is_shootable[None]
        attempted &= ~self._is_immune(world, state, victim, shooters[:, None])
        return add_soft_hits(state, attempted, victim, degree, damage[:, None])


def _homing_probability(mean: Float[Array, " n"], launch_tick: Int[Array, " n"]) -> Float[Array, " n"]:
    """In ViZDoom, a revenant's missile homes one time in four if it is fired on an odd tick, and otherwise three.

    A revenant acts only on every other tick, so those that a script spawns together all fire the same mix.
    """
    return mean + jnp.minimum(mean, 1 - mean) * jnp.where(launch_tick % 2 == 1, -0.5, 0.5)


def _find_obstacles(world: World, state: State) -> _Obstacles:
    solids = Boxes.solid(world.kinds, state.entities)
    is_shootable = shootable_boxes(world, state).present
    is_shootable = jnp.pad(is_shootable, (0, len(solids.x) - len(is_shootable)))
    return _Obstacles(solids._replace(present=solids.present | is_shootable), is_shootable)


def _shooter_slots(projectiles: Entities) -> Int[Array, " projectiles"]:
    return SHOOTER.read(projectiles).astype(jnp.int32)


def _kind_body(kinds: Kinds, kind: Int[Array, ""]) -> Body:
    return Body(take(kinds.radius, kind), take(kinds.height, kind))
