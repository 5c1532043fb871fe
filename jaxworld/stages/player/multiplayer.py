"""How players look to each other.

MERGED: Players who come back, and the score that they keep."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, clip_of
from jaxworld.core.state import State
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch, select_first
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import Boxes
from jaxworld.stages.rules.scope import Marks

_WALKING = 1.0  # units a tick


class Posture(struct.PyTreeNode):
    """Plays a living player's ranged clip at each shot, and else its move or its idle clip."""

    slots: int = struct.field(pytree_node=False)

    writes = ("entities.activity", "entities.since")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own = state.entities.head(self.slots)
        alive = own.activity < Activity.DEATH
        fired = alive & state.events.get("fired", False)
        aims = (own.activity == Activity.RANGED) & (
            state.tick - own.since < take(world.kinds.clips.length, clip_of(own.kind, Activity.RANGED))
        )
        walks = jnp.max(jnp.abs(own.velocity[:, :2]), axis=1) > _WALKING
        activity = select_first(
            [~alive, fired | aims, walks], [own.activity, Activity.RANGED, Activity.MOVE], Activity.IDLE
        )
        since = jnp.where(fired | (activity != own.activity), state.tick, own.since)
        return state.replace(entities=state.entities.with_head(activity=activity, since=since))


SCORES = ("frags", "deaths")
_KEPT = (*SCORES, "secrets")


class Respawning(struct.PyTreeNode):
    """A dead player returns at a random free start, with all its attributes but its score as they first were.

    A kill of another player is one frag, and a death at nobody's hand or one's own takes one away.
    """

    starts: Marks
    delay: Float[Array, ""]  # ticks
    slots: int = struct.field(pytree_node=False)

    tunable = ("delay",)
    writes = ("entities", "entities.cell")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own, seats = state.entities.head(self.slots), jnp.arange(self.slots)
        died, killer = state.events["died"][: self.slots], own.attributes["attacker"]
        kills = jnp.sum(died[None] & (killer[None] == seats[:, None]) & (seats[None] != seats[:, None]), axis=1)
        frags = own.attributes["frags"] + kills - (died & ((killer < 0) | (killer == seats)))
        state = state.replace(entities=state.entities.with_head(frags=frags, deaths=own.attributes["deaths"] + died))
        due = (own.activity >= Activity.DEATH) & (state.tick - own.since >= self.delay)
        return if_any_in_batch(due, lambda state: self._bring_back(world, state, HashRng.of(key), due), state)

    def _bring_back(self, world: World, state: State, dice: HashRng, due: Bool[Array, " seats"]) -> State:
        """One player a tick, so that two never take the same start."""
        entities, slot = state.entities, jnp.argmax(due)
        kind, starts = take(entities.kind, slot), lax.stop_gradient(level_row(self.starts, state.terrain.index))
        solids, radius = Boxes.solid(world.kinds, entities), take(world.kinds.radius, kind)
        free = jax.vmap(lambda pose: ~jnp.any(solids.beside(pose, radius)))(starts.pose)
        free &= jnp.arange(len(free)) < starts.count
        pose = take(starts.pose, jnp.argmax(jnp.where(free, dice.uniform("start", free.shape), -1)))
        footing = footing_of(world, state, kind, pose.at[2].set(world.terrain.surface(state.terrain, pose[:2])))
        fresh = {name: take(first, kind) for name, first in world.kinds.attributes.items() if name not in _KEPT}
        entities = entities.with_slot(
            jnp.where(jnp.any(due) & jnp.any(free), slot, len(entities.id)),
            **{"position": pose.at[2].set(footing.floor), "cell": footing.cell, "floor": footing.floor, "yaw": pose[2]},
            **{"health": take(world.kinds.health, kind), "activity": Activity.IDLE, "since": state.tick},
            **{"velocity": 0, "pitch": 0},
            **fresh,
        )
        return state.replace(entities=entities)
