"""Blows, bullets and projectiles, the same for monsters and for players' weapons."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_SHOTS, UP, Footing
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.angles import facing_of
from jaxworld.ops.indexing import add_at, fast_argmin, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.numerics import safe_divide
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes, in_sight
from jaxworld.stages.spawning import SPAWN_WRITES, spawn
from jaxworld.stages.surrogates import graze

_MUZZLE = 8.0  # over the middle of a body
_LAUNCH = 4 / 7  # of a body's height
_HIGHEST_LAUNCH = 32.0
_MISS = 1e9
HURT_WRITES = ("entities.attributes.hurt", "entities.attributes.attacker", "events.struck")


class Attacks(struct.PyTreeNode):
    """One attack for each kind or weapon. A hit does `damage` times a throw of a die."""

    damage: Float[Array, " n"]
    dice: Int[Array, " n"]  # the die's faces; 0 where there is no attack
    bullets: Int[Array, " n"]
    spread: Float[Array, " n"]  # radians, the farthest that a bullet strays
    climb: Float[Array, " n"] | None  # the same up and down, as a slope
    reach: Float[Array, " n"]
    projectile: Int[Array, " n"]  # its kind, or -1
    speed: Float[Array, " n"]  # of the projectile
    volleys: Float[Array, "n volleys shots"] | None  # each projectile's angle from the aim; infinite for none
    most_bullets: int = struct.field(pytree_node=False)
    launches: bool = struct.field(pytree_node=False)

    @property
    def writes(self) -> tuple[str, ...]:
        return HURT_WRITES + SPAWN_WRITES * self.launches

    def roll(self, which: Int[Array, "*n"], chance: Float[Array, "*n"]) -> Float[Array, "*n"]:
        return take(self.damage, which) * (1 + jnp.floor(chance * take(self.dice, which)))

    def fire(
        self,
        world: World,
        state: State,
        dice: HashRng,
        firing: Bool[Array, " shooters"],
        which: Int[Array, " shooters"],
        slope: Float[Array, " shooters"],
        steady: Bool[Array, " shooters"] | bool = False,
        gain: Float[Array, " shooters"] | float = 1.0,
        volley: Int[Array, " shooters"] | int = 0,
    ) -> State:
        """The first slots attack the way they face, each rising by its `slope`. `gain` multiplies bullets' damage."""

        def shoot(state: State) -> State:
            shape = (len(firing), self.most_bullets)
            asked = firing[:, None] & (jnp.arange(self.most_bullets)[None] < take(self.bullets, which)[:, None])

            def stray(most: Float[Array, " n"], site: str) -> Float[Array, "shooters bullets"]:
                return jnp.where(steady, 0, take(most, which))[:, None] * dice.swing(site, shape)

            yaw = state.entities.yaw[: len(firing), None] + stray(self.spread, "aside")
            rise = slope[:, None] + (0 if self.climb is None else stray(self.climb, "up"))
            amount = self.roll(which[:, None], dice.uniform("damage", shape)) * jnp.reshape(gain, (-1, 1))
            bullets = jnp.arange(len(firing))[:, None], asked, yaw, rise, take(self.reach, which)[:, None], amount
            shooter, asked, yaw, rise, reach, amount = (jnp.broadcast_to(field, shape).ravel() for field in bullets)
            victim, hits = first_hit(world, state, shooter, asked, yaw, rise, reach)
            if world.softness:
                nearest, margin = _nearest_miss(world, state, shooter, yaw, reach, jnp.where(hits, victim, -1))
                tried = in_sight(world, state, shooter, nearest, asked & (margin > -_MISS))
                state = graze(state, tried, nearest, world.softness.degree(margin), amount)
            return inflict(state, hits, victim, amount, shooter)

        if self.most_bullets:
            state = if_any_in_batch(firing & (take(self.bullets, which) > 0), shoot, state)
        if self.launches:
            wanted = firing & (take(self.projectile, which) >= 0)
            state = if_any_in_batch(
                wanted, lambda state: self._launch(world, state, wanted, which, slope, volley), state
            )
        return state

    def _launch(
        self,
        world: World,
        state: State,
        wanted: Bool[Array, " n"],
        which: Int[Array, " n"],
        slope: Float[Array, " n"],
        volley: Array | int,
    ) -> State:
        slots, shooters, turn = jnp.arange(len(wanted)), state.entities.head(len(wanted)), jnp.zeros(())
        if self.volleys is not None:
            turn = take(self.volleys, (which, volley % self.volleys.shape[1])).ravel()
            slots = slots.repeat(self.volleys.shape[2])
            shooters, wanted, which, slope = jax.tree.map(
                lambda field: take(field, slots), (shooters.replace(attributes={}), wanted, which, slope)
            )
            wanted, turn = wanted & jnp.isfinite(turn), jnp.where(jnp.isfinite(turn), turn, 0)
        position = shooters.position.at[:, 2].add(
            jnp.minimum(_LAUNCH * take(world.kinds.height, shooters.kind), _HIGHEST_LAUNCH)
        )
        velocity = (
            direction_of(shooters.yaw + turn, slope) * (take(self.speed, which) * lax.rsqrt(1 + slope**2))[:, None]
        )
        footing = Footing(shooters.cell, shooters.floor, shooters.floor, shooters.floor, wanted)
        kind = jnp.maximum(take(self.projectile, which), 0)
        fields: dict[str, Any] = {"velocity": velocity, "yaw": shooters.yaw + turn, "attacker": slots}
        if {"quarry", "target"} <= state.entities.attributes.keys():
            fields["quarry"] = jnp.where(slots < world.seats, -1, take(state.entities.attributes["target"], slots))
        return spawn(world.kinds, state, Pool.PROJECTILES, wanted, kind, position, footing, **fields)


def inflict(
    state: State, hits: Bool[Array, " n"], victim: Int[Array, " n"], amount: Float[Array, " n"], attacker: Array
) -> State:
    """Adds to what the damage stage will apply."""
    attributes = state.entities.attributes
    victim = jnp.where(hits, victim, len(state.entities.id))
    blame = jnp.full(attributes["hurt"].shape, -1.0).at[victim].max(attacker.astype(float), mode="drop")
    entities = state.entities.with_head(
        hurt=add_at(attributes["hurt"], victim, jnp.broadcast_to(amount, victim.shape)),
        attacker=jnp.where(blame >= 0, blame, attributes["attacker"][: len(blame)]),
    )
    return state.replace(entities=entities, events=state.events | {"struck": state.events["struck"] | (blame >= 0)})


def targets(world: World, state: State) -> Boxes:
    """Whatever can be hurt."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    return Boxes.of(world.kinds, actors, actors.active & (actors.activity < Activity.DEATH) & (actors.health > 0))


def muzzle_of(world: World, state: State, slot: Int[Array, "*n"]) -> Float[Array, "*n 3"]:
    height = take(world.kinds.height, take(state.entities.kind, slot))
    return take(state.entities.position, slot) + jnp.outer(height / 2 + _MUZZLE, jnp.asarray(UP)).reshape(
        *height.shape, 3
    )


def first_hit(
    world: World,
    state: State,
    shooter: Int[Array, " rays"],
    asked: Bool[Array, " rays"],
    yaw: Float[Array, " rays"],
    slope: Float[Array, " rays"] | None,
    reach: Float[Array, " rays"],
) -> tuple[Int[Array, " rays"], Bool[Array, " rays"]]:
    """The nearest target on each ray, and whether the terrain lets the ray get there.

    Without a slope, a ray finds targets at any height, and is aimed at their middles.
    """
    boxes = targets(world, state)

    def follow(ray: Int[Array, ""]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        slot, rise = take(shooter, ray), jnp.zeros(()) if slope is None else take(slope, ray)
        origin, direction = muzzle_of(world, state, slot), direction_of(take(yaw, ray), rise)
        sides = [(centre - boxes.radius, centre + boxes.radius) for centre in (boxes.x, boxes.y)]
        enters, leaves = jnp.zeros_like(boxes.x), jnp.full_like(boxes.x, _MISS)
        for axis, bounds in enumerate(sides if slope is None else [*sides, (boxes.bottom, boxes.top)]):
            low, high = (safe_divide(bound - origin[axis], direction[axis]) for bound in bounds)
            enters, leaves = jnp.maximum(enters, jnp.minimum(low, high)), jnp.minimum(leaves, jnp.maximum(low, high))
        distances = jnp.where(boxes.without(slot).present & (enters <= leaves), enters, _MISS)
        victim = fast_argmin(distances, 2 * FAR)
        distance = take(distances, victim)
        hits, path = distance <= take(reach, ray), direction * distance
        if slope is None:
            path += (take(boxes.bottom + boxes.top, victim) / 2 - origin[2]) * UP
        cell = take(state.entities.cell, slot)
        return victim, hits & (world.terrain.trace(state.terrain, cell, origin, path * hits, STOPS_SHOTS) >= 1)

    return search_where(asked, follow, (jnp.zeros(asked.shape, jnp.int32), asked))


def _nearest_miss(
    world: World,
    state: State,
    shooter: Int[Array, " rays"],
    yaw: Float[Array, " rays"],
    reach: Float[Array, " rays"],
    victim: Int[Array, " rays"],
) -> tuple[Int[Array, " rays"], Float[Array, " rays"]]:
    """Each ray's `victim`, or else the target that it passes nearest to, and how far within its sides it goes."""
    boxes, origin = targets(world, state), take(state.entities.position, shooter)
    dx, dy = boxes.x[None] - origin[:, :1], boxes.y[None] - origin[:, 1:2]
    cos, sin = jnp.cos(yaw)[:, None], jnp.sin(yaw)[:, None]
    ahead = dx * cos + dy * sin
    margins = boxes.radius[None] * (jnp.abs(cos) + jnp.abs(sin)) - jnp.abs(dy * cos - dx * sin)
    margins = jnp.where(boxes.present[None] & (ahead > 0) & (ahead <= reach[:, None]), margins, -_MISS)
    nearest = jnp.where(victim >= 0, victim, jnp.argmax(margins, axis=1).astype(jnp.int32))
    return nearest, take(margins, (jnp.arange(len(nearest)), nearest))


def slope_to(
    world: World, state: State, shooter: Int[Array, " n"] | slice, target: Int[Array, " n"], launched: Array
) -> Array:
    """What takes a bullet to the target's middle, or a projectile to the height that it left from."""
    entities, pair = state.entities, (shooter, target)
    own_height, height = (take(world.kinds.height, take(entities.kind, slot)) for slot in pair)
    dx, dy, dz = (take(entities.position, target) - take(entities.position, shooter)).T
    return jnp.where(launched, dz, dz + (height - own_height) / 2 - _MUZZLE) * lax.rsqrt(dx**2 + dy**2 + 1)


def direction_of(yaw: Float[Array, "*n"], slope: Float[Array, "*n"]) -> Float[Array, "*n 3"]:
    return jnp.stack([*facing_of(yaw), slope], axis=-1)
