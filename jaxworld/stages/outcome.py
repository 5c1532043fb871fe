"""The reward for time, and the ends of an episode that need no rule."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.surrogates import gradient_only
from jaxworld.stages.surrogates import dying


class Outcome(struct.PyTreeNode):
    """An episode is terminated when every player is dead, and truncated at the timeout."""

    living_reward: Float[Array, ""]  # for each tick
    death_penalty: Float[Array, ""]
    timeout: Float[Array, ""]  # ticks; 0 for none
    mortal: bool = struct.field(pytree_node=False)  # False if players come back

    writes = ("reward", "terminated", "truncated")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        dead = state.entities.activity[: world.players] >= Activity.DEATH
        died = state.events["died"][: world.players] if "died" in state.events else jnp.zeros_like(dead)
        terminated = state.terminated | (jnp.all(dead) & self.mortal)
        reward = state.reward + self.living_reward * (~dead | died) - self.death_penalty * died
        if world.softness and "died" in state.events:
            reward -= self.death_penalty * gradient_only(dying(world.softness, state)[: world.players])
        return state.replace(
            reward=reward,
            terminated=terminated,
            truncated=state.truncated | (~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout)),
        )
