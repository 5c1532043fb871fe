"""The stage that applies a tick's damage: knockback, armour, pain, retaliation, death and item drops."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import Attribute, by_name, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED, Footing
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, select_first, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.surrogates import straight_through
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import (
    ATTACKER,
    DAMAGE,
    DAMAGE_FACTOR,
    DIED,
    HURT,
    IS_INVULNERABLE,
    REACTION_TIME,
    STRUCK,
    TARGET,
    TID,
)
from jaxworld.stages.combat.attacks import KNOCKBACK, actor_masses, knockback_masses
from jaxworld.stages.combat.explosions import SPLASH_DAMAGE
from jaxworld.stages.combat.projectiles import IMPACT_DIRECTION
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters.behaviour import JUST_HIT, TARGET_LOCK
from jaxworld.stages.monsters.goals import HATED, forgives
from jaxworld.stages.player.control import FROZEN_UNTIL
from jaxworld.stages.player.pickups import ARMOUR, ARMOUR_FRACTION, INVULNERABILITY
from jaxworld.stages.spawning import SPAWN_READS, SPAWN_WRITES, spawn

_RETALIATION_STRIDES = 100  # for which a monster keeps hunting whoever hurt it
_LOYALTY = 0.5  # the probability that a monster keeps a target that it hates, when another hurts it
_EASY_DAMAGE_FACTOR = 0.5  # for the player, on the easiest skill
_DAMAGE_WORDS = {"damage", "died", "hurt", "killer", "health"}  # a rule that mentions one of these needs this stage


class _Hits(NamedTuple):
    """The damage that the players and actors receive in this tick."""

    amount: Float[Array, " actors"]  # before armour
    impulse: Float[Array, " actors"]  # the damage that pushes it, which includes what an invulnerable player is spared
    is_hurt: Bool[Array, " actors"]
    is_struck: Bool[Array, " actors"]  # hurt by an attacker, as opposed to a floor or a rule
    attacker: Float[Array, " actors"]  # a slot, or -1


class Damage(struct.PyTreeNode):
    """Applies and clears the attribute `hurt`. An entity that has run out of health dies, however that came about."""

    vulnerability: Float[Array, " kinds"]  # multiplies all damage taken
    pain_chance: Float[Array, " kinds"]  # the probability that damage interrupts a monster
    mass: Float[Array, " kinds"]  # infinite for a kind that is never pushed
    hunts: Bool[Array, " kinds"]
    vanishes: Bool[Array, " kinds"]  # it leaves no corpse, so its slot is freed
    drops: Int[Array, " kinds"] | None  # the kind of the item that it drops, or -1
    slots: int = struct.field(pytree_node=False)
    # Two of ViZDoom's details, for worlds with ACS. On the easiest skill, a hit of 1 stays 1, and others round down.
    halves_in_whole_points: bool = struct.field(pytree_node=False, default=False)
    frees_players: bool = struct.field(pytree_node=False, default=False)  # a hit lets a frozen player move

    tunable = ("vulnerability", "pain_chance")
    adds = (HURT, ATTACKER, STRUCK, DAMAGE, DIED)
    reads = paths(STRUCK, IMPACT_DIRECTION, SPLASH_DAMAGE, INVULNERABILITY, *SPAWN_READS)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        fields = ("active", "health", "velocity", "activity", "since", "attributes")
        writes = paths(*(f"entities.{name}" for name in fields), DAMAGE, DIED)
        return writes if self.drops is None else writes + SPAWN_WRITES

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if anything can be hurt, or if the world file's [stages] table asks for it."""
        if not context.has_combat:
            return None
        has_damage_source = context.is_written(HURT) or context.terrain.has_crushers
        is_asked_for = context.spec.stages.get("damage") is True or _DAMAGE_WORDS.intersection(context.rule_words)
        if not (has_damage_source or context.spec.episode.respawn or is_asked_for):
            return None
        table = context.kind_table
        vulnerability = table.column("vulnerability")
        if table.is_easiest and not context.simulates_start:
            vulnerability[0] *= _EASY_DAMAGE_FACTOR
        drops = np.array([table.index(kind.drops) for kind in table.kinds.values()])
        has_drops = (drops >= 0).any()
        return from_numpy(cls)(
            vulnerability=vulnerability,
            pain_chance=table.column("pain_chance"),
            mass=knockback_masses(context),
            hunts=table.column("hunts", bool),
            vanishes=table.leaves_no_corpse,
            drops=drops if has_drops else None,
            halves_in_whole_points=table.is_easiest and context.simulates_start,
            frees_players=context.simulates_start,
            slots=context.pool_end(Pool.ITEMS if has_drops else Pool.ACTORS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
        full_health = take(world.kinds.health, actors.kind)
        is_mortal = actors.active & (actors.activity < Activity.DEATH) & (full_health > 0)
        hits = self._collect_hits(world, state, actors, is_mortal)

        absorbed, armour_updates = _absorb_with_armour(actors, hits.amount)
        health = actors.health - hits.amount + absorbed
        dies = is_mortal & (health <= 0)
        is_monster = take(self.hunts, actors.kind)
        rng = HashRng.from_key(key)
        feels_pain = rng.uniform("pain", health.shape) < take(self.pain_chance, actors.kind)
        flinches = hits.is_hurt & is_monster & feels_pain
        is_provoked = _find_provoked(world, rng, actors, hits)
        wakes = is_provoked & is_monster & (actors.activity == Activity.IDLE)
        activity = select_first(
            [dies & (health < -full_health), dies, flinches, wakes],
            [Activity.GIB, Activity.DEATH, Activity.PAIN, Activity.MOVE],
            actors.activity,
        )

        attributes: dict[Attribute, Array] = {HURT: jnp.zeros(health.shape), ATTACKER: hits.attacker}
        attributes |= armour_updates
        if self.frees_players:
            frozen_until = FROZEN_UNTIL.read(actors)
            is_freed = hits.is_hurt[: len(frozen_until)]
            attributes[FROZEN_UNTIL] = jnp.where(is_freed, jnp.minimum(frozen_until, state.tick), frozen_until)
        attributes |= _retaliate(actors, hits, is_provoked, flinches)
        entities = state.entities.with_head(
            active=actors.active & ~self._has_vanished(world, state, actors),
            health=health,
            velocity=self._knock_back(state, actors, hits),
            activity=activity,
            since=jnp.where(dies | flinches | wakes, state.tick, actors.since),
            **by_name(attributes),
        )
        state = state.replace(entities=entities)
        state = DAMAGE.write(state, hits.amount - absorbed)
        state = DIED.write(state, dies)
        return self._drop_items(world, state, actors, dies)

    def _collect_hits(self, world: World, state: State, actors: Entities, is_mortal: Bool[Array, " actors"]) -> _Hits:
        amount = is_mortal * HURT.read(actors) * take(self.vulnerability, actors.kind)
        if self.halves_in_whole_points:
            damage = amount[: world.seats]
            halved = straight_through(jnp.floor(damage * _EASY_DAMAGE_FACTOR), damage * _EASY_DAMAGE_FACTOR)
            amount = amount.at[: world.seats].set(jnp.where(damage > 1, halved, damage))
        if INVULNERABILITY.is_in(actors):
            amount = amount.at[: world.seats].multiply(INVULNERABILITY.read(actors)[: world.seats] <= 0)
        if DAMAGE_FACTOR.is_in(actors):
            factor = DAMAGE_FACTOR.read(actors)
            scaled = amount * jnp.maximum(factor, 0)
            amount = jnp.where(factor == 1, scaled, straight_through(jnp.floor(scaled), scaled))
        impulse = amount
        if IS_INVULNERABLE.is_in(actors):
            amount *= IS_INVULNERABLE.read(actors) == 0
            impulse = jnp.where(jnp.arange(len(amount)) < world.seats, impulse, amount)
        is_hurt = amount > 0
        is_struck = is_hurt & STRUCK.read(state)
        attacker = jnp.where(is_hurt & ~is_struck, -1, ATTACKER.read(actors))
        return _Hits(amount, impulse, is_hurt, is_struck, attacker)

    def _knock_back(self, state: State, actors: Entities, hits: _Hits) -> Float[Array, "actors 3"]:
        """Returns the velocities after each victim is pushed away from its attacker."""
        attacker_slot = jnp.maximum(hits.attacker, 0).astype(jnp.int32)
        away = actors.position[:, :2] - take(actors.position[:, :2], attacker_slot)
        if IMPACT_DIRECTION.is_in(state):  # a projectile pushes away from itself, not from its shooter
            impact = IMPACT_DIRECTION.read(state)
            away = tree_where(jnp.any(impact != 0, axis=1), impact, away)
        impulse = hits.impulse
        if SPLASH_DAMAGE.is_in(state):  # an explosion has already pushed its victims
            impulse = jnp.maximum(impulse - SPLASH_DAMAGE.read(state), 0)
        is_pushed = STRUCK.read(state) if IS_INVULNERABLE.is_in(actors) else hits.is_struck
        speed = is_pushed * impulse * KNOCKBACK / actor_masses(self.mass, actors, len(impulse))
        speed = jnp.minimum(speed, MAX_SPEED)
        return actors.velocity.at[:, :2].add(away * (speed * lax.rsqrt(jnp.sum(away**2, axis=1) + 1e-6))[:, None])

    def _has_vanished(self, world: World, state: State, actors: Entities) -> Bool[Array, " actors"]:
        """Returns which actors have finished a death clip that leaves no corpse. A player keeps its slot."""
        is_player = jnp.arange(len(actors.id)) < world.seats
        clip_is_over = state.tick - actors.since >= world.kinds.clip_length(actors.kind, actors.activity)
        return (actors.activity >= Activity.DEATH) & clip_is_over & take(self.vanishes, actors.kind) & ~is_player

    def _drop_items(self, world: World, state: State, actors: Entities, dies: Bool[Array, " actors"]) -> State:
        if self.drops is None:
            return state
        item = take(self.drops, actors.kind)
        dropping = dies & (item >= 0)
        position = actors.position.at[:, 2].set(actors.floor)
        footing = Footing(actors.cell, actors.floor, actors.floor, actors.floor, dies)

        def drop(state: State) -> State:
            return spawn(world.kinds, state, Pool.ITEMS, dropping, jnp.maximum(item, 0), position, footing)

        return if_any_in_batch(dropping, drop, state)


def _absorb_with_armour(
    actors: Entities, amount: Float[Array, " actors"]
) -> tuple[Float[Array, " actors"], dict[Attribute, Array]]:
    """Returns the whole points of damage that armour absorbs, and the new values of the armour attributes."""
    if not ARMOUR.is_in(actors):
        return jnp.zeros_like(amount), {}
    armour = ARMOUR.read(actors)
    fraction = ARMOUR_FRACTION.read(actors)
    exact = amount[: len(armour)] * fraction
    absorbed = jnp.minimum(straight_through(jnp.floor(exact), exact), armour)
    is_used_up = (absorbed > 0) & (absorbed == armour)
    updates = {ARMOUR: armour - absorbed, ARMOUR_FRACTION: jnp.where(is_used_up, 0, fraction)}
    return jnp.pad(absorbed, (0, len(amount) - len(absorbed))), updates


def _find_provoked(world: World, rng: HashRng, actors: Entities, hits: _Hits) -> Bool[Array, " actors"]:
    """Returns which actors were struck by an attacker that their hate does not make them overlook."""
    if not (HATED.is_in(actors) and TARGET.is_in(actors)):
        return hits.is_struck
    target = TARGET.read(actors).astype(jnp.int32)
    hated = HATED.read(actors)
    hates_target = (target >= 0) & (hated != 0) & (take(TID.read(actors), jnp.maximum(target, 0)) == hated)
    is_loyal = hates_target & (rng.uniform("loyalty", target.shape) < _LOYALTY)
    attacker = jnp.maximum(hits.attacker, 0).astype(jnp.int32)
    return hits.is_struck & ((attacker == target) | ~(is_loyal | forgives(world, actors, attacker)))


def _retaliate(
    actors: Entities, hits: _Hits, is_provoked: Bool[Array, " actors"], flinches: Bool[Array, " actors"]
) -> dict[Attribute, Array]:
    """Returns the attributes that turn a monster on its attacker, unless it is locked on to another target."""
    if not TARGET.is_in(actors):
        return {}
    target = TARGET.read(actors)
    lock = TARGET_LOCK.read(actors)
    retaliates = is_provoked & ((lock == 0) | (target == hits.attacker))
    retaliates &= hits.attacker != jnp.arange(len(target))
    return {
        TARGET: jnp.where(retaliates, hits.attacker, target),
        TARGET_LOCK: jnp.where(retaliates, _RETALIATION_STRIDES, lock),
        REACTION_TIME: REACTION_TIME.read(actors) * ~hits.is_hurt,
        JUST_HIT: jnp.where(flinches & retaliates, 1, JUST_HIT.read(actors)),
    }
