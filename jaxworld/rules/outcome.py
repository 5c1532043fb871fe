"""The reward for time, and the ends of an episode that need no rule."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World


class Outcome(struct.PyTreeNode):
    """An episode is terminated when every player is dead, and truncated at the timeout."""

    living_reward: Float[Array, ""]  # for each tick
    death_penalty: Float[Array, ""]
    timeout: Float[Array, ""]  # ticks; 0 for none

    writes = ("reward", "terminated", "truncated")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        dead = state.entities.activity[: world.players] >= Activity.DEATH
        died = state.events["died"][: world.players] if "died" in state.events else jnp.zeros_like(dead)
        terminated = state.terminated | jnp.all(dead)
        return state.replace(
            reward=state.reward + self.living_reward * (~dead | died) - self.death_penalty * died,
            terminated=terminated,
            truncated=state.truncated | (~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout)),
        )
