"""Monsters that raise the dead.

MERGED: Monsters that come back to life."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes

_REACH = 16.0  # units between the two bodies


class Healing(struct.PyTreeNode):
    """A healer that walks up to a corpse with room to stand brings it back, whole and with no target."""

    heals: Bool[Array, " kinds"]
    revives: Bool[Array, " kinds"]
    slots: int = struct.field(pytree_node=False)

    writes = tuple(f"entities.{name}" for name in ("activity", "since", "health", "attributes.target"))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        kinds, entities = world.kinds, state.entities
        own = entities.head(self.slots)
        healers = own.active & (own.activity == Activity.MOVE) & take(self.heals, own.kind)

        def heal(state: State) -> State:
            lies = state.tick - own.since >= take(kinds.clips.length, clip_of(own.kind, own.activity))
            corpses = Boxes.of(
                kinds, own, own.active & (own.activity >= Activity.DEATH) & lies & take(self.revives, own.kind)
            )
            solids = Boxes.solid(kinds, entities)

            def find(slot: Int[Array, ""]) -> Int[Array, ""]:
                near = corpses.beside(take(own.position, slot), take(corpses.radius, slot) + _REACH)
                corpse = jnp.argmax(near).astype(jnp.int32)
                body = Body(take(corpses.radius, corpse), take(corpses.top - corpses.bottom, corpse))
                return jnp.where(jnp.any(near) & ~jnp.any(solids.touched(take(own.position, corpse), body)), corpse, -1)

            corpse = search_where(healers, find, jnp.full(self.slots, -1, jnp.int32))
            raised = jnp.zeros(self.slots, bool).at[jnp.where(corpse >= 0, corpse, self.slots)].set(True, mode="drop")
            now = state.entities.head(self.slots)
            changed = state.entities.with_head(
                activity=jnp.where(raised, Activity.RISE, jnp.where(corpse >= 0, Activity.HEAL, now.activity)),
                since=jnp.where(raised | (corpse >= 0), state.tick, now.since),
                health=jnp.where(raised, take(world.kinds.health, now.kind), now.health),
                target=jnp.where(raised, -1, now.attributes["target"]),
            )
            return state.replace(entities=changed)

        return if_any_in_batch(healers, heal, state)


_INTERVAL = 32  # ticks between chances
_REACTION = 18  # strides before its first shot


class Rising(struct.PyTreeNode):
    """A corpse that has lain long enough may be replaced, where it lies, by a new monster."""

    delay: Float[Array, ""]  # ticks after it came to rest
    chance: Float[Array, ""]
    rises_as: Int[Array, " kinds"]  # -1 for a kind that stays dead
    slots: int = struct.field(pytree_node=False)

    writes = ("entities", "next_id")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        kinds, own = world.kinds, state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
        lain = state.tick - own.since - take(kinds.clips.length, clip_of(own.kind, own.activity))
        kind = take(self.rises_as, own.kind)
        due = own.active & (own.activity >= Activity.DEATH) & (kind >= 0) & (lain >= self.delay)
        due &= (state.tick % _INTERVAL == 0) & (HashRng.of(key).uniform("rise", due.shape) < self.chance)
        kind = jnp.maximum(kind, 0)

        def rise(state: State) -> State:
            solids = Boxes.solid(kinds, state.entities)
            crowded = jax.vmap(lambda place, *size: jnp.any(solids.touched(place, Body(*size))))(
                own.position, take(kinds.radius, kind), take(kinds.height, kind)
            )
            rises = due & ~crowded
            entities = state.entities.with_slot(
                jnp.where(rises, jnp.arange(len(rises)), len(state.entities.id)),
                id=state.next_id + jnp.cumsum(rises, dtype=jnp.int32) - 1,
                kind=kind,
                health=take(kinds.health, kind),
                activity=Activity.IDLE,
                since=state.tick,
                target=-1,
                wait=_REACTION,
            )
            return state.replace(entities=entities, next_id=state.next_id + jnp.sum(rises, dtype=jnp.int32))

        return if_any_in_batch(due, rise, state)
