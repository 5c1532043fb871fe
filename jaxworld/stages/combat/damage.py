"""What a tick's blows do: armour, pain, anger, death and drops."""

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import MAX_SPEED, Footing
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, select_first, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.surrogates import straight_through
from jaxworld.stages.spawning import SPAWN_WRITES, spawn

KICK = 12.5  # speed for each point of damage, over the mass
_GRUDGE = 100  # strides for which a monster keeps to whoever hurt it


class Damage(struct.PyTreeNode):
    """Applies and clears the attribute `hurt`. Whatever has run out of health dies, however that came about."""

    vulnerability: Float[Array, " kinds"]  # multiplies all damage taken
    pain_chance: Float[Array, " kinds"]
    mass: Float[Array, " kinds"]  # infinite for what is never pushed
    hunts: Bool[Array, " kinds"]
    vanishes: Bool[Array, " kinds"]  # it leaves no corpse, so its slot is freed
    drops: Int[Array, " kinds"] | None  # an item's kind, or -1
    slots: int = struct.field(pytree_node=False)

    tunable = ("vulnerability", "pain_chance")

    @property
    def writes(self) -> tuple[str, ...]:
        fields = ("active", "health", "velocity", "activity", "since", "attributes")
        return (*(f"entities.{name}" for name in fields), "events", *SPAWN_WRITES * (self.drops is not None))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
        is_player, shape = jnp.arange(len(own.id)) < world.seats, own.id.shape
        whole = take(world.kinds.health, own.kind)
        mortal = own.active & (own.activity < Activity.DEATH) & (whole > 0)
        amount = mortal * own.attributes["hurt"] * take(self.vulnerability, own.kind)
        if "invulnerable" in own.attributes:
            amount = amount.at[: world.seats].multiply(own.attributes["invulnerable"][: world.seats] <= 0)
        hurt, struck = amount > 0, (amount > 0) & state.events["struck"]
        attacker = jnp.where(hurt & ~struck, -1, own.attributes["attacker"])
        culprit = jnp.maximum(attacker, 0).astype(jnp.int32)
        away = own.position[:, :2] - take(own.position[:, :2], culprit)
        if "shove" in state.events:  # a projectile pushes away from itself, not from its shooter
            away = tree_where(jnp.any(state.events["shove"] != 0, axis=1), state.events["shove"], away)
        pushing = jnp.maximum(amount - state.events["blasted"], 0) if "blasted" in state.events else amount
        kick = jnp.minimum(struck * pushing * KICK / take(self.mass, own.kind), MAX_SPEED)
        velocity = own.velocity.at[:, :2].add(away * (kick * lax.rsqrt(jnp.sum(away**2, axis=1) + 1e-6))[:, None])

        saved, changes = _absorb(own, amount)
        health = own.health - amount + saved
        dies = mortal & (health <= 0)
        flinches = (
            hurt
            & take(self.hunts, own.kind)
            & (HashRng.of(key).uniform("pain", shape) < take(self.pain_chance, own.kind))
        )
        stirs = struck & take(self.hunts, own.kind) & (own.activity == Activity.IDLE)
        activity = select_first(
            [dies & (health < -whole), dies, flinches, stirs],
            [Activity.GIB, Activity.DEATH, Activity.PAIN, Activity.MOVE],
            own.activity,
        )
        if "target" in own.attributes:
            turns = struck & ((own.attributes["focus"] == 0) | (own.attributes["target"] == attacker))
            turns &= attacker != jnp.arange(len(attacker))
            changes |= {
                "target": jnp.where(turns, attacker, own.attributes["target"]),
                "focus": jnp.where(turns, _GRUDGE, own.attributes["focus"]),
                "wait": own.attributes["wait"] * ~hurt,
                "provoked": jnp.where(flinches & turns, 1, own.attributes["provoked"]),
            }
        played = state.tick - own.since >= take(world.kinds.clips.length, clip_of(own.kind, own.activity))
        entities = state.entities.with_head(
            active=own.active
            & ~((own.activity >= Activity.DEATH) & played & take(self.vanishes, own.kind) & ~is_player),
            health=health,
            velocity=velocity,
            activity=activity,
            since=jnp.where(dies | flinches | stirs, state.tick, own.since),
            hurt=jnp.zeros(shape),
            attacker=attacker,
            **changes,
        )
        state = state.replace(entities=entities, events=state.events | {"damage": amount - saved, "died": dies})
        if self.drops is None:
            return state
        item = take(self.drops, own.kind)
        wanted, footing = dies & (item >= 0), Footing(own.cell, own.floor, own.floor, own.floor, dies)
        place = own.position.at[:, 2].set(own.floor)
        return if_any_in_batch(
            wanted,
            lambda state: spawn(world.kinds, state, Pool.ITEMS, wanted, jnp.maximum(item, 0), place, footing),
            state,
        )


def _absorb(own: Entities, amount: Float[Array, " actors"]) -> tuple[Float[Array, " actors"], dict[str, Array]]:
    """The whole points that armour takes, and what is left of it."""
    if "armour" not in own.attributes:
        return jnp.zeros_like(amount), {}
    armour, share = own.attributes["armour"], own.attributes["armour_share"]
    taken = amount[: len(armour)] * share
    saved = jnp.minimum(straight_through(jnp.floor(taken), taken), armour)
    left = {"armour": armour - saved, "armour_share": jnp.where((saved > 0) & (saved == armour), 0, share)}
    return jnp.pad(saved, (0, len(amount) - len(saved))), left
