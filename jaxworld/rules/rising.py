"""Monsters that come back to life."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.arrays import if_anywhere, take
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rules.bodies import Boxes
from jaxworld.rules.dice import Dice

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
        due &= (state.tick % _INTERVAL == 0) & (Dice.of(key).uniform("rise", due.shape) < self.chance)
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

        return if_anywhere(due, rise, state)
