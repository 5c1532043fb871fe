"""A trained policy that can play in jaxworld, or in any other simulator that gives it frames."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.frame import resample_indices
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.agent.actions import (
    MOUSE_FIELDS,
    ActionSet,
    ContinuousActions,
    factored_to_action,
    index_to_action,
    pressed_buttons,
)
from jaxworld.learned.agent.distributions import Categorical, Factored
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import Policy
from jaxworld.learned.agent.observations import (
    ObservationSpec,
    average_frame,
    call_observer,
    describe_spec,
    observation_spec,
    push_frame,
)
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.learned.agent.user_encoder import as_encoder

_AVERAGED_RESOLUTION = (120, 160)  # ViZDoom's smallest


class Agent(struct.PyTreeNode):
    """A trained policy.

    Begin an episode with `carry = agent.start()`. Then call `action, carry = agent.act(observation, carry, key)` and
    hold that action for `repeat` ticks.

    Attributes:
        weights: The Flax parameters of `network`.
        shape: `(height, width, 3)` of the frames that it was trained on, or `(n,)` for state features.
        actions: For each action, the buttons that it holds. A delta comes with its value, as in
            "turn_left_right_delta=-5". It is empty if the agent has `groups` or `continuous` actions instead.
        repeat: The action repeat in ticks.
        patches: The patch height, patch width and channels of each layer of the "patches" encoder.
        hidden: The widths of the dense layers.
        recurrent: Whether a GRU follows the dense layers.
        encoder: The image encoder: "patches", "nature" or "impala".
        precision: The dtype in which the encoder and the dense layers compute.
        groups: Sets of actions, in each of which the agent makes a choice of its own.
        continuous: The name and the largest magnitude of each continuous action.
        greedy: Whether the agent takes its likeliest action, instead of sampling one.
        frames: The number of latest observations that the network sees. The carry holds them.
        user_observer: The user's observation function, if there is one.
        user_spec: The path, the shape and the dtype of each array that this function returns.
        user_encoder: The user's Flax module that takes the place of `encoder`, if there is one.
        averages: Whether it reduces a frame by averaging, as the frames of a video model are. Otherwise it samples.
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
    groups: tuple[ActionSet, ...] = struct.field(pytree_node=False, default=())
    continuous: ContinuousActions = struct.field(pytree_node=False, default=())
    greedy: bool = struct.field(pytree_node=False, default=False)
    frames: int = struct.field(pytree_node=False, default=1)
    user_observer: UserCode | None = struct.field(pytree_node=False, default=None)
    user_spec: ObservationSpec = struct.field(pytree_node=False, default=())
    user_encoder: UserCode | None = struct.field(pytree_node=False, default=None)
    averages: bool = struct.field(pytree_node=False, default=False)

    def __repr__(self) -> str:
        actions = f"actions={len(self.actions)}"
        if not self.actions:
            actions = f"groups={len(self.groups)}, continuous={len(self.continuous)}"
        return f"Agent(sees={self.sees!r}, shape={self.shape}, {actions}, repeat={self.repeat})"

    @property
    def sees(self) -> str:
        """The type of observation that the agent takes: "pixels", "state", or "custom" for a user's function."""
        if self.user_observer is not None:
            return "custom"
        return "pixels" if len(self.shape) == 3 else "state"

    @property
    def resolution(self) -> tuple[int, int] | None:
        """The height and width at which to render the agent's frames, or None if it observes the state.

        That is the size of its input, so that only the pixels that it uses are rendered. An agent that `averages` needs
        at least 120x160.
        """
        if self.sees == "state":
            return None
        height, width = self.shape[:2]
        if self.averages:
            return max(height, _AVERAGED_RESOLUTION[0]), max(width, _AVERAGED_RESOLUTION[1])
        return height, width

    @property
    def buttons(self) -> tuple[str, ...]:
        """The buttons that the agent can press."""
        discrete = pressed_buttons(sum(self.groups, self.actions))
        return (*discrete, *(name for name, _ in self.continuous if name not in MOUSE_FIELDS))

    @property
    def network(self) -> Policy:
        """The Flax module that `weights` belong to."""
        return Policy(
            num_actions=len(self.actions) + sum(map(len, self.groups)),
            patches=self.patches,
            hidden=self.hidden,
            recurrent=self.recurrent,
            encoder=self.encoder,
            precision=self.precision,
            num_continuous=len(self.continuous),
            frames=self.frames,
            takes_pytree=self.user_observer is not None,
            user_encoder=self.user_encoder,
        )

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the uniform random numbers with which `distribution` samples one action."""
        return () if self.actions else (len(self.groups) + len(self.continuous),)

    def distribution(self, outputs: Float[Array, "*batch outputs"]) -> Any:
        """Returns the distribution over actions that the network's outputs stand for.

        It has the methods `sample(uniform)`, `mode()`, `log_prob(sample)` and `entropy()`.
        """
        if self.actions:
            return Categorical.from_logits(outputs)
        ends = np.cumsum([*map(len, self.groups), len(self.continuous)])
        *logits, mean, log_std = jnp.split(outputs, ends, axis=-1)
        return Factored(tuple(map(Categorical.from_logits, logits)), mean, log_std)

    def to_action(self, sample: Any) -> Action:
        """Converts a sample of `distribution` to an `Action`."""
        if self.actions:
            return index_to_action(self.actions, sample)
        return factored_to_action(self.groups, self.continuous, sample.indices, sample.values)

    def with_temperature(self, temperature: float) -> "Agent":
        """Returns a copy whose log probabilities are divided by `temperature`. Below 1, the policy becomes greedier."""
        weights = dict(self.weights)
        if "logits" in weights:
            weights["logits"] = jax.tree.map(lambda weight: weight / temperature, weights["logits"])
        if "log_std" in weights:
            weights["log_std"] = weights["log_std"] + 0.5 * math.log(temperature)
        return self.replace(weights=weights)

    def with_code(self, *, observe: Callable[..., Any] | None = None, encoder: nn.Module | None = None) -> "Agent":
        """Gives a loaded agent the user's code that it was trained with, which its checkpoint cannot hold.

        Args:
            observe: The observation function that `train` was given.
            encoder: The Flax module that `train` was given.

        Returns:
            An agent that can play.

        Raises:
            JaxworldValueError: If the agent was trained without such code.
        """
        agent = self
        if observe is not None:
            if self.user_observer is None:
                raise JaxworldValueError("this agent was trained without an observation function. Leave out `observe`.")
            agent = agent.replace(user_observer=self.user_observer.with_value(observe))
        if encoder is not None:
            if self.user_encoder is None:
                raise JaxworldValueError("this agent was trained with a built-in encoder. Leave out `encoder`.")
            agent = agent.replace(user_encoder=self.user_encoder.with_value(as_encoder(encoder, "encoder")))
        return agent

    def require_code(self) -> None:
        """Raises if the agent was trained with a user's code that it has not been given since it was loaded."""
        for argument, code in (("observe", self.user_observer), ("encoder", self.user_encoder)):
            if code is not None:
                code.require(argument)

    def start(self) -> Any:
        """Returns the carry for the start of an episode: the GRU's hidden state, or an empty array without a GRU.

        With stacked frames it is a tuple of that, the stack's arrays, and whether the next observation is the first.
        """
        memory = jnp.zeros(self.network.memory_width, jnp.float32)
        if self.frames == 1:
            return memory
        spec = self.user_spec or (("", self.shape, "uint8" if self.sees == "pixels" else "float32"),)
        return memory, [jnp.zeros((self.frames, *shape), dtype) for _, shape, dtype in spec], jnp.array(True)

    @standard_promotion()
    def observe(self, world: World, state: State, player: Int[Array, ""] | int = 0) -> Any:
        """Returns the observation that `act` takes.

        Args:
            world: The world that is being played.
            state: One state of that world.
            player: The index of the player whom the agent controls.

        Returns:
            The player's RGB frame, its state features, or the result of the user's observation function.
        """
        if self.user_observer is not None:
            world = world.with_resolution((self.shape[0], self.shape[1]))
            return call_observer(self.user_observer, world, state, player)
        if self.sees == "pixels":
            return world.render(state, player).rgb
        return state_features(world, state, player)

    @standard_promotion()
    def act(self, observation: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
        """Samples an action from the policy. For a batch, use `jax.vmap`.

        Args:
            observation: One uint8 RGB frame of any size, or else what `observe` returns.
            carry: The result of `start`, or the carry from the previous call.
            key: A random key.

        Returns:
            The action, and the carry for the next call.

        Raises:
            JaxworldValueError: If the observation or the carry does not fit this agent.
        """
        memory = carry[0] if self.frames > 1 and isinstance(carry, tuple) else carry
        if isinstance(carry, tuple) != (self.frames > 1) or np.shape(memory) != (self.network.memory_width,):
            raise JaxworldValueError(f"the carry must come from this agent's start() or act(), not {carry!r:.60}")
        return _sample_action(self, self.resample(observation), carry, as_key(key))

    def resample(self, observation: Any) -> Any:
        """Checks an observation, and resizes a frame to the agent's resolution.

        Unless the agent `averages`, it takes the nearest pixel, which matches a world rendered at a low resolution.
        """
        if self.user_observer is not None:
            if (spec := observation_spec(observation)) != self.user_spec:
                raise JaxworldValueError(
                    f"this agent was trained on what {self.user_observer.name} returned, which was "
                    f"{describe_spec(self.user_spec)}. It cannot take {describe_spec(spec)}."
                )
            return observation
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
        if self.averages:
            return average_frame(observation, (self.shape[0], self.shape[1]))
        return observation[resample_indices(self.shape[:2], shape[:2])]


@jax.jit
def _sample_action(agent: Agent, observation: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    memory = carry
    if agent.frames > 1:
        memory, stack, is_first = carry
        leaves, structure = jax.tree.flatten(observation)
        stack = push_frame(stack, leaves, is_first)
        observation = jax.tree.unflatten(structure, stack)

    # The network takes leading batch and time axes.
    observations = jax.tree.map(lambda leaf: leaf[None, None], observation)
    outputs, _, memories = agent.network.run(agent.weights, observations, memory[None], jnp.zeros((1, 1), bool))
    distribution = agent.distribution(outputs[0, 0])
    if agent.greedy:
        sample = distribution.mode()
    elif agent.actions:
        sample = jax.random.categorical(key, outputs[0, 0])
    else:
        sample = distribution.sample(jax.random.uniform(key, agent.noise_shape))
    carry = (memories[0], stack, jnp.array(False)) if agent.frames > 1 else memories[0]
    return agent.to_action(sample), carry
