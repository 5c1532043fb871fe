"""Melee, hitscan and projectile attacks, which are the same for monsters and for players' weapons."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import HEIGHT, by_name, paths
from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_SHOTS, UP, Footing
from jaxworld.core.splashes import MEMORY_KEY
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin
from jaxworld.ops.indexing import add_at, fast_argmin, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.numerics import safe_divide
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.stages.attributes import ATTACKER, HITS, HOMING_TARGET, HURT, MASS, SPEED, STRUCK, TARGET
from jaxworld.stages.collision import Boxes, body_height, has_line_of_sight
from jaxworld.stages.combat.splashes import SPLASH_WRITES, add_splashes
from jaxworld.stages.context import BuildContext
from jaxworld.stages.spawning import SPAWN_READS, SPAWN_WRITES, spawn
from jaxworld.stages.surrogates import add_soft_hits

if TYPE_CHECKING:
    from jaxworld.worlds.spec import AttackSpec

INFLICT_WRITES = paths(HURT, ATTACKER, STRUCK, HITS)  # what a stage that calls `inflict` must declare
KNOCKBACK = 12.5  # a hit adds this speed, times its damage, divided by the victim's mass

_MUZZLE_OFFSET = 8.0  # units above the middle of a body, where bullets start
_LAUNCH_FRACTION = 4 / 7  # of a body's height, where projectiles start
_MAX_LAUNCH_HEIGHT = 32.0  # units
_MISS = 1e9  # the distance to a target that a ray does not hit


class Attacks(struct.PyTreeNode):
    """A table of attacks, with one row per kind or per weapon. A hit does `damage` times the roll of a die."""

    damage: Float[Array, " n"]
    dice: Int[Array, " n"]  # the number of the die's faces; 0 if the row has no attack
    bullets: Int[Array, " n"]
    spread: Float[Array, " n"]  # radians; a bullet's largest horizontal deviation
    climb: Float[Array, " n"] | None  # a bullet's largest vertical deviation, as a slope
    reach: Float[Array, " n"]  # units; the range of the bullets
    projectile: Int[Array, " n"]  # its kind, or -1
    speed: Float[Array, " n"]  # units per tick, of the projectile
    volleys: Float[Array, "n volleys shots"] | None  # radians from the aim, for each projectile; infinite for none
    most_bullets: int = struct.field(pytree_node=False)  # the maximum of `bullets`
    launches: bool = struct.field(pytree_node=False)  # whether any row has a projectile

    @classmethod
    def from_specs(cls, context: BuildContext, specs: Sequence[AttackSpec | None]) -> Self:
        """Builds a table with one row per spec. None gives a row without an attack."""
        table = context.kind_table
        filled = [spec or table.default_attack for spec in specs]

        def column(field: str) -> Float[np.ndarray, " n"]:
            return np.array([getattr(spec, field) for spec in filled], float)

        bullets = column("bullets").astype(int)
        projectile = np.array([table.index(spec.projectile) for spec in filled])
        return from_numpy(cls)(
            damage=column("damage"),
            dice=np.array([spec.dice if spec else 0 for spec in specs]),
            bullets=bullets,
            spread=np.radians(column("spread")),
            climb=np.tan(np.radians(column("climb"))) if column("climb").any() else None,
            reach=column("reach"),
            projectile=projectile,
            speed=np.where(projectile >= 0, table.speeds[projectile], 0.0),
            volleys=_pack_volleys([spec.volleys for spec in filled]),
            most_bullets=int(bullets.max()),
            launches=bool((projectile >= 0).any()),
        )

    @property
    def reads(self) -> tuple[str, ...]:
        """What a stage that calls `fire` must declare in `reads`."""
        return paths(HEIGHT, TARGET, *SPAWN_READS) if self.launches else paths(HEIGHT)

    @property
    def writes(self) -> tuple[str, ...]:
        """What a stage that calls `fire` must declare in `writes`."""
        return INFLICT_WRITES + SPLASH_WRITES + (SPAWN_WRITES if self.launches else ())

    @property
    def last_pool(self) -> Pool:
        """The last pool whose slots `fire` can change."""
        return Pool.PROJECTILES if self.launches else Pool.ACTORS

    def roll_damage(self, row: Int[Array, "*n"], uniform: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the damage of one hit of each attack, given random numbers in [0, 1)."""
        return take(self.damage, row) * (1 + jnp.floor(uniform * take(self.dice, row)))

    def fire(
        self,
        world: World,
        state: State,
        rng: HashRng,
        firing: Bool[Array, " shooters"],
        row: Int[Array, " shooters"],
        slope: Float[Array, " shooters"],
        accurate: Bool[Array, " shooters"] | bool = False,
        multiplier: Float[Array, " shooters"] | float = 1.0,
        volley: Int[Array, " shooters"] | int = 0,
    ) -> State:
        """Fires bullets and projectiles from the first slots, in the direction that each faces.

        Args:
            world: The world.
            state: The state to add the hits and the projectiles to.
            rng: For the spread and the damage.
            firing: Which slots attack.
            row: Each slot's row of this table.
            slope: The vertical aim, as rise over horizontal distance.
            accurate: Whether the bullets have no spread.
            multiplier: Scales the bullets' damage.
            volley: Which of the row's volleys to launch.
        """

        def shoot(state: State) -> State:
            return self._shoot_bullets(world, state, rng, firing, row, slope, accurate, multiplier)

        def launch(state: State) -> State:
            return self._launch_projectiles(world, state, launching, row, slope, volley)

        if self.most_bullets:
            state = if_any_in_batch(firing & (take(self.bullets, row) > 0), shoot, state)
        if self.launches:
            launching = firing & (take(self.projectile, row) >= 0)
            state = if_any_in_batch(launching, launch, state)
        return state

    def _shoot_bullets(
        self,
        world: World,
        state: State,
        rng: HashRng,
        firing: Bool[Array, " shooters"],
        row: Int[Array, " shooters"],
        slope: Float[Array, " shooters"],
        accurate: Bool[Array, " shooters"] | bool,
        multiplier: Float[Array, " shooters"] | float,
    ) -> State:
        shape = (len(firing), self.most_bullets)

        def deviation(limit: Float[Array, " n"], site: str) -> Float[Array, "shooters bullets"]:
            return jnp.where(accurate, 0, take(limit, row))[:, None] * rng.triangular(site, shape)

        def per_bullet(values: Array) -> Array:
            return jnp.broadcast_to(values, shape).ravel()

        is_shot = per_bullet(firing[:, None] & (jnp.arange(self.most_bullets)[None] < take(self.bullets, row)[:, None]))
        shooter = per_bullet(jnp.arange(len(firing))[:, None])
        yaw = per_bullet(state.entities.yaw[: len(firing), None] + deviation(self.spread, "aside"))
        rise = per_bullet(slope[:, None] + (0 if self.climb is None else deviation(self.climb, "up")))
        reach = per_bullet(take(self.reach, row)[:, None])
        rolls = self.roll_damage(row[:, None], rng.uniform("damage", shape))
        damage = per_bullet(rolls * jnp.reshape(multiplier, (-1, 1)))

        victim, hits = hitscan(world, state, shooter, is_shot, yaw, rise, reach)
        if world.softness:
            nearest, margin = _nearest_miss(world, state, shooter, yaw, reach, jnp.where(hits, victim, -1))
            attempted = has_line_of_sight(world, state, shooter, nearest, is_shot & (margin > -_MISS))
            state = add_soft_hits(state, attempted, nearest, world.softness.degree(margin), damage)
        if MEMORY_KEY in state.memory:
            origin = muzzle_position(world, state, shooter)
            direction = aim_direction(yaw, rise)
            distance = _distance_to_body(world, state, origin, direction, victim)
            ray = direction * jnp.where(hits, distance, reach)[:, None]
            state = add_splashes(world, state, rng, is_shot, shooter, origin, ray, jnp.where(hits, victim, -1), damage)
        return inflict(state, hits, victim, damage, shooter)

    def _launch_projectiles(
        self,
        world: World,
        state: State,
        launching: Bool[Array, " shooters"],
        row: Int[Array, " shooters"],
        slope: Float[Array, " shooters"],
        volley: Int[Array, " shooters"] | int,
    ) -> State:
        slots = jnp.arange(len(launching))
        shooters = state.entities.head(len(launching))
        yaw_offset = jnp.zeros(())
        if self.volleys is not None:
            # Each shooter is repeated once for each projectile of a volley.
            angles = take(self.volleys, (row, volley % self.volleys.shape[1])).ravel()
            slots = slots.repeat(self.volleys.shape[2])
            shooters, launching, row, slope = jax.tree.map(
                lambda field: take(field, slots), (shooters.replace(attributes={}), launching, row, slope)
            )
            launching &= jnp.isfinite(angles)
            yaw_offset = jnp.where(jnp.isfinite(angles), angles, 0)

        height = jnp.minimum(_LAUNCH_FRACTION * body_height(world.kinds, shooters), _MAX_LAUNCH_HEIGHT)
        position = shooters.position.at[:, 2].add(height)
        yaw = shooters.yaw + yaw_offset
        horizontal_speed = take(self.speed, row) * lax.rsqrt(1 + slope**2)
        velocity = aim_direction(yaw, slope) * horizontal_speed[:, None]

        fields: dict[str, Any] = {"velocity": velocity, "yaw": yaw, **by_name({ATTACKER: slots})}
        if HOMING_TARGET.is_in(state.entities) and TARGET.is_in(state.entities):
            fields[HOMING_TARGET.name] = jnp.where(slots < world.seats, -1, take(TARGET.read(state.entities), slots))
        kind = jnp.maximum(take(self.projectile, row), 0)
        footing = Footing(shooters.cell, shooters.floor, shooters.floor, shooters.floor, launching)
        return spawn(world.kinds, state, Pool.PROJECTILES, launching, kind, position, footing, **fields)


def _pack_volleys(attacks: Sequence[list[list[float]]]) -> Float[np.ndarray, "n volleys shots"] | None:
    """Repeats each attack's volleys to a common count. An attack without volleys fires one projectile straight."""
    if not any(attacks):
        return None
    count = math.lcm(*(len(volleys) for volleys in attacks if volleys))
    rows = []
    for volleys in attacks:
        volleys = volleys or [[0]]
        rows += volleys * (count // len(volleys))
    return np.radians(pad_rows(rows, np.inf)).reshape(len(attacks), count, -1)


def moves_actors(context: BuildContext) -> bool:
    """Returns whether the behaviour stage moves actors, which it does if some monster walks or can be made to."""
    return context.has_walking_monsters or (context.has_monsters and context.has(SPEED))


def knockback_masses(context: BuildContext) -> Float[np.ndarray, " kinds"]:
    """Returns each kind's mass. It is infinite for a kind that no stage would move if it were pushed."""
    mass = context.kind_table.column("mass")
    if not moves_actors(context):
        mass[1:] = np.inf  # kind 0 is the player
    return mass


def actor_masses(masses: Float[Array, " kinds"], entities: Entities, count: int) -> Float[Array, " actors"]:
    """Returns the masses in the first `count` slots, from the `knockback_masses` and the property `mass`."""
    mass = take(masses, entities.kind[:count])
    if not MASS.is_in(entities):
        return mass
    return jnp.where(jnp.isfinite(mass), jnp.maximum(MASS.read(entities), 1), mass)


def inflict(
    state: State, hits: Bool[Array, " n"], victim: Int[Array, " n"], damage: Float[Array, " n"], attacker: Array
) -> State:
    """Records hits for the damage stage to apply. Of several attackers, the one in the highest slot is blamed."""
    entities = state.entities
    hurt = HURT.read(entities)
    victim = jnp.where(hits, victim, len(entities.id))
    new_attacker = jnp.full(hurt.shape, -1.0).at[victim].max(attacker.astype(float), mode="drop")
    is_struck = new_attacker >= 0

    entities = HURT.write(entities, add_at(hurt, victim, jnp.broadcast_to(damage, victim.shape)))
    entities = ATTACKER.write(entities, jnp.where(is_struck, new_attacker, ATTACKER.read(entities)[: len(hurt)]))
    if HITS.is_in(state):
        state = HITS.write(state, add_at(HITS.read(state), victim, jnp.ones(victim.shape)))
    return STRUCK.write(state.replace(entities=entities), STRUCK.read(state) | is_struck)


def shootable_boxes(world: World, state: State) -> Boxes:
    """Returns the boxes of the players and actors that can be hurt."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    return Boxes.from_entities(
        world.kinds, actors, actors.active & (actors.activity < Activity.DEATH) & (actors.health > 0)
    )


def muzzle_position(world: World, state: State, slot: Int[Array, "*n"]) -> Float[Array, "*n 3"]:
    """Returns where the bullets of an entity start."""
    height = body_height(world.kinds, state.entities, slot)
    offset = jnp.outer(height / 2 + _MUZZLE_OFFSET, jnp.asarray(UP)).reshape(*height.shape, 3)
    return take(state.entities.position, slot) + offset


def aim_direction(yaw: Float[Array, "*n"], slope: Float[Array, "*n"]) -> Float[Array, "*n 3"]:
    """Returns a direction whose horizontal part has length 1."""
    return jnp.stack([*cos_sin(yaw), slope], axis=-1)


def slope_to(
    world: World, state: State, shooter: Int[Array, " n"] | slice, target: Int[Array, " n"], is_projectile: Array
) -> Float[Array, " n"]:
    """Returns the vertical aim at a target.

    A bullet is aimed at the target's middle. A projectile arrives as far above the target's feet as it left above the
    shooter's.
    """
    entities = state.entities
    shooter_height = body_height(world.kinds, entities, shooter)
    target_height = body_height(world.kinds, entities, target)
    dx, dy, dz = (take(entities.position, target) - take(entities.position, shooter)).T
    rise = jnp.where(is_projectile, dz, dz + (target_height - shooter_height) / 2 - _MUZZLE_OFFSET)
    return rise * lax.rsqrt(dx**2 + dy**2 + 1)


def hitscan(
    world: World,
    state: State,
    shooter: Int[Array, " rays"],
    mask: Bool[Array, " rays"],
    yaw: Float[Array, " rays"],
    slope: Float[Array, " rays"] | None,
    reach: Float[Array, " rays"],
) -> tuple[Int[Array, " rays"], Bool[Array, " rays"]]:
    """Casts the rays in `mask` from their shooters' muzzles.

    If `slope` is None, a ray finds targets at any height and is aimed at their middles.

    Returns:
        The slot of the nearest target on each ray, and whether the ray reaches it before the terrain or its range ends.
    """
    boxes = shootable_boxes(world, state)

    def cast_ray(ray: Int[Array, ""]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        slot = take(shooter, ray)
        origin = muzzle_position(world, state, slot)
        direction = aim_direction(take(yaw, ray), jnp.zeros(()) if slope is None else take(slope, ray))
        distances = _entry_distances(boxes.without(slot), origin, direction, ignore_z=slope is None)
        victim = fast_argmin(distances, 2 * FAR)
        distance = take(distances, victim)
        in_range = distance <= take(reach, ray)

        path = direction * distance
        if slope is None:
            path += (take(boxes.bottom + boxes.top, victim) / 2 - origin[2]) * UP
        cell = take(state.entities.cell, slot)
        return victim, in_range & (world.terrain.trace(state.terrain, cell, origin, path * in_range, STOPS_SHOTS) >= 1)

    return search_where(mask, cast_ray, (jnp.zeros(mask.shape, jnp.int32), mask))


def _distance_to_body(
    world: World, state: State, origin: Float[Array, "n 3"], direction: Float[Array, "n 3"], slot: Int[Array, " n"]
) -> Float[Array, " n"]:
    """Returns where each ray enters the square of one body, seen from above."""
    radius = take(world.kinds.radius, take(state.entities.kind, slot))[:, None]
    near_sides = take(state.entities.position, slot)[:, :2] - jnp.sign(direction[:, :2]) * radius
    distances = jnp.where(direction[:, :2] == 0, 0, safe_divide(near_sides - origin[:, :2], direction[:, :2]))
    return jnp.max(distances, axis=1).clip(0)


def _entry_distances(
    boxes: Boxes, origin: Float[Array, "3"], direction: Float[Array, "3"], ignore_z: bool
) -> Float[Array, " boxes"]:
    """Returns where a ray enters each box, or _MISS. This is the slab test."""
    slabs = [(boxes.x - boxes.radius, boxes.x + boxes.radius), (boxes.y - boxes.radius, boxes.y + boxes.radius)]
    if not ignore_z:
        slabs.append((boxes.bottom, boxes.top))
    enters = jnp.zeros_like(boxes.x)
    leaves = jnp.full_like(boxes.x, _MISS)
    for axis, (low, high) in enumerate(slabs):
        to_low = safe_divide(low - origin[axis], direction[axis])
        to_high = safe_divide(high - origin[axis], direction[axis])
        enters = jnp.maximum(enters, jnp.minimum(to_low, to_high))
        leaves = jnp.minimum(leaves, jnp.maximum(to_low, to_high))
    return jnp.where(boxes.present & (enters <= leaves), enters, _MISS)


def _nearest_miss(
    world: World,
    state: State,
    shooter: Int[Array, " rays"],
    yaw: Float[Array, " rays"],
    reach: Float[Array, " rays"],
    victim: Int[Array, " rays"],
) -> tuple[Int[Array, " rays"], Float[Array, " rays"]]:
    """Finds the target for each ray's surrogate gradient.

    Returns:
        The ray's `victim` or, where that is -1, the target that it passes closest to. Also the margin by which the ray
        passes inside that target's sides, which is negative for a miss.
    """
    boxes = shootable_boxes(world, state)
    origin = take(state.entities.position, shooter)
    dx = boxes.x[None] - origin[:, :1]
    dy = boxes.y[None] - origin[:, 1:2]
    cos = jnp.cos(yaw)[:, None]
    sin = jnp.sin(yaw)[:, None]
    ahead = dx * cos + dy * sin
    margins = boxes.radius[None] * (jnp.abs(cos) + jnp.abs(sin)) - jnp.abs(dy * cos - dx * sin)
    margins = jnp.where(boxes.present[None] & (ahead > 0) & (ahead <= reach[:, None]), margins, -_MISS)
    nearest = jnp.where(victim >= 0, victim, jnp.argmax(margins, axis=1).astype(jnp.int32))
    return nearest, take(margins, (jnp.arange(len(nearest)), nearest))
