"""A trained policy that can play in jaxworld, or in any other simulator that gives it frames."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.frame import resample_indices
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.agent.actions import ActionSet, index_to_action
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import Policy


class Agent(struct.PyTreeNode):
    """A trained policy over a discrete set of actions.

    Begin an episode with `carry = agent.start()`. Then call `action, carry = agent.act(observation, carry, key)` and
    hold that action for `repeat` ticks.

    Attributes:
        weights: The Flax parameters of `network`.
        shape: The shape of the network's input: `(height, width, 3)` for frames, or `(n,)` for state features.
        actions: For each action, the buttons that it holds. A delta comes with its value, as in
            "turn_left_right_delta=-5".
        repeat: The action repeat in ticks.
        patches: The patch height, patch width and channels of each layer of the "patches" encoder.
        hidden: The widths of the dense layers.
        recurrent: Whether a GRU follows the dense layers.
        encoder: The image encoder: "patches", "nature" or "impala".
        precision: The dtype in which the encoder and the dense layers compute.
    """

    weights: dict[str, Any]
    shape: tuple[int, ...] = struct.field(pytree_node=False)
    actions: ActionSet = struct.field(pytree_node=False)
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
        """The type of observation that the agent takes: "pixels" or "state"."""
        return "pixels" if len(self.shape) == 3 else "state"

    @property
    def resolution(self) -> tuple[int, int] | None:
        """The height and width to which frames are resized, or None if the agent observes the state.

        A world that is made at this resolution renders only the pixels that the agent uses.
        """
        return (self.shape[0], self.shape[1]) if self.sees == "pixels" else None

    @property
    def network(self) -> Policy:
        """The Flax module that `weights` belong to."""
        return Policy(len(self.actions), self.patches, self.hidden, self.recurrent, self.encoder, self.precision)

    def with_temperature(self, temperature: float) -> "Agent":
        """Returns a copy whose logits are divided by `temperature`. Below 1, the policy becomes greedier."""
        logits_layer = jax.tree.map(lambda weight: weight / temperature, self.weights["logits"])
        return self.replace(weights=self.weights | {"logits": logits_layer})

    def start(self) -> Float[Array, " width"]:
        """Returns the carry for the start of an episode: the GRU's hidden state, or an empty array without a GRU."""
        return jnp.zeros(self.network.memory_width, jnp.float32)

    @standard_promotion()
    def observe(self, world: World, state: State, player: Int[Array, ""] | int = 0) -> Shaped[Array, "*shape"]:
        """Returns the observation that `act` takes.

        Args:
            world: The world that is being played.
            state: One state of that world.
            player: The index of the player whom the agent controls.

        Returns:
            The player's RGB frame, or its state features if the agent observes the state.
        """
        if self.sees == "pixels":
            return world.render(state, player).rgb
        return state_features(world, state, player)

    @standard_promotion()
    def act(
        self, observation: Shaped[Array, "*shape"], carry: Float[Array, " width"], key: PRNGKeyArray
    ) -> tuple[Action, Float[Array, " width"]]:
        """Samples an action from the policy. For a batch, use `jax.vmap`.

        Args:
            observation: One uint8 RGB frame of any size, or one feature vector from `observe`.
            carry: The result of `start`, or the carry from the previous call.
            key: A random key.

        Returns:
            The action, and the carry for the next call.

        Raises:
            JaxworldValueError: If the observation or the carry does not fit this agent.
        """
        if np.shape(carry) != (self.network.memory_width,):
            raise JaxworldValueError(f"the carry must come from this agent's start() or act(), not {carry!r:.60}")
        return _sample_action(self, self.resample(observation), carry, as_key(key))

    def resample(self, observation: Shaped[Array, "*shape"]) -> Shaped[Array, "*input_shape"]:
        """Checks an observation, and resizes a frame to the agent's resolution.

        It takes the nearest pixel and does not average, because that matches a world rendered at a low resolution.
        """
        shape = np.shape(observation)
        if self.sees == "state":
            if shape != self.shape:
                raise JaxworldValueError(
                    f"this agent sees the state of the world that it was trained in, as {self.shape[0]} numbers, "
                    f"not an observation of shape {shape}"
                )
            return observation
        dtype = getattr(observation, "dtype", type(observation).__name__)
        if len(shape) != 3 or shape[2] != 3 or 0 in shape or dtype != np.uint8:
            raise JaxworldValueError(
                f"this agent takes one uint8 frame of shape [height, width, 3], not {dtype} of shape {shape}. "
                "For a batch, use jax.vmap."
            )
        if shape == self.shape:
            return observation
        return observation[resample_indices(self.shape[:2], shape[:2])]


@jax.jit
def _sample_action(
    agent: Agent, observation: Shaped[Array, "*shape"], carry: Float[Array, " width"], key: PRNGKeyArray
) -> tuple[Action, Float[Array, " width"]]:
    # The network takes leading batch and time axes.
    done = jnp.zeros((1, 1), bool)
    logits, _, memory = agent.network.run(agent.weights, observation[None, None], carry[None], done)
    index = jax.random.categorical(key, logits[0, 0])
    return index_to_action(agent.actions, index), memory[0]
