"""Splash damage: of barrels, of projectiles, and of attacks that need only a line of sight."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED, STOPS_SIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import add_at, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import for_each_true, search_where
from jaxworld.stages.collision import in_sight
from jaxworld.stages.combat.attacks import HURT_WRITES, Attacks, first_hit, inflict, targets
from jaxworld.stages.combat.damage import KICK

_BEFORE = 24.0  # how far before its target a smiter's blast goes off
_TOSS = 1000.0  # upward speed, times the mass


class _Harm(NamedTuple):
    amount: Float[Array, " actors"]
    blasted: Float[Array, " actors"]  # the part of it that has pushed already
    push: Float[Array, "actors 3"]
    blame: Int[Array, " actors"]


class Blasts(struct.PyTreeNode):
    """A blast does its full damage at its centre, and one point less for each unit away. It has no gradient."""

    fuse: Int[Array, " kinds"]  # ticks from a death to its burst; -1 for none
    blast: Float[Array, " kinds"]  # of that burst
    spray: Attacks | None  # its bullets, which fan out evenly from whoever fired it
    smite: Float[Array, "kinds 2"] | None  # the damage and the blast of a ranged attack that lands at once
    proof: Bool[Array, " kinds"]
    mass: Float[Array, " kinds"]
    slots: int = struct.field(pytree_node=False)

    tunable = ()
    writes = ("entities.velocity", "events.blasted", *HURT_WRITES)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own, fixed_world, fixed = lax.stop_gradient((self, world, state))
        things, actors = fixed.entities.head(world.kinds.pool_ends[Pool.PROJECTILES]), self.slots
        sources = (
            things.active
            & (things.activity >= Activity.DEATH)
            & (state.tick - things.since == take(own.fuse, things.kind))
        )
        if own.smite is not None:
            sources = sources.at[:actors].max(
                state.events["attacked"] & (take(own.smite[:, 1], things.kind[:actors]) > 0)
            )

        def go_off(state: State) -> State:
            none = _Harm(jnp.zeros(actors), jnp.zeros(actors), jnp.zeros((actors, 3)), jnp.full(actors, -1, jnp.int32))
            harm = for_each_true(sources, lambda *source: own._add(fixed_world, fixed, HashRng.of(key), *source), none)
            velocity = state.entities.velocity[:actors] + jnp.clip(harm.push, -MAX_SPEED, MAX_SPEED)
            state = state.replace(
                entities=state.entities.with_head(velocity=velocity), events=state.events | {"blasted": harm.blasted}
            )
            return inflict(state, harm.amount > 0, jnp.arange(actors), harm.amount, harm.blame)

        return if_any_in_batch(sources, go_off, state)

    def _add(
        self, world: World, state: State, dice: HashRng, slot: Int[Array, ""], exists: Bool[Array, ""], harm: _Harm
    ) -> _Harm:
        entities, boxes, every = state.entities, targets(world, state), jnp.arange(self.slots)
        kind, attackers, mass = (
            take(entities.kind, slot),
            entities.attributes["attacker"],
            take(self.mass, entities.kind[: self.slots]),
        )
        culprit = take(attackers, jnp.minimum(slot, len(attackers) - 1)).astype(jnp.int32)
        centre, cell, blast = (
            take(entities.position, slot),
            take(entities.cell, slot),
            exists * take(self.blast, kind),
        )
        direct, toss = jnp.zeros(self.slots), jnp.zeros(self.slots)
        if self.smite is not None:
            alive = exists & (take(entities.activity, slot) < Activity.DEATH)
            target = jnp.maximum(take(entities.attributes["target"], jnp.minimum(slot, self.slots - 1)), 0).astype(
                jnp.int32
            )
            lands, yaw = in_sight(world, state, slot[None], target[None], alive[None])[0], take(entities.yaw, slot)
            before = take(entities.position, target) - _BEFORE * jnp.stack([jnp.cos(yaw), jnp.sin(yaw), 0])
            centre, culprit = jnp.where(alive, before, centre), jnp.where(alive, slot, culprit)
            cell = world.terrain.footing_at(state.terrain, centre).cell
            damage, blast = jnp.where(alive, lands * take(self.smite, kind), jnp.stack([0, blast]))
            direct, toss = damage * (every == target), lands * (every == target) * _TOSS / mass

        dx, dy = boxes.x - centre[0], boxes.y - centre[1]
        beside = jnp.maximum(jnp.maximum(jnp.abs(dx), jnp.abs(dy)) - boxes.radius, 0)
        over = jnp.maximum(jnp.maximum(boxes.bottom - centre[2], centre[2] - boxes.top), 0)
        amount = jnp.floor(blast - jnp.hypot(beside, over))
        start = centre.at[2].add(0.75 * take(world.kinds.height, kind) * (slot < self.slots))
        rays = jnp.stack([dx, dy, 0.25 * boxes.bottom + 0.75 * boxes.top - start[2]], axis=1)

        def reaches(slot: Int[Array, ""]) -> Bool[Array, ""]:
            return world.terrain.trace(state.terrain, cell, start, take(rays, slot), STOPS_SIGHT) >= 1

        near = boxes.present & (amount > 0) & ~take(self.proof, entities.kind[: self.slots])
        amount = jnp.where(search_where(near, reaches, near), amount, 0)
        kick = amount * KICK / mass * lax.rsqrt(dx**2 + dy**2 + 1e-6)
        if self.spray is not None:
            sprays = exists & (take(self.spray.bullets, kind) > 0) & (culprit >= 0)
            direct = if_any_in_batch(
                sprays, lambda old: old + self._spray(world, state, dice, slot, culprit, sprays), direct
            )
        push = harm.push + jnp.stack([dx * kick, dy * kick, toss], axis=1)
        blame = jnp.where(amount + direct > 0, culprit, harm.blame)
        return _Harm(harm.amount + amount + direct, harm.blasted + amount, push, blame)

    def _spray(
        self, world: World, state: State, dice: HashRng, slot: Array, culprit: Array, sprays: Array
    ) -> Float[Array, " actors"]:
        spray, kind = self.spray, take(state.entities.kind, slot)
        assert spray is not None
        rays, count = jnp.arange(spray.most_bullets), take(spray.bullets, kind)
        yaw = take(state.entities.yaw, slot) + take(spray.spread, kind) * (2 * rays / jnp.maximum(count, 1) - 1)
        shooter, reach = jnp.full(rays.shape, jnp.maximum(culprit, 0)), jnp.full(rays.shape, take(spray.reach, kind))
        victim, hits = first_hit(world, state, shooter, sprays & (rays < count), yaw, None, reach)
        damage = hits * spray.roll(kind, dice.fork(slot).uniform("spray", rays.shape))
        return add_at(jnp.zeros(self.slots), victim, damage)
