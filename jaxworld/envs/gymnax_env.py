"""A world as an environment of gymnax 1.x, for gymnax's wrappers and the libraries that are built on it."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, UInt8

from jaxworld.backend.jit_cache import jit_for
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.state import State
from jaxworld.core.traced_errors import is_tracing
from jaxworld.core.world import World
from jaxworld.envs import spaces
from jaxworld.envs.env import Env, Level, check_discrete_action, check_level, check_result
from jaxworld.envs.observer import Observe
from jaxworld.errors import JaxworldValueError, install_advice, join_names
from jaxworld.worlds.make import make as make_world

try:
    from gymnax.environments import environment
    from gymnax.environments import spaces as gymnax_spaces
except ImportError as error:
    raise ImportError(f"this adapter needs {error.name}. {install_advice('gymnax')}.", name=error.name) from error

DEFAULT_MAX_STEPS = 10_000  # for a world without a timeout. Code written for gymnax loops up to the limit.
_TIMEOUT = "outcome/timeout"


@struct.dataclass
class EnvParams(environment.EnvParams):
    """The parameters of an episode. They are a pytree, so they can be traced and batched. Change them with `replace`.

    Attributes:
        max_steps_in_episode: The number of steps after which an episode is truncated. It stands for the world's
            timeout. For a world without one, it is 10,000.
        world: Values that replace some of `env.world.params`, such as `{"movement/friction": 0.9}`.
        level: The level on which every reset and autoreset starts. With None, each draws one at random.
    """

    max_steps_in_episode: int = DEFAULT_MAX_STEPS
    world: Mapping[str, Any] = struct.field(default_factory=dict)
    level: Level = None


@struct.dataclass
class EnvState(environment.EnvState):
    """The state of an episode.

    Attributes:
        time: The number of steps that the episode has taken.
        world_state: The `jw.State`, which `env.world.render` takes.
    """

    time: Int[Array, ""]
    world_state: State


def make(
    source: World | str | os.PathLike[str],
    *,
    repeat: int = 4,
    observe: Observe = None,
    actions: Sequence[str] | Sequence[Action] | None = None,
    final_observation: bool = True,
    legacy_step: bool = False,
    **options: Any,
) -> tuple["GymnaxEnv", EnvParams]:
    """Makes a gymnax environment, as `gymnax.make` does.

    Args:
        source: A single-player `jw.World`, or a name or a file for `jw.make`.
        repeat: The action repeat, as for `jw.Env`.
        observe: What the agent sees, as for `jw.Env`. The default is the uint8 RGB frame.
        actions: The discrete actions, as for `jw.Env`.
        final_observation: If False, `info["final_observation"]` is an empty array, which takes no memory. The entry
            stays, because gymnax's wrappers read it.
        legacy_step: Whether `step` returns the five values of gymnax 0.x, with `done` in place of `terminated` and
            `truncated`. rejax and purejaxrl expect that. gymnax's own wrappers do not.
        **options: The options of `jw.make`.

    Returns:
        `env, params`: the environment and its default parameters.

    Raises:
        JaxworldError: If the source cannot be found, the world has several players, or an option is wrong.
    """
    if isinstance(source, World) and options:
        raise JaxworldValueError(f"{source.name} is already made, so pass {join_names(options)} to jw.make instead.")
    world = source if isinstance(source, World) else make_world(source, **options)
    env_class = LegacyGymnaxEnv if legacy_step else GymnaxEnv
    env = env_class(world, repeat, observe, actions, final_observation)
    return env, env.default_params


class GymnaxEnv(environment.Environment[EnvState, EnvParams]):
    """The environment that `make` returns. Like every gymnax environment, it is static under `jit`.

    Its `step` replaces gymnax's, which would reset and render a second time in every step.

    Attributes:
        world: The `jw.World`.
    """

    def __init__(self, world: World, repeat: int, observe: Observe, actions: Any, final_observation: bool) -> None:
        self._env = Env(world, repeat, observe, actions, final_observation=final_observation)
        self._env_without_reset = Env(world, repeat, observe, actions, final_observation=False, auto_reset=False)
        if _TIMEOUT not in world.params:
            raise JaxworldValueError(f"gymnax needs a time limit, and {world.name} lacks the stage 'outcome' for that.")
        self._timeout = float(world.params[_TIMEOUT])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._env!r})"

    @property
    def world(self) -> World:
        """The world that the environment steps."""
        return self._env.world

    @property
    def name(self) -> str:
        """The world's name."""
        return self.world.name

    @property
    def num_actions(self) -> int:
        """The number of discrete actions."""
        return self._env.num_actions

    @property
    def default_params(self) -> EnvParams:
        """The world's own timeout and parameters, and a random level."""
        return EnvParams(math.ceil(self._timeout / self._env.repeat) if self._timeout > 0 else DEFAULT_MAX_STEPS)

    @property
    def supports_transition_gradients(self) -> bool:
        """True: after `with_transition_gradients()`, observations and states keep their gradients."""
        return True

    def action_space(self, params: EnvParams | None = None) -> gymnax_spaces.Discrete:
        """Returns the space of the discrete actions."""
        return gymnax_spaces.Discrete(self.num_actions)

    def observation_space(self, params: EnvParams | None = None) -> gymnax_spaces.Space:
        """Returns a `Box`, or a `Dict` or a `Tuple` if the observation is a pytree."""
        space = self._env.observation_space()
        return _to_gymnax_space(space.spaces if isinstance(space, spaces.Tree) else space)

    def state_space(self, params: EnvParams | None = None) -> gymnax_spaces.Space:
        """Returns a `Dict` of the state's arrays, without its random key."""
        state = jax.eval_shape(lambda: self.reset_env(jax.random.key(0), self.default_params)[1])
        state = state.replace(world_state=state.world_state.replace(key=None))
        return _to_gymnax_space(jax.tree.map(spaces.Box.for_array, state))

    def reset(self, key: PRNGKeyArray, params: EnvParams | None = None) -> tuple[Any, EnvState]:
        """Starts an episode, and returns `observation, state`."""
        return self.reset_env(key, params)

    def reset_env(self, key: PRNGKeyArray, params: EnvParams | None) -> tuple[Any, EnvState]:
        """The same as `reset`."""
        params = self._check_params(params)
        observation, world_state = self._env.reset(key, params.world or None, params.level)
        return self._apply_gradient_policy(observation, EnvState(jnp.int32(0), world_state))

    def step(
        self, key: PRNGKeyArray, state: EnvState, action: Int[ArrayLike, ""] | Action, params: EnvParams | None = None
    ) -> tuple[Any, ...]:
        """Repeats an action for `repeat` ticks. If the episode ends, the same step starts the next one.

        Returns:
            `observation, state, reward, terminated, truncated, info`. `info` has the entries of `jw.Env`'s.
        """
        params = self._check_params(params)
        observation, next_state, reward, info = self._advance(self._env, key, state, action, params, params.level)
        has_ended = info["terminated"] | info["truncated"]
        next_state = next_state.replace(time=jnp.where(has_ended, 0, next_state.time))
        info.setdefault("final_observation", jnp.zeros(0, jnp.uint8))
        return observation, next_state, reward, info["terminated"], info["truncated"], info

    def step_env(
        self, key: PRNGKeyArray, state: EnvState, action: Int[ArrayLike, ""] | Action, params: EnvParams | None
    ) -> tuple[Any, ...]:
        """Steps without autoreset, and returns `observation, state, reward, terminated, info`."""
        params = self._check_params(params)
        observation, state, reward, info = self._advance(self._env_without_reset, key, state, action, params, None)
        return observation, state, reward, info["terminated"], info

    def get_obs(self, state: EnvState, params: EnvParams | None = None, key: PRNGKeyArray | None = None) -> Any:
        """Returns the observation of a state."""
        return self._env.observe(state.world_state, self._check_params(params).world or None)

    def is_terminated(self, state: EnvState, params: EnvParams | None = None) -> Bool[Array, ""]:
        """Returns whether the episode has ended by a death or a rule."""
        return state.world_state.terminated

    def is_truncated(self, state: EnvState, params: EnvParams | None = None) -> Bool[Array, ""]:
        """Returns whether the episode has reached its time limit."""
        return state.world_state.truncated | (state.time >= self._check_params(params).max_steps_in_episode)

    def render(self, state: EnvState, params: EnvParams | None = None) -> UInt8[np.ndarray, "height width 3"]:
        """Returns the player's view as an RGB array."""
        world = self.world.with_params(self._check_params(params).world)
        return np.asarray(world.render(state.world_state).rgb)

    def _advance(
        self, env: Env, key: PRNGKeyArray, state: EnvState, action: Any, params: EnvParams, next_level: Level
    ) -> tuple[Any, EnvState, Array, dict[str, Any]]:
        """Steps one of the two `jw.Env`s, with the checks that must be made outside `jit`."""
        if not isinstance(state, EnvState):
            raise JaxworldValueError(f"expected a state from this environment's reset, not {type(state).__name__}")
        check_discrete_action(action, self.num_actions)
        next_level = check_level(self.world, next_level)
        time_limit = _TimeLimit(self.default_params.max_steps_in_episode, self._timeout)
        step = jit_for(self.world.origin, _step, 1)
        observation, state, reward, info = step(env, time_limit, as_key(key), state, action, params, next_level)
        check_result(self.world, state.world_state, next_level)
        if "final_observation" in info:
            (info["final_observation"],) = self._apply_gradient_policy(info["final_observation"])
        return *self._apply_gradient_policy(observation, state), reward, info

    def _apply_gradient_policy(self, *values: Any) -> Any:
        """Stops gradients, as gymnax does unless `with_transition_gradients` was called."""
        if self.transition_gradients_enabled or not is_tracing():
            return values
        return jax.lax.stop_gradient(values)

    def _check_params(self, params: Any) -> EnvParams:
        if params is None:
            return self.default_params
        if not isinstance(params, EnvParams):
            raise JaxworldValueError(
                f"params must be those that make returned, or params.replace(...), not {type(params).__name__}"
            )
        if not isinstance(params.world, Mapping):
            raise JaxworldValueError(f"params.world must be a dict, not {type(params.world).__name__}")
        if any(str(name).strip().casefold() == _TIMEOUT for name in params.world):
            raise JaxworldValueError(f"in gymnax, set params.max_steps_in_episode instead of {_TIMEOUT!r}")
        return params


class LegacyGymnaxEnv(GymnaxEnv):
    """A `GymnaxEnv` with the `step` of gymnax 0.x.

    gymnax's `LegacyStepAPIWrapper` gives the same results, but cannot be deep-copied, as rejax requires.
    """

    def step(
        self, key: PRNGKeyArray, state: EnvState, action: Int[ArrayLike, ""] | Action, params: EnvParams | None = None
    ) -> tuple[Any, ...]:
        """Returns `observation, state, reward, done, info`."""
        observation, state, reward, terminated, truncated, info = super().step(key, state, action, params)
        return observation, state, reward, terminated | truncated, info


class _TimeLimit(NamedTuple):
    """The default time limit, in gymnax's unit and in the world's."""

    steps: int
    ticks: float  # 0 if the world has no timeout

    def timeout_for(self, max_steps: Int[Array, ""] | int, repeat: int) -> Array:
        """Returns the timeout in ticks. The world's own is kept exactly, though it may fall within a step."""
        ticks = jnp.maximum(max_steps, 1).astype(float) * repeat
        return jnp.where(max_steps == self.steps, self.ticks, ticks) if self.ticks > 0 else ticks


def _step(
    env: Env, limit: _TimeLimit, key: PRNGKeyArray, state: EnvState, action: Any, params: EnvParams, next_level: Level
) -> tuple[Any, EnvState, Array, dict[str, Any]]:
    world_params = {**params.world, _TIMEOUT: limit.timeout_for(params.max_steps_in_episode, env.repeat)}
    observation, world_state, reward, done, info = env.step(key, state.world_state, action, world_params, next_level)
    time = state.time + 1
    # In gymnax, an episode that terminates in its last step is also truncated.
    info["truncated"] |= done & (time >= params.max_steps_in_episode)
    return observation, EnvState(time, world_state), reward, info


class _Box(gymnax_spaces.Box):
    """gymnax's `Box`, with samples that are right for infinite bounds and for integers too."""

    def sample(self, key: PRNGKeyArray) -> Array:
        return spaces.Box(self.low, self.high, self.shape, self.dtype).sample(key)

    def contains(self, x: ArrayLike) -> Bool[Array, ""]:
        return spaces.Box(self.low, self.high, self.shape, self.dtype).contains(x)


def _to_gymnax_space(boxes: Any) -> gymnax_spaces.Space:
    """Converts a pytree of our boxes. A dataclass becomes a `Dict` of its fields that hold arrays."""
    if isinstance(boxes, spaces.Box):
        return _Box(*boxes)
    if isinstance(boxes, tuple | list):
        return gymnax_spaces.Tuple([_to_gymnax_space(part) for part in boxes])
    if not isinstance(boxes, Mapping):
        children, _ = jax.tree_util.tree_flatten_with_path(boxes, is_leaf=lambda node: node is not boxes)
        boxes = {jax.tree_util.keystr(path, simple=True): child for path, child in children}
    return gymnax_spaces.Dict({name: _to_gymnax_space(part) for name, part in boxes.items() if jax.tree.leaves(part)})
