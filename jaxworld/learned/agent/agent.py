"""A trained player, for this simulator and for any other that gives it frames."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.frame import centres_of
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.agent.actions import Actions, action_at
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import Policy


class Agent(struct.PyTreeNode):
    """`carry = agent.start()`, then `action, carry = agent.act(observation, carry, key)` every `repeat` ticks."""

    weights: dict[str, Any]
    shape: tuple[int, ...] = struct.field(pytree_node=False)  # of what its network takes: a frame or a vector
    actions: Actions = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    patches: tuple[tuple[int, int, int], ...] = struct.field(pytree_node=False)
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    recurrent: bool = struct.field(pytree_node=False)
    encoder: str = struct.field(pytree_node=False, default="patches")
    precision: str = struct.field(pytree_node=False, default="float32")

    def __repr__(self) -> str:
        return f"Agent(sees={self.sees!r}, shape={self.shape}, actions={len(self.actions)}, repeat={self.repeat})"

    @property
    def sees(self) -> str:
        return "pixels" if len(self.shape) == 3 else "state"

    @property
    def resolution(self) -> tuple[int, int] | None:
        """To which it resamples frames. A world made at this size draws no pixel in vain."""
        return (self.shape[0], self.shape[1]) if self.sees == "pixels" else None

    @property
    def network(self) -> Policy:
        return Policy(len(self.actions), self.patches, self.hidden, self.recurrent, self.encoder, self.precision)

    def tempered(self, temperature: float) -> "Agent":
        """With its logits divided by `temperature`, so that below 1 it keeps more to its likeliest action."""
        logits = jax.tree.map(lambda weight: weight / temperature, self.weights["logits"])
        return self.replace(weights=self.weights | {"logits": logits})

    def start(self) -> Float[Array, " width"]:
        """The memory at the start of an episode."""
        return jnp.zeros(self.network.memory_width, jnp.float32)

    @standard_promotion()
    def observe(self, world: World, state: State, player: Int[Array, ""] | int = 0) -> Shaped[Array, "*shape"]:
        return world.render(state, player).rgb if self.sees == "pixels" else state_features(world, state, player)

    @standard_promotion()
    def act(
        self, observation: Shaped[Array, "*shape"], carry: Float[Array, " width"], key: PRNGKeyArray
    ) -> tuple[Action, Float[Array, " width"]]:
        """Draws an action for one uint8 RGB frame of any size, or for one vector from `observe`."""
        if np.shape(carry) != (self.network.memory_width,):
            raise JaxworldValueError(f"the carry must come from this agent's start() or act(), not {carry!r:.60}")
        return _act(self, self.resample(observation), carry, as_key(key))

    def resample(self, observation: Shaped[Array, "*shape"]) -> Shaped[Array, "*own"]:
        """Picks pixels without averaging, since that is what a world made at a low resolution shows."""
        shape, dtype = np.shape(observation), getattr(observation, "dtype", type(observation).__name__)
        if self.sees == "state":
            if shape != self.shape:
                raise JaxworldValueError(
                    f"this agent sees the state of the world that it was trained in, as {self.shape[0]} numbers, "
                    f"not an observation of shape {shape}"
                )
            return observation
        if len(shape) != 3 or shape[2] != 3 or 0 in shape or dtype != np.uint8:
            raise JaxworldValueError(
                f"this agent takes one uint8 frame of shape [height, width, 3], not {dtype} of shape {shape}. "
                "For a batch, use jax.vmap."
            )
        if shape == self.shape:
            return observation
        return observation[centres_of(self.shape[:2], shape[:2])]


@jax.jit
def _act(
    agent: Agent, observation: Shaped[Array, "*shape"], carry: Float[Array, " width"], key: PRNGKeyArray
) -> tuple[Action, Float[Array, " width"]]:
    logits, _, memory = agent.network.run(agent.weights, observation[None, None], carry[None], jnp.zeros((1, 1), bool))
    return action_at(agent.actions, jax.random.categorical(key, logits[0, 0])), memory[0]
