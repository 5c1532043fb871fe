"""Monsters that raise the dead."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.arrays import if_anywhere, take
from jaxworld.core.kinds import Activity, clip_of
from jaxworld.core.protocols import Body
from jaxworld.core.searching import search_where
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rules.bodies import Boxes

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

        return if_anywhere(healers, heal, state)
