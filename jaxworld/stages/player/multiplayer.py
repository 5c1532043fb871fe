"""The multiplayer stages: player animations, and frags and respawning."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import Attribute, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch, select_first
from jaxworld.ops.random import HashRng
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKER, DIED, RESPAWNED, SECRETS, TID
from jaxworld.stages.collision import Boxes
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.counters import COUNTERS, paid_up_to
from jaxworld.stages.player.weapons import FIRED
from jaxworld.stages.rules.scope import PlaceSet

FRAGS = Attribute("frags", Pool.PLAYERS, "kills of other players, minus deaths that were nobody else's doing")
DEATHS = Attribute("deaths", Pool.PLAYERS, "deaths")

_KEPT_ON_RESPAWN = {
    score.name for kept in (FRAGS, DEATHS, SECRETS, TID, *COUNTERS) for score in (kept, paid_up_to(kept.name))
}
_MIN_WALKING_SPEED = 1.0  # units per tick


class PlayerAnimation(struct.PyTreeNode):
    """Chooses the clip in which others see a living player: ranged after a shot, and otherwise move or idle."""

    slots: int = struct.field(pytree_node=False)  # the players

    reads = paths(FIRED)
    writes = ("entities.activity", "entities.since")

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if there are several players."""
        seats = context.pool_end(Pool.PLAYERS)
        return cls(seats) if seats > 1 else None

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(self.slots)
        is_alive = players.activity < Activity.DEATH
        fired = is_alive & (FIRED.read(state) if FIRED.is_in(state) else False)
        clip_is_running = state.tick - players.since < world.kinds.clip_length(players.kind, Activity.RANGED)
        is_shooting = fired | ((players.activity == Activity.RANGED) & clip_is_running)
        is_walking = jnp.max(jnp.abs(players.velocity[:, :2]), axis=1) > _MIN_WALKING_SPEED
        activity = select_first(
            [~is_alive, is_shooting, is_walking], [players.activity, Activity.RANGED, Activity.MOVE], Activity.IDLE
        )
        since = jnp.where(fired | (activity != players.activity), state.tick, players.since)
        return state.replace(entities=state.entities.with_head(activity=activity, since=since))


class Respawning(struct.PyTreeNode):
    """Keeps the score, and respawns a dead player at a random free start with all other attributes reset.

    Killing another player is worth one frag. A suicide, or a death without an attacker, costs one.
    """

    starts: PlaceSet
    delay: Float[Array, ""]  # ticks for which a dead player lies
    slots: int = struct.field(pytree_node=False)  # the players

    tunable = ("delay",)
    adds = (FRAGS, DEATHS)
    reads = paths(DIED, ATTACKER)
    writes = paths("entities", "entities.cell", RESPAWNED)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the episode has `respawn` and players can die."""
        delay = context.spec.episode.respawn
        if not (delay and context.has(DIED)):
            return None
        return from_numpy(cls)(context.starts, np.float64(delay), context.pool_end(Pool.PLAYERS))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        state = self._update_scores(state)
        players = state.entities.head(self.slots)
        is_due = (players.activity >= Activity.DEATH) & (state.tick - players.since >= self.delay)
        return if_any_in_batch(is_due, lambda state: self._respawn(world, state, HashRng.from_key(key), is_due), state)

    def _update_scores(self, state: State) -> State:
        players = state.entities.head(self.slots)
        slots = jnp.arange(self.slots)
        died = DIED.read(state)[: self.slots]
        killer = ATTACKER.read(players)
        kills = jnp.sum(died[None] & (killer[None] == slots[:, None]) & (slots[None] != slots[:, None]), axis=1)
        is_own_fault = died & ((killer < 0) | (killer == slots))
        entities = FRAGS.write(state.entities, FRAGS.read(players) + kills - is_own_fault)
        return state.replace(entities=DEATHS.write(entities, DEATHS.read(players) + died))

    def _respawn(self, world: World, state: State, rng: HashRng, is_due: Bool[Array, " players"]) -> State:
        """Respawns one player per tick, so that two never take the same start."""
        kinds = world.kinds
        slot = jnp.argmax(is_due)
        kind = take(state.entities.kind, slot)
        pose, has_start = self._choose_start(world, state, rng, kind)
        footing = find_footing(world, state, kind, pose.at[2].set(world.terrain.surface(state.terrain, pose[:2])))
        attributes = {
            name: take(initial, kind) for name, initial in kinds.attributes.items() if name not in _KEPT_ON_RESPAWN
        }
        slot = jnp.where(jnp.any(is_due) & has_start, slot, len(state.entities.id))
        if RESPAWNED.is_in(state):
            state = RESPAWNED.write(state, jnp.arange(self.slots) == slot)
        entities = state.entities.with_slot(
            slot,
            position=pose.at[2].set(footing.floor),
            velocity=0,
            yaw=pose[2],
            pitch=0,
            cell=footing.cell,
            floor=footing.floor,
            health=take(kinds.health, kind),
            activity=Activity.IDLE,
            since=state.tick,
            **attributes,
        )
        return state.replace(entities=entities)

    def _choose_start(
        self, world: World, state: State, rng: HashRng, kind: Int[Array, ""]
    ) -> tuple[Float[Array, "3"], Bool[Array, ""]]:
        """Returns the x, y and yaw of a random free start, and whether there is one."""
        starts = lax.stop_gradient(level_row(self.starts, state.terrain.index))
        solids = Boxes.solid(world.kinds, state.entities)
        radius = take(world.kinds.radius, kind)
        is_free = jax.vmap(lambda pose: ~jnp.any(solids.overlaps_xy(pose, radius)))(starts.pose)
        is_free &= jnp.arange(len(is_free)) < starts.count
        choice = jnp.argmax(jnp.where(is_free, rng.uniform("start", is_free.shape), -1))
        return take(starts.pose, choice), jnp.any(is_free)
