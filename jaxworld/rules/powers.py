"""Powers that wear off."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World

POWERS = ("invulnerable", "invisible", "shielded", "night_vision")  # attributes that hold the ticks left


class Powers(struct.PyTreeNode):
    names: tuple[str, ...] = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False)

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(f"entities.attributes.{name}" for name in self.names)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        left = {name: jnp.maximum(state.entities.attributes[name][: self.slots] - 1, 0) for name in self.names}
        return state.replace(entities=state.entities.with_head(**left))
