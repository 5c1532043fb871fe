"""Things in flight."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import STOPS_PROJECTILES, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import bearing_of, facing_of, wrap_angle
from jaxworld.ops.indexing import add_at, take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng, hash32
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes
from jaxworld.stages.combat.attacks import HURT_WRITES, Attacks, inflict, targets
from jaxworld.stages.surrogates import graze, touches

_LAUNCH_LEAD = 1.5  # ticks' worth of flight in the first
_HOMING_TICKS, _TIP, _CHEST = 4, 0.125, 40.0


class _Flight(NamedTuple):
    victim: Int[Array, " shots"]
    hurts: Bool[Array, " shots"]
    gets_there: Bool[Array, " shots"]  # no wall comes first
    bursts: Bool[Array, " shots"]
    cell: Int[Array, " shots"]
    floor: Float[Array, " shots"]


class Projectiles(struct.PyTreeNode):
    """They fly straight until they meet a wall or a body, and hurt any body not of their shooter's species."""

    impact: Attacks
    species: Int[Array, " kinds"]
    homing: Float[Array, "kinds 2"] | None  # the most radians in one turn, and the chance that it homes at all
    slots: int = struct.field(pytree_node=False)

    tunable = ("impact/damage",)
    writes = (
        *(
            f"entities.{name}"
            for name in ("active", "position", "velocity", "cell", "floor", "activity", "since", "yaw")
        ),
        *("events.shove", *HURT_WRITES),
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        pool = world.kinds.slots(Pool.PROJECTILES)
        return if_any_in_batch(
            state.entities.active[pool.start : pool.stop],
            lambda state: self._fly(world, state, HashRng.of(key), pool),
            state,
        )

    def _fly(self, world: World, state: State, dice: HashRng, pool: range) -> State:
        kinds, entities = world.kinds, state.entities
        shots = entities.run(pool)
        flying = shots.active & (shots.activity < Activity.DEATH)
        shooter = shots.attributes["attacker"].astype(jnp.int32)
        if self.homing is not None:
            shots = self._home(world, state, shots, flying)
        move = shots.velocity * (flying * jnp.where(shots.since == state.tick, _LAUNCH_LEAD, 1))[:, None]
        solids, hurtable = Boxes.solid(kinds, entities), targets(world, state).present
        hurtable = jnp.pad(hurtable, (0, len(solids.x) - len(hurtable)))
        bodies = solids._replace(present=solids.present | hurtable)

        def is_kin(slot: Array, shooter: Array) -> Array:
            one, other = (take(self.species, take(state.entities.kind, jnp.maximum(at, 0))) for at in (slot, shooter))
            return (shooter >= world.seats) & (one == other)

        def body_of(shot: Int[Array, "*n"]) -> Body:
            return Body(*(take(table, take(shots.kind, shot)) for table in (kinds.radius, kinds.height)))

        def fly(shot: Int[Array, ""]) -> _Flight:
            start, step, body = take(shots.position, shot), take(move, shot), body_of(shot)
            nose = 1 + body.radius * lax.rsqrt(jnp.sum(step**2) + 1e-6)
            free = world.terrain.trace(state.terrain, take(shots.cell, shot), start, step * nose, STOPS_PROJECTILES)
            touched = bodies.without(take(shooter, shot)).touched(start + step, body)
            victim = jnp.max(jnp.where(touched, jnp.arange(len(hurtable), dtype=jnp.int32), -1))
            gets_there = free * nose >= 1
            bursts = ((victim >= 0) & gets_there) | (free < 1)
            footing = world.terrain.footing_at(state.terrain, jnp.where(bursts, start, start + step))
            strikes, victim = (victim >= 0) & gets_there, jnp.maximum(victim, 0)
            hurts = strikes & take(hurtable, victim) & ~is_kin(victim, take(shooter, shot))
            return _Flight(victim, hurts, gets_there, bursts, footing.cell, footing.floor)

        no = flying & False
        still = _Flight(jnp.zeros_like(shooter), no, no, no, shots.cell, shots.floor)
        flight = search_where(flying, fly, still)
        victim, hurts, bursts = flight.victim, flight.hurts, flight.bursts

        position = jnp.where(bursts[:, None], shots.position, shots.position + move)
        lasts = take(kinds.clips.length, clip_of(shots.kind, Activity.DEATH)) - 1
        entities = entities.with_run(
            pool,
            active=shots.active & (flying | (state.tick - shots.since < lasts)),
            position=position,
            velocity=jnp.where(bursts[:, None], 0, shots.velocity),
            yaw=shots.yaw,
            cell=flight.cell,
            floor=flight.floor,
            activity=jnp.where(bursts, Activity.DEATH, shots.activity),
            since=jnp.where(bursts, state.tick, shots.since),
        )
        amount = self.impact.roll(shots.kind, dice.uniform("damage", flying.shape))
        state = state.replace(entities=entities)
        if softness := world.softness:

            def touching(shot: Int[Array, ""]) -> Float[Array, " bodies"]:
                place = take(shots.position + move, shot)
                return touches(softness, bodies.without(take(shooter, shot)), place, body_of(shot))

            degree = jax.vmap(touching)(jnp.arange(len(pool)))
            each = jnp.broadcast_to(jnp.arange(len(hurtable))[None], degree.shape)
            tried = flight.gets_there[:, None] & hurtable[None] & ~is_kin(each, shooter[:, None])
            state = graze(state, tried, each, degree, amount[:, None])

        def hurt(state: State) -> State:
            away = hurts[:, None] * (take(state.entities.position, victim) - position)[:, :2]
            shove = add_at(state.events["shove"], victim, away)
            return inflict(state.replace(events=state.events | {"shove": shove}), hurts, victim, amount, shooter)

        return if_any_in_batch(hurts, hurt, state)

    def _home(self, world: World, state: State, shots: Entities, flying: Bool[Array, " shots"]) -> Entities:
        """Turns those that follow a living quarry, and tips them towards its chest."""
        entities, quarry = state.entities, shots.attributes["quarry"].astype(jnp.int32)
        most, chance = take(jnp.asarray(self.homing), shots.kind).T
        luck = hash32(HashRng.of(state.key).word + shots.id.astype(jnp.uint32)) >> 8
        homes = flying & (quarry >= 0) & (luck < chance * 2**24) & (state.tick % _HOMING_TICKS == 0)
        quarry = jnp.maximum(quarry, 0)
        homes &= take(entities.activity, quarry) < Activity.DEATH
        dx, dy, dz = (take(entities.position, quarry) - shots.position).T
        yaw = shots.yaw + jnp.clip(wrap_angle(bearing_of(dx, dy) - shots.yaw), -most, most)
        speed, rise = jnp.sqrt(jnp.sum(shots.velocity[:, :2] ** 2, axis=1) + 1e-6), shots.velocity[:, 2]
        rise += _TIP * jnp.sign((dz + _CHEST) * speed * lax.rsqrt(dx**2 + dy**2 + speed**2) - rise)
        velocity = jnp.stack([*(speed * part for part in facing_of(yaw)), rise], axis=1)
        return shots.replace(yaw=jnp.where(homes, yaw, shots.yaw), velocity=tree_where(homes, velocity, shots.velocity))
