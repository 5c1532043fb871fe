"""Things in flight."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.arrays import if_anywhere, take
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import STOPS_PROJECTILES, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rules.attacks import HURT_WRITES, Attacks, inflict, targets
from jaxworld.rules.bodies import Boxes
from jaxworld.rules.dice import Dice
from jaxworld.rules.near_misses import graze, touches

_LAUNCH_LEAD = 1.5  # ticks' worth of flight in the first


class Projectiles(struct.PyTreeNode):
    """They fly straight until they meet a wall or a body, and hurt any body not of their shooter's species."""

    impact: Attacks
    species: Int[Array, " kinds"]
    slots: int = struct.field(pytree_node=False)

    tunable = ("impact/damage",)
    writes = (
        *(f"entities.{name}" for name in ("active", "position", "velocity", "cell", "floor", "activity", "since")),
        *HURT_WRITES,
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        pool = world.kinds.slots(Pool.PROJECTILES)
        return if_anywhere(
            state.entities.active[pool.start : pool.stop],
            lambda state: self._fly(world, state, Dice.of(key), pool),
            state,
        )

    def _fly(self, world: World, state: State, dice: Dice, pool: range) -> State:
        kinds, entities = world.kinds, state.entities
        shots = entities.run(pool)
        flying = shots.active & (shots.activity < Activity.DEATH)
        shooter = shots.attributes["attacker"].astype(jnp.int32)
        radius, height = take(kinds.radius, shots.kind), take(kinds.height, shots.kind)
        move = shots.velocity * (flying * jnp.where(shots.since == state.tick, _LAUNCH_LEAD, 1))[:, None]
        nose = 1 + radius * lax.rsqrt(jnp.sum(move**2, axis=1) + 1e-6)
        free = world.terrain.trace(state.terrain, shots.cell, shots.position, move * nose[:, None], STOPS_PROJECTILES)

        solids, hurtable = Boxes.solid(kinds, entities), targets(world, state).present
        hurtable = jnp.pad(hurtable, (0, len(solids.x) - len(hurtable)))
        bodies = solids._replace(present=solids.present | hurtable)
        touched = jax.vmap(lambda slot, place, *size: bodies.without(slot).touched(place, Body(*size)))(
            shooter, shots.position + move, radius, height
        )
        victim = jnp.max(jnp.where(touched, jnp.arange(len(hurtable), dtype=jnp.int32)[None], -1), axis=1)
        strikes, victim = flying & (victim >= 0) & (free * nose >= 1), jnp.maximum(victim, 0)
        bursts = strikes | (flying & (free < 1))
        species = take(self.species, entities.kind)

        def is_kin(slot: Array, shooter: Array) -> Array:
            return (shooter >= world.players) & (take(species, slot) == take(species, jnp.maximum(shooter, 0)))

        position = jnp.where(bursts[:, None], shots.position, shots.position + move)
        footing = jax.vmap(world.terrain.footing_at, (None, 0))(state.terrain, position)
        lasts = take(kinds.clips.length, clip_of(shots.kind, Activity.DEATH)) - 1
        entities = entities.with_run(
            pool,
            active=shots.active & (flying | (state.tick - shots.since < lasts)),
            position=position,
            velocity=jnp.where(bursts[:, None], 0, shots.velocity),
            cell=jnp.where(flying, footing.cell, shots.cell),
            floor=jnp.where(flying, footing.floor, shots.floor),
            activity=jnp.where(bursts, Activity.DEATH, shots.activity),
            since=jnp.where(bursts, state.tick, shots.since),
        )
        amount = self.impact.roll(shots.kind, dice.uniform("damage", flying.shape))
        state = state.replace(entities=entities)
        if softness := world.softness:
            degree = jax.vmap(lambda slot, place, *size: touches(softness, bodies.without(slot), place, Body(*size)))(
                shooter, shots.position + move, radius, height
            )
            each = jnp.broadcast_to(jnp.arange(len(hurtable))[None], degree.shape)
            tried = (flying & (free * nose >= 1))[:, None] & hurtable[None] & ~is_kin(each, shooter[:, None])
            state = graze(state, tried, each, degree, amount[:, None])
        return inflict(state, strikes & take(hurtable, victim) & ~is_kin(victim, shooter), victim, amount, shooter)
