"""The stage that times the screen's flashes: red after damage, and gold after a pickup."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import DAMAGE_FLASH, PICKUP_FLASH, by_name, paths
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.stages.attributes import DAMAGE, TAKEN
from jaxworld.stages.context import BuildContext

_MAX_DAMAGE_TICKS = 100
_PICKUP_TICKS = 6


class Flashes(struct.PyTreeNode):
    """Each point of damage keeps the screen red for one more tick. A pickup flashes for the nearest player."""

    adds = (DAMAGE_FLASH, PICKUP_FLASH)
    reads = paths(DAMAGE, TAKEN)
    writes = paths(*adds)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage for a world with ACS, unless its view has no flashes or nothing can cause one."""
        can_flash = context.has(DAMAGE) or context.has(TAKEN)
        return cls() if context.simulates_start and context.spec.view.flashes and can_flash else None

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        entities = lax.stop_gradient(state.entities)
        damage_ticks = jnp.maximum(DAMAGE_FLASH.read(entities) - 1, 0)
        if DAMAGE.is_in(state):
            damage = lax.stop_gradient(DAMAGE.read(state)[: world.seats])
            damage_ticks = jnp.minimum(damage_ticks + damage, _MAX_DAMAGE_TICKS)

        pickup_ticks = jnp.maximum(PICKUP_FLASH.read(entities) - 1, 0)
        if TAKEN.is_in(state):
            taken = TAKEN.read(state)
            has_taken = jnp.any(taken)
            if world.seats > 1:
                offsets = entities.position[: world.seats, None] - entities.position[None]
                takers = jnp.argmin(jnp.sum(offsets**2, axis=2), axis=0)
                has_taken = jnp.any(taken[None] & (takers[None] == jnp.arange(world.seats)[:, None]), axis=1)
            pickup_ticks = jnp.where(has_taken, _PICKUP_TICKS, pickup_ticks)
        ticks = {DAMAGE_FLASH: damage_ticks, PICKUP_FLASH: pickup_ticks}
        return state.replace(entities=state.entities.with_head(**by_name(ticks)))
