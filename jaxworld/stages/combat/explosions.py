"""The stage for splash damage: from barrels, from projectiles, and from attacks that need only a line of sight."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT, Event, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED, STOPS_SIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import add_at, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import for_each_true, search_where
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKED, ATTACKER, DAMAGE_FACTOR, IS_INVULNERABLE, MASS, TARGET
from jaxworld.stages.collision import Boxes, body_height, has_line_of_sight
from jaxworld.stages.combat.attacks import (
    INFLICT_WRITES,
    KNOCKBACK,
    Attacks,
    actor_masses,
    hitscan,
    inflict,
    knockback_masses,
    shootable_boxes,
)
from jaxworld.stages.context import BuildContext

SPLASH_DAMAGE = Event("blasted", Pool.ACTORS, "float", "damage whose knockback this stage has already applied")

_SIGHT_ATTACK_OFFSET = 24.0  # units in front of its target at which a line-of-sight attack explodes
_SIGHT_ATTACK_MOMENTUM = 1000.0  # the upward speed that it gives its target, times the target's mass


class _Explosion(NamedTuple):
    """One explosion."""

    centre: Float[Array, "3"]
    cell: Int[Array, ""]
    strength: Float[Array, ""]  # the damage at the centre, which is also the radius
    attacker: Int[Array, ""]  # a slot, or -1
    direct_damage: Float[Array, " actors"]  # done besides the splash
    upward_push: Float[Array, " actors"]  # units per tick


class _Totals(NamedTuple):
    """The summed effects of a tick's explosions."""

    damage: Float[Array, " actors"]
    splash: Float[Array, " actors"]  # the damage that `push` accounts for, after the property `damage_factor`
    push: Float[Array, "actors 3"]  # units per tick
    attacker: Int[Array, " actors"]  # of the last explosion that did damage, or -1


class Explosions(struct.PyTreeNode):
    """An explosion does its full damage at its centre, and one point less for each unit away. It has no gradient.

    A dying entity explodes at the attack cue of its death clip. A monster like the arch-vile causes an explosion at
    its target, if it has a line of sight when it attacks.
    """

    fuse: Int[Array, " kinds"]  # ticks from a death to the explosion; -1 for none
    blast: Float[Array, " kinds"]  # the strength of that explosion
    spray: Attacks | None  # its bullets, which fan out evenly from the attacker, like the BFG's tracers
    smite: Float[Array, "kinds 2"] | None  # the direct damage and the strength of a line-of-sight attack
    proof: Bool[Array, " kinds"]  # immune to splash damage
    mass: Float[Array, " kinds"]
    slots: int = struct.field(pytree_node=False)  # the players and actors

    tunable = ()
    adds = (SPLASH_DAMAGE,)
    reads = paths(ATTACKED, TARGET, DAMAGE_FACTOR, IS_INVULNERABLE, MASS, HEIGHT)
    writes = paths("entities.velocity", SPLASH_DAMAGE, *INFLICT_WRITES)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if anything can explode."""
        if not context.has_combat:
            return None
        table = context.kind_table
        bursts = table.death_attacks
        has_sight_attacks = context.has_monsters and any(attack.blast for attack in table.ranged_attacks)
        has_sprays = any(burst.bullets for burst in bursts)
        if not (has_sight_attacks or has_sprays or any(burst.blast for burst in bursts)):
            return None

        sight_attacks = None
        if has_sight_attacks:
            sight_attacks = np.array([(attack.damage, attack.blast) for attack in table.ranged_attacks], float)
            context.add(ATTACKED)
        return from_numpy(cls)(
            fuse=table.death_attack_delays,
            blast=np.array([burst.blast for burst in bursts], float),
            spray=Attacks.from_specs(context, bursts) if has_sprays else None,
            smite=sight_attacks,
            proof=table.column("blast_proof", bool),
            mass=knockback_masses(context),
            slots=context.pool_end(Pool.ACTORS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        stage, detached_world, detached = lax.stop_gradient((self, world, state))
        exploding = stage._find_sources(detached_world, detached)
        actors = self.slots

        def accumulate(slot: Int[Array, ""], exists: Bool[Array, ""], totals: _Totals) -> _Totals:
            return stage._add_explosion(detached_world, detached, HashRng.from_key(key), slot, exists, totals)

        def explode(state: State) -> State:
            zero = _Totals(
                jnp.zeros(actors), jnp.zeros(actors), jnp.zeros((actors, 3)), jnp.full(actors, -1, jnp.int32)
            )
            totals = for_each_true(exploding, accumulate, zero)
            velocity = state.entities.velocity[:actors] + jnp.clip(totals.push, -MAX_SPEED, MAX_SPEED)
            state = state.replace(entities=state.entities.with_head(velocity=velocity))
            state = SPLASH_DAMAGE.write(state, totals.splash)
            return inflict(state, totals.damage > 0, jnp.arange(actors), totals.damage, totals.attacker)

        return if_any_in_batch(exploding, explode, state)

    def _find_sources(self, world: World, state: State) -> Bool[Array, " slots"]:
        """Returns which slots cause an explosion in this tick."""
        entities = state.entities.head(world.kinds.pool_ends[Pool.PROJECTILES])
        is_due = state.tick - entities.since == take(self.fuse, entities.kind)
        exploding = entities.active & (entities.activity >= Activity.DEATH) & is_due
        if self.smite is not None:
            has_sight_attack = take(self.smite[:, 1], entities.kind[: self.slots]) > 0
            exploding = exploding.at[: self.slots].max(ATTACKED.read(state) & has_sight_attack)
        return exploding

    def _add_explosion(
        self, world: World, state: State, rng: HashRng, slot: Int[Array, ""], exists: Bool[Array, ""], totals: _Totals
    ) -> _Totals:
        explosion = self._death_explosion(state, slot, exists)
        if self.smite is not None:
            explosion = self._replace_with_sight_attack(world, state, slot, exists, explosion)

        boxes = shootable_boxes(world, state)
        splash = self._splash_damage(world, state, slot, explosion, boxes)
        dx = boxes.x - explosion.centre[0]
        dy = boxes.y - explosion.centre[1]
        mass = actor_masses(self.mass, state.entities, self.slots)
        impulse = splash * DAMAGE_FACTOR.read(state.entities) if DAMAGE_FACTOR.is_in(state.entities) else splash
        push_scale = impulse * KNOCKBACK / mass * lax.rsqrt(dx**2 + dy**2 + 1e-6)
        if IS_INVULNERABLE.is_in(state.entities):  # which keeps only a monster from being pushed
            push_scale *= (IS_INVULNERABLE.read(state.entities) == 0) | (jnp.arange(self.slots) < world.seats)
        push = jnp.stack([dx * push_scale, dy * push_scale, explosion.upward_push], axis=1)

        direct = self._add_spray_damage(world, state, rng, slot, exists, explosion)
        return _Totals(
            damage=totals.damage + splash + direct,
            splash=totals.splash + impulse,
            push=totals.push + push,
            attacker=jnp.where(splash + direct > 0, explosion.attacker, totals.attacker),
        )

    def _death_explosion(self, state: State, slot: Int[Array, ""], exists: Bool[Array, ""]) -> _Explosion:
        """Returns the explosion of a dying entity. It is blamed on whoever shot or fired that entity."""
        entities = state.entities
        attackers = ATTACKER.read(entities)
        return _Explosion(
            centre=take(entities.position, slot),
            cell=take(entities.cell, slot),
            strength=exists * take(self.blast, take(entities.kind, slot)),
            attacker=take(attackers, jnp.minimum(slot, len(attackers) - 1)).astype(jnp.int32),
            direct_damage=jnp.zeros(self.slots),
            upward_push=jnp.zeros(self.slots),
        )

    def _replace_with_sight_attack(
        self, world: World, state: State, slot: Int[Array, ""], exists: Bool[Array, ""], death: _Explosion
    ) -> _Explosion:
        """Returns the line-of-sight attack of the entity in `slot` if it is alive, and otherwise `death`."""
        assert self.smite is not None
        entities = state.entities
        is_alive = exists & (take(entities.activity, slot) < Activity.DEATH)
        target = jnp.maximum(take(TARGET.read(entities), jnp.minimum(slot, self.slots - 1)), 0).astype(jnp.int32)
        hits = has_line_of_sight(world, state, slot[None], target[None], is_alive[None])[0]

        yaw = take(entities.yaw, slot)
        in_front = take(entities.position, target) - _SIGHT_ATTACK_OFFSET * jnp.stack([jnp.cos(yaw), jnp.sin(yaw), 0])
        centre = jnp.where(is_alive, in_front, death.centre)
        attack = hits * take(self.smite, take(entities.kind, slot))
        damage, strength = jnp.where(is_alive, attack, jnp.stack([0, death.strength]))
        is_target = jnp.arange(self.slots) == target
        return _Explosion(
            centre=centre,
            cell=world.terrain.footing_at(state.terrain, centre).cell,
            strength=strength,
            attacker=jnp.where(is_alive, slot, death.attacker),
            direct_damage=damage * is_target,
            upward_push=hits * is_target * _SIGHT_ATTACK_MOMENTUM / actor_masses(self.mass, entities, self.slots),
        )

    def _splash_damage(
        self, world: World, state: State, slot: Int[Array, ""], explosion: _Explosion, boxes: Boxes
    ) -> Float[Array, " actors"]:
        """Returns the damage to each box, which is zero behind a wall."""
        centre = explosion.centre
        dx = boxes.x - centre[0]
        dy = boxes.y - centre[1]
        horizontal_gap = jnp.maximum(jnp.maximum(jnp.abs(dx), jnp.abs(dy)) - boxes.radius, 0)
        vertical_gap = jnp.maximum(jnp.maximum(boxes.bottom - centre[2], centre[2] - boxes.top), 0)
        damage = jnp.floor(explosion.strength - jnp.hypot(horizontal_gap, vertical_gap))

        # The sight lines run from eye to eye. That of a projectile starts at its position.
        source_height = body_height(world.kinds, state.entities, slot)
        origin = centre.at[2].add(0.75 * source_height * (slot < self.slots))
        rays = jnp.stack([dx, dy, 0.25 * boxes.bottom + 0.75 * boxes.top - origin[2]], axis=1)

        def is_exposed(victim: Int[Array, ""]) -> Bool[Array, ""]:
            return world.terrain.trace(state.terrain, explosion.cell, origin, take(rays, victim), STOPS_SIGHT) >= 1

        in_range = boxes.present & (damage > 0) & ~take(self.proof, state.entities.kind[: self.slots])
        return jnp.where(search_where(in_range, is_exposed, in_range), damage, 0)

    def _add_spray_damage(
        self,
        world: World,
        state: State,
        rng: HashRng,
        slot: Int[Array, ""],
        exists: Bool[Array, ""],
        explosion: _Explosion,
    ) -> Float[Array, " actors"]:
        """Returns the explosion's direct damage plus that of its bullets, if it has any."""
        spray = self.spray
        if spray is None:
            return explosion.direct_damage
        kind = take(state.entities.kind, slot)
        count = take(spray.bullets, kind)
        sprays = exists & (count > 0) & (explosion.attacker >= 0)

        def add_bullets(direct_damage: Float[Array, " actors"]) -> Float[Array, " actors"]:
            rays = jnp.arange(spray.most_bullets)
            yaw = take(state.entities.yaw, slot) + take(spray.spread, kind) * (2 * rays / jnp.maximum(count, 1) - 1)
            shooter = jnp.full(rays.shape, jnp.maximum(explosion.attacker, 0))
            reach = jnp.full(rays.shape, take(spray.reach, kind))
            victim, hits = hitscan(world, state, shooter, sprays & (rays < count), yaw, None, reach)
            damage = hits * spray.roll_damage(kind, rng.fold_in(slot).uniform("spray", rays.shape))
            return direct_damage + add_at(jnp.zeros(self.slots), victim, damage)

        return if_any_in_batch(sprays, add_bullets, explosion.direct_damage)
