"""The stage for voodoo dolls: the bodies that stand on a map's spare starts for player 1, and share its health."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.stages.attributes import HURT
from jaxworld.stages.context import BuildContext

DOLL_KIND = "voodoo_doll"


class VoodooDolls(struct.PyTreeNode):
    """Whatever hurts a doll also hurts the first player. A doll neither picks up items nor activates lines."""

    kind: int = struct.field(pytree_node=False)

    reads = ()
    writes = paths(HURT)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some level has a doll, and something can hurt it."""
        if DOLL_KIND not in context.kinds.names or not context.is_written(HURT):
            return None
        return cls(context.kinds.index(DOLL_KIND))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        hurt = HURT.read(state.entities)
        to_dolls = jnp.sum(jnp.where(state.entities.kind[: len(hurt)] == self.kind, hurt, 0))
        return state.replace(entities=HURT.write(state.entities, hurt[:1] + to_dolls))
