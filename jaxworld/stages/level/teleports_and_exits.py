"""The stage for the specials that act on whoever activated them: teleports, secrets and exits."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import by_name, paths
from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import HURT, SECRETS
from jaxworld.stages.combat.attacks import INFLICT_WRITES, inflict, shootable_boxes
from jaxworld.stages.context import BuildContext, padded_columns
from jaxworld.stages.level.triggers import TRIGGERED, firing_time
from jaxworld.stages.player.control import FROZEN_UNTIL

_FREEZE_TICKS = 18  # for which a player cannot move after a teleport
_TELEFRAG_DAMAGE = 1e6
_MAX_TELEPORTS_PER_TICK = 2


class TeleportsAndExits(struct.PyTreeNode):
    """Teleports entities, counts secrets and ends the episode at an exit.

    A player who teleports kills whatever stands at the destination. A monster stays behind instead.
    """

    destination: Float[Array, "levels triggers 3"] | None  # x, y and yaw
    teleports: Bool[Array, "levels triggers"]
    exits: Bool[Array, "levels triggers"]
    secret: Bool[Array, "levels triggers"]
    exit_reward: Float[Array, ""]  # for every player
    slots: int = struct.field(pytree_node=False)  # the players and actors

    tunable = ("exit_reward",)
    reads = paths(TRIGGERED)
    writes = paths(
        "entities.position",
        "entities.velocity",
        "entities.yaw",
        "entities.cell",
        "entities.floor",
        "entities.attributes",
        "terrain.fired_at",
        "reward",
        "terminated",
        *INFLICT_WRITES,
    )

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some level has a teleport, an exit or a secret."""
        if not context.terrain.specials:
            return None
        records = [
            [
                (spot[:3] if spot else (0, 0, 0), spot is not None, trigger.special.exit, trigger.special.secret)
                for trigger, spot in zip(level.triggers, level.destinations, strict=True)
            ]
            for level in context.terrain.specials
        ]
        destination, teleports, exits, secret = padded_columns(records, ((0.0, 0.0, 0.0), False, False, False))
        if not (teleports | exits | secret).any():
            return None
        return from_numpy(cls)(
            destination=destination if teleports.any() else None,
            teleports=teleports,
            exits=exits,
            secret=secret,
            exit_reward=np.float64(context.spec.episode.exit_reward),
            slots=context.pool_end(Pool.ACTORS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        is_triggered = TRIGGERED.read(state) > 0
        tables = level_row((self.teleports, self.exits, self.secret), state.terrain.index)
        teleports, exits, secrets = (table & is_triggered for table in tables)

        if self.destination is not None:
            for _ in range(min(world.seats, _MAX_TELEPORTS_PER_TICK)):
                state, teleports = if_any_in_batch(
                    teleports, lambda carry: self._teleport_first(world, *carry), (state, teleports)
                )
        if SECRETS.is_in(state.entities):
            state = _count_secrets(world, state, secrets)

        is_exiting = jnp.any(exits)
        return state.replace(
            terrain=state.terrain.replace(
                fired_at=jnp.where(exits | secrets, firing_time(state), state.terrain.fired_at)
            ),
            reward=state.reward + is_exiting * self.exit_reward,
            terminated=state.terminated | is_exiting,
        )

    def _teleport_first(
        self, world: World, state: State, pending: Bool[Array, " triggers"]
    ) -> tuple[State, Bool[Array, " triggers"]]:
        """Teleports the activator in the lowest slot, so players go before monsters. Returns what is still pending."""
        entities = state.entities
        actors = world.kinds.pool_ends[Pool.ACTORS]
        activators = jnp.where(pending, TRIGGERED.read(state) - 1, actors)
        trigger = jnp.argmin(activators)
        slot = jnp.minimum(jnp.min(activators), actors - 1)
        kind = take(entities.kind, slot)

        pose = take(level_row(jnp.asarray(self.destination), state.terrain.index), trigger)
        footing = find_footing(world, state, kind, pose.at[2].set(0))
        position = pose.at[2].set(footing.floor)
        body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
        is_in_the_way = lax.stop_gradient(shootable_boxes(world, state)).without(slot).overlaps(position, body)
        succeeds = jnp.any(pending) & ((slot < world.seats) | ~jnp.any(is_in_the_way))

        entities = entities.with_slot(
            jnp.where(succeeds, slot, len(entities.id)),
            position=position,
            velocity=0.0,
            yaw=pose[2],
            cell=footing.cell,
            floor=footing.floor,
            **by_name({FROZEN_UNTIL: state.tick + 1 + _FREEZE_TICKS}),
            **dict.fromkeys(EYE_ATTRIBUTES, 0.0),
        )
        fires = succeeds & (jnp.arange(len(activators)) == trigger)
        terrain_state = state.terrain.replace(fired_at=jnp.where(fires, firing_time(state), state.terrain.fired_at))
        state = state.replace(entities=entities, terrain=terrain_state)
        if HURT.is_in(entities):
            damage = jnp.full(actors, _TELEFRAG_DAMAGE)
            state = inflict(state, succeeds & is_in_the_way, jnp.arange(actors), damage, jnp.full(actors, slot))
        return state, pending & (activators != slot)


def _count_secrets(world: World, state: State, is_found: Bool[Array, " triggers"]) -> State:
    is_activator = TRIGGERED.read(state)[None] == 1 + jnp.arange(world.seats)[:, None]
    total = SECRETS.read(state.entities)[: world.seats] + jnp.sum(is_found[None] & is_activator, axis=1)
    return state.replace(entities=SECRETS.write(state.entities, total))
