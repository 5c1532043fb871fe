"""The rewards of [episode], and the ends of an episode that need no rule."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.surrogates import gradient_only
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import DAMAGE, DIED
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.rewards import Rewards
from jaxworld.stages.surrogates import soft_death


class Outcome(struct.PyTreeNode):
    """Terminates an episode when every player is dead, and truncates it at the timeout."""

    living_reward: Float[Array, ""]  # per tick
    death_penalty: Float[Array, ""]
    timeout: Float[Array, ""]  # ticks; 0 for none
    mortal: bool = struct.field(pytree_node=False)  # False if players respawn
    rewards: Rewards | None = None

    reads = paths(DIED, DAMAGE, *Rewards.reads)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        return ("reward", "terminated", "truncated", *(self.rewards.writes if self.rewards else ()))

    @classmethod
    def build(cls, context: BuildContext) -> Self:
        """Builds the stage, which every world has."""
        episode = context.spec.episode
        return from_numpy(cls)(
            living_reward=np.float64(episode.living_reward),
            death_penalty=np.float64(episode.death_penalty),
            timeout=np.float64(episode.timeout),
            mortal=episode.respawn is None,
            rewards=Rewards.build(context),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        if self.rewards:
            state = self.rewards.pay(state)
        is_dead = state.entities.activity[: world.players] >= Activity.DEATH
        just_died = DIED.read(state)[: world.players] if DIED.is_in(state) else jnp.zeros_like(is_dead)
        reward = state.reward + self.living_reward * (~is_dead | just_died) - self.death_penalty * just_died
        if world.softness and DIED.is_in(state):
            reward -= self.death_penalty * gradient_only(soft_death(world.softness, state)[: world.players])

        terminated = state.terminated | (jnp.all(is_dead) & self.mortal)
        truncated = state.truncated | (~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout))
        return state.replace(reward=reward, terminated=terminated, truncated=truncated)
