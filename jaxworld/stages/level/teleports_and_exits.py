"""The specials that act on whoever set them off: teleports, secrets and exits."""

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages.combat.attacks import HURT_WRITES, inflict, targets

DAZE = 18  # ticks for which a player who arrives cannot move
_TELEFRAG = 1e6


class Transits(struct.PyTreeNode):
    """A player who arrives kills whatever stands there. A monster stays behind instead."""

    destination: Float[Array, "levels triggers 3"] | None  # x, y and yaw
    teleports: Bool[Array, "levels triggers"]
    exits: Bool[Array, "levels triggers"]
    secret: Bool[Array, "levels triggers"]
    exit_reward: Float[Array, ""]  # for every player
    slots: int = struct.field(pytree_node=False)

    tunable = ("exit_reward",)
    writes = (
        *(f"entities.{name}" for name in ("position", "velocity", "yaw", "cell", "floor", "attributes")),
        *("terrain.fired_at", "reward", "terminated", *HURT_WRITES),
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        triggered, level = state.events["triggered"], state.terrain.index
        teleports, exits, secret = (
            flags & (triggered > 0) for flags in level_row((self.teleports, self.exits, self.secret), level)
        )
        if self.destination is not None:
            waiting = (state, teleports)
            for _ in range(min(world.seats, 2)):
                waiting = if_any_in_batch(waiting[1], lambda waiting: self._teleport(world, *waiting), waiting)
            state = waiting[0]
        if "secrets" in state.entities.attributes:
            found = jnp.sum(secret[None] & (triggered[None] == 1 + jnp.arange(world.seats)[:, None]), axis=1)
            secrets = state.entities.attributes["secrets"][: world.seats] + found
            state = state.replace(entities=state.entities.with_head(secrets=secrets))
        leaves = jnp.any(exits)
        return state.replace(
            terrain=state.terrain.replace(fired_at=jnp.where(exits | secret, state.tick + 1, state.terrain.fired_at)),
            reward=state.reward + leaves * self.exit_reward,
            terminated=state.terminated | leaves,
        )

    def _teleport(self, world: World, state: State, waiting: Bool[Array, " triggers"]) -> tuple[State, Array]:
        """The one in the first slot, so players come before monsters."""
        entities, actors = state.entities, world.kinds.pool_ends[Pool.ACTORS]
        who = jnp.where(waiting, state.events["triggered"] - 1, actors)
        trigger, slot = jnp.argmin(who), jnp.minimum(jnp.min(who), actors - 1)
        pose, kind = (
            take(level_row(jnp.asarray(self.destination), state.terrain.index), trigger),
            take(entities.kind, slot),
        )
        footing = footing_of(world, state, kind, pose.at[2].set(0))
        position, is_player = pose.at[2].set(footing.floor), slot < world.seats
        body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
        there = lax.stop_gradient(targets(world, state)).without(slot).touched(position, body)
        goes = jnp.any(waiting) & (is_player | ~jnp.any(there))
        entities = entities.with_slot(
            jnp.where(goes, slot, len(entities.id)),
            position=position,
            yaw=pose[2],
            cell=footing.cell,
            floor=footing.floor,
            still_until=state.tick + 1 + DAZE,
            **dict.fromkeys(("velocity", *EYE_ATTRIBUTES), 0.0),
        )
        fired_at: Int[Array, " triggers"] = state.terrain.fired_at
        fired_at = jnp.where(goes & (jnp.arange(len(who)) == trigger), state.tick + 1, fired_at)
        state = state.replace(entities=entities, terrain=state.terrain.replace(fired_at=fired_at))
        if "hurt" in entities.attributes:
            state = inflict(
                state, goes & there, jnp.arange(actors), jnp.full(actors, _TELEFRAG), jnp.full(actors, slot)
            )
        return state, waiting & (who != slot)
