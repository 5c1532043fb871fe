"""The two stages that bring dead monsters back: resurrection by a monster like the arch-vile, and respawning."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT, by_name, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import REACTION_TIME, TARGET, TID
from jaxworld.stages.collision import Boxes
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters.goals import GOAL
from jaxworld.stages.properties import PROPERTY_ATTRIBUTES

_RESURRECTION_RANGE = 16.0  # units between the healer's body and the corpse
_RESPAWN_DELAY = 420  # ticks
_RESPAWN_PROBABILITY = 5 / 256
_RESPAWN_INTERVAL = 32  # ticks between two attempts
_RESPAWN_REACTION_TIME = 18  # strides before its first shot


class Resurrection(struct.PyTreeNode):
    """A healer that walks up to a corpse revives it, with full health and no target, if it has room to stand."""

    heals: Bool[Array, " kinds"]
    revives: Bool[Array, " kinds"]  # its corpse can be revived
    slots: int = struct.field(pytree_node=False)  # the players and actors

    reads = paths(HEIGHT)
    writes = paths("entities.activity", "entities.since", "entities.health", TARGET)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some kind heals."""
        table = context.kind_table
        if not (context.has_monsters and table.any("heals")):
            return None
        revives = table.column("hunts", bool) & table.column("revives", bool) & ~table.leaves_no_corpse
        return from_numpy(cls)(table.column("heals", bool), revives, context.pool_end(Pool.ACTORS))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        actors = state.entities.head(self.slots)
        healers = actors.active & (actors.activity == Activity.MOVE) & take(self.heals, actors.kind)
        return if_any_in_batch(healers, lambda state: self._revive(world, state, healers), state)

    def _revive(self, world: World, state: State, healers: Bool[Array, " actors"]) -> State:
        actors = state.entities.head(self.slots)
        corpse = self._find_corpses(world, state, healers)
        heals = corpse >= 0
        is_revived = jnp.zeros(self.slots, bool).at[jnp.where(heals, corpse, self.slots)].set(True, mode="drop")
        entities = state.entities.with_head(
            activity=jnp.where(is_revived, Activity.RISE, jnp.where(heals, Activity.HEAL, actors.activity)),
            since=jnp.where(is_revived | heals, state.tick, actors.since),
            health=jnp.where(is_revived, take(world.kinds.health, actors.kind), actors.health),
        )
        return state.replace(entities=TARGET.write(entities, jnp.where(is_revived, -1, TARGET.read(actors))))

    def _find_corpses(self, world: World, state: State, healers: Bool[Array, " actors"]) -> Int[Array, " actors"]:
        """Returns the slot of the corpse that each healer revives, or -1."""
        kinds = world.kinds
        actors = state.entities.head(self.slots)
        clip_is_over = state.tick - actors.since >= kinds.clip_length(actors.kind, actors.activity)
        is_corpse = actors.active & (actors.activity >= Activity.DEATH) & clip_is_over
        corpses = Boxes.from_entities(kinds, actors, is_corpse & take(self.revives, actors.kind))
        solids = Boxes.solid(kinds, state.entities)

        def find_corpse(slot: Int[Array, ""]) -> Int[Array, ""]:
            in_range = corpses.overlaps_xy(
                take(actors.position, slot), take(corpses.radius, slot) + _RESURRECTION_RANGE
            )
            corpse = jnp.argmax(in_range).astype(jnp.int32)
            body = Body(take(corpses.radius, corpse), take(corpses.top - corpses.bottom, corpse))
            has_room = ~jnp.any(solids.overlaps(take(actors.position, corpse), body))
            return jnp.where(jnp.any(in_range) & has_room, corpse, -1)

        return search_where(healers, find_corpse, jnp.full(self.slots, -1, jnp.int32))


class MonsterRespawn(struct.PyTreeNode):
    """On the nightmare skill, a corpse that has lain long enough may be replaced by a new monster in the same place."""

    delay: Float[Array, ""]  # ticks after its death clip ended
    chance: Float[Array, ""]  # the probability at each attempt
    rises_as: Int[Array, " kinds"]  # the new monster's kind, or -1 for a kind that stays dead
    slots: int = struct.field(pytree_node=False)  # the players and actors

    reads = ()
    writes = ("entities", "next_id")

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the world has monsters and the nightmare skill."""
        table = context.kind_table
        if not (context.has_monsters and table.is_nightmare):
            return None
        rises_as = [table.index(kind.rises_as or name) if kind.hunts else -1 for name, kind in table.kinds.items()]
        return from_numpy(cls)(
            delay=np.float64(_RESPAWN_DELAY),
            chance=np.float64(_RESPAWN_PROBABILITY),
            rises_as=np.array(rises_as),
            slots=context.pool_end(Pool.ACTORS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
        corpse_age = state.tick - actors.since - world.kinds.clip_length(actors.kind, actors.activity)
        kind = take(self.rises_as, actors.kind)
        is_due = actors.active & (actors.activity >= Activity.DEATH) & (kind >= 0) & (corpse_age >= self.delay)
        is_due &= (state.tick % _RESPAWN_INTERVAL == 0) & (
            HashRng.from_key(key).uniform("rise", is_due.shape) < self.chance
        )
        return if_any_in_batch(is_due, lambda state: _respawn(world, state, is_due, jnp.maximum(kind, 0)), state)


def _respawn(world: World, state: State, is_due: Bool[Array, " actors"], kind: Int[Array, " actors"]) -> State:
    kinds = world.kinds
    solids = Boxes.solid(kinds, state.entities)

    def is_blocked(position: Array, radius: Array, height: Array) -> Bool[Array, ""]:
        return jnp.any(solids.overlaps(position, Body(radius, height)))

    position = state.entities.position[: len(is_due)]
    respawns = is_due & ~jax.vmap(is_blocked)(position, take(kinds.radius, kind), take(kinds.height, kind))
    # The new monster hates what the old one did, but has its kind's properties, no TID and no goal.
    renewed = [attribute.name for attribute in (*PROPERTY_ATTRIBUTES.values(), TID, GOAL)]
    entities = state.entities.with_slot(
        jnp.where(respawns, jnp.arange(len(respawns)), len(state.entities.id)),
        id=state.next_id + jnp.cumsum(respawns, dtype=jnp.int32) - 1,
        kind=kind,
        health=take(kinds.health, kind),
        activity=Activity.IDLE,
        since=state.tick,
        **by_name({TARGET: -1, REACTION_TIME: _RESPAWN_REACTION_TIME}),
        **{name: take(kinds.attributes[name], kind) for name in renewed if name in kinds.attributes},
    )
    return state.replace(entities=entities, next_id=state.next_id + jnp.sum(respawns, dtype=jnp.int32))
