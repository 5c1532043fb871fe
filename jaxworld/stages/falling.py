"""The stage in which items, obstacles and other things that no stage moves fall to the floor."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import GRAVITY
from jaxworld.stages.combat.attacks import moves_actors
from jaxworld.stages.context import BuildContext


class Falling(struct.PyTreeNode):
    """Things above the floor fall straight down. Projectiles do not, nor does what hangs, or floats and is alive."""

    falls: Bool[Array, " kinds"]  # False for what hangs, and for projectiles
    floats: Bool[Array, " kinds"]
    start: int = struct.field(pytree_node=False)  # the first slot that other stages do not move

    reads = paths(GRAVITY)
    # A fall changes neither the cell nor the floor, so they need not be derived again.
    writes = ("entities.position", "entities.velocity", "entities.cell")

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if entities have the property `gravity`."""
        if not context.has(GRAVITY):
            return None
        table = context.kind_table
        return from_numpy(cls)(
            falls=~table.column("hangs", bool) & [pool != Pool.PROJECTILES for pool in context.kinds.pools],
            floats=table.column("floats", bool),
            start=context.pool_end(Pool.ACTORS if moves_actors(context) else Pool.PLAYERS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        slots = range(self.start, len(state.entities.id))
        if not slots:
            return state
        things = state.entities.in_range(slots)
        is_moving = things.active & (~things.grounded | (things.velocity[:, 2] > 0))
        floats = take(self.floats, things.kind) & (things.activity < Activity.DEATH)
        falling = is_moving & take(self.falls, things.kind) & ~floats

        def fall(state: State) -> State:
            z = jnp.maximum(things.position[:, 2] + things.velocity[:, 2], things.floor)
            velocity_z = jnp.where(z > things.floor, things.velocity[:, 2] - GRAVITY.read(things), 0)
            position = things.position.at[:, 2].set(z)
            velocity = things.velocity.at[:, 2].set(velocity_z)
            entities = state.entities.with_rows_where(falling, self.start, position=position, velocity=velocity)
            return state.replace(entities=entities)

        return if_any_in_batch(falling, fall, state)
