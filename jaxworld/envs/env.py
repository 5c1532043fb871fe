"""`jw.Env`: a world as a functional environment in gymnax's style, with discrete actions and autoreset."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.backend.jit_cache import jit_for
from jaxworld.core.action import Action, join_actions
from jaxworld.core.checks import as_key, check_index, validate_state
from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow, is_out_of_range, is_tracing, nan_where
from jaxworld.core.world import World
from jaxworld.envs.spaces import Box, Discrete
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.learned.agent.actions import default_actions, index_to_action, parse_actions
from jaxworld.learned.agent.features import state_features
from jaxworld.ops.masks import update_if
from jaxworld.rollouts.policies import call_state_function, wrap_state_function
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.validation import as_count

Params = Mapping[str, Any] | None
StepResult = tuple[Any, State, Float[Array, ""], Bool[Array, ""], dict[str, Any]]
ButtonSets = tuple[tuple[str, ...], ...]  # for each discrete action, the names of the buttons that it presses

_OBSERVATION_NAMES = ("pixels", "state", *(field.name for field in dataclasses.fields(Frame)))


@jax.tree_util.register_pytree_node_class
class Env:
    """A single-player world as an environment in gymnax's style, for training loops written in JAX.

    It has discrete actions, action repeat and autoreset. It is an immutable pytree whose methods handle one state, so
    batch them with `jax.vmap`.

    Args:
        world: A world with one player, from `jw.make`.
        repeat: The action repeat: the number of ticks in a step. Their rewards add up.
        observe: What the agent sees: "pixels" (the default) for the RGB frame, "state" for a feature vector, the name
            of a channel of `Frame`, or a function `observe(world, state)` that returns any pytree.
        actions: The discrete actions, as strings such as "move_forward+turn_left" and "none", or as `jw.Action`s. By
            default, action 0 presses nothing and each further action presses one of `world.buttons`.

    Raises:
        JaxworldValueError: If the world has several players, or an argument is wrong.
    """

    def __init__(
        self,
        world: World,
        repeat: int = 4,
        observe: str | Callable[[World, State], Any] | None = None,
        actions: Sequence[str] | Sequence[Action] | None = None,
    ) -> None:
        if not isinstance(world, World):
            raise JaxworldValueError(f'Env takes a world, as in jw.Env(jw.make("maze")), not {type(world).__name__}')
        require_one_player(world, "an Env")
        self._world = world
        self._repeat = as_count(repeat, "repeat")
        self._observer = _make_observer(observe, world)
        self._button_sets, self._action_table = _parse_action_list(actions, world.buttons)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Splits the environment into its traced and static parts, for JAX."""
        return (self._world, self._observer, self._action_table), (self._repeat, self._button_sets)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: tuple[Any, ...]) -> "Env":
        """Rebuilds an environment from the parts that `tree_flatten` gave, for JAX."""
        env = object.__new__(cls)
        env._world, env._observer, env._action_table = children
        env._repeat, env._button_sets = static
        return env

    def __repr__(self) -> str:
        return f"Env({self._world!r}, repeat={self._repeat}, {self.num_actions} actions)"

    @property
    def world(self) -> World:
        """The world that the environment steps."""
        return self._world

    @property
    def repeat(self) -> int:
        """The number of ticks in a step."""
        return self._repeat

    @property
    def actions(self) -> ButtonSets | tuple[Action, ...]:
        """The names of the buttons that each discrete action presses, or the `jw.Action`s that were passed in."""
        return self._button_sets or tuple(self._decode_action(index) for index in range(self.num_actions))

    @property
    def num_actions(self) -> int:
        """The number of discrete actions."""
        return len(self._button_sets) if self._action_table is None else len(self._action_table.forward)

    @property
    def default_params(self) -> dict[str, Array]:
        """All of `world.params`. The `params` of `reset` and `step` may be any subset of them."""
        return self._world.params

    def action_space(self, params: Params = None) -> Discrete:
        """Describes the actions.

        Args:
            params: Unused. It is here because gymnax has it.

        Returns:
            A discrete space, with `n`, `sample(key)` and `contains(action)`.
        """
        return Discrete(self.num_actions)

    def observation_space(self, params: Params = None) -> Any:
        """Describes the observations.

        Args:
            params: Unused. It is here because gymnax has it.

        Returns:
            A box, with `low`, `high`, `shape`, `dtype` and `contains(observation)`. If the observation is a pytree,
            this is a pytree of boxes.
        """
        abstract_observation = jax.eval_shape(lambda env: env.reset(jax.random.key(0))[0], self)
        return jax.tree.map(Box.for_array, abstract_observation)

    def reset(self, key: PRNGKeyArray, params: Params = None) -> tuple[Any, State]:
        """Starts an episode on a random level.

        Args:
            key: The random key, which decides the level and all randomness within the episode.
            params: Values that replace some of `default_params`, as for `world.with_params`.

        Returns:
            The first observation and the first state.

        Raises:
            JaxworldError: If an argument is wrong or, outside `jit` and `vmap`, the world overflows its capacity.
        """
        observation, state = jit_for(self._world.origin, _reset)(self._with_params(params), as_key(key))
        if not is_tracing():
            check_overflow(self._world.name, state.overflow)
        return observation, state

    def step(
        self, key: PRNGKeyArray, state: State, action: Int[ArrayLike, ""] | Action, params: Params = None
    ) -> StepResult:
        """Repeats an action for `repeat` ticks. If the episode ends, the same step starts the next one.

        Args:
            key: The random key for the next episode, should this one end. Randomness within an episode comes from
                `state.key`.
            state: A single state.
            action: The index of a discrete action, or a `jw.Action`. Under `jit`, an index out of range cannot raise,
                so it gives NaN rewards and poses for the rest of the episode.
            params: Values that replace some of `default_params`, as for `world.with_params`.

        Returns:
            `observation, state, reward, done, info`. When `done` is true, the observation and the state belong to the
            next episode. `info` has `terminated`, `truncated`, `final_observation` and `level`, which belong to the
            episode that was stepped, and `overflow`, which is above 0 once the world has overflowed its capacity.

        Raises:
            JaxworldError: If an argument is wrong or, outside `jit` and `vmap`, the world overflows its capacity.
        """
        state = validate_state(self._world, state)
        if not isinstance(action, Action):
            _check_action_index(action, self.num_actions)
        jitted_step = jit_for(self._world.origin, _step)
        observation, state, reward, done, info = jitted_step(self._with_params(params), as_key(key), state, action)
        if not is_tracing():
            check_overflow(self._world.name, state.overflow)
        return observation, state, reward, done, info

    def _with_params(self, params: Params) -> "Env":
        if params is None:
            return self
        if not isinstance(params, Mapping):
            raise JaxworldValueError(
                f"params must be a dict with some of env.default_params, not {type(params).__name__}"
            )
        (world, *other_children), static = self.tree_flatten()
        return self.tree_unflatten(static, (world.with_params(params), *other_children))

    def _decode_action(self, index: Any) -> Action:
        return _look_up_action(self._action_table, index, button_sets=self._button_sets)

    def _observe(self, state: State) -> Any:
        observer = self._observer.value
        if isinstance(observer, str):
            return getattr(self._world.render(state), observer)
        return call_state_function(self._world, state, self._observer)


def require_one_player(world: World, interface: str) -> None:
    """Raises if the world has several players. `interface` names what cannot handle them, for the message."""
    if world.players != 1:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, and {interface} takes one. Pass players=1, and bots=N for "
            "opponents. To steer them all, use jaxworld.envs.pettingzoo_env.parallel_env or jw.rollout."
        )


def _reset(env: Env, key: PRNGKeyArray) -> tuple[Any, State]:
    state = env.world.reset(key)
    return env._observe(state), state


def _step(env: Env, key: PRNGKeyArray, state: State, action: Int[Array, ""] | Action) -> StepResult:
    if not isinstance(action, Action):
        # A traced index cannot raise. One that is out of range makes the yaws NaN, which lasts until the next reset.
        yaw = nan_where(is_out_of_range(action, env.num_actions), state.entities.yaw)
        state = state.replace(entities=state.entities.replace(yaw=yaw))
        action = env._decode_action(action)
    is_invalid = jnp.isnan(state.entities.yaw[0])

    before_reset, state = transition(env.world, state, action, env.repeat, AutoReset(_mix_episode_key, key))
    observation = env._observe(state)
    # This has a branch of its own, so that the compiler removes it for a caller who does not read it.
    final_observation = update_if(before_reset.ended, lambda _: env._observe(before_reset), observation)
    reward = nan_where(is_invalid, before_reset.reward[0])
    info = {
        "terminated": before_reset.terminated,
        "truncated": before_reset.truncated,
        "final_observation": final_observation,
        "level": before_reset.level,
        "overflow": state.overflow,
    }
    return observation, state, reward, before_reset.ended, info


@functools.partial(kernel, static=["button_sets"])
def _look_up_action(action_table: Action | None, index: Int[Array, ""], *, button_sets: ButtonSets) -> Action:
    if action_table is None:
        return index_to_action(button_sets, index)
    return jax.tree.map(lambda field: jnp.take(field, index, mode="clip"), action_table)


def _mix_episode_key(final_state: State, key: PRNGKeyArray) -> PRNGKeyArray:
    """Mixes the last episode's key into the caller's, so that episodes differ even if every step gets the same key."""
    return jax.random.fold_in(key, jax.random.bits(final_state.key))


def _make_observer(observe: Any, world: World) -> JitArgument:
    """Turns the `observe` argument into a wrapped function of (world, state), or the wrapped name of a channel."""
    if callable(observe):
        abstract_state = jax.eval_shape(World.reset, world, jax.random.key(0))
        return wrap_state_function(observe, world, abstract_state)
    if not isinstance(observe, str | None):
        raise JaxworldValueError(
            f'observe must be a name such as "pixels", or a function of (world, state), not {observe!r}'
        )
    name = match_name("pixels" if observe is None else observe, _OBSERVATION_NAMES, "observation")
    if name == "state":
        return JitArgument.wrap(state_features)
    return JitArgument.wrap("rgb" if name == "pixels" else name)


def _parse_action_list(actions: Any, buttons: tuple[str, ...]) -> tuple[ButtonSets, Action | None]:
    """Parses the `actions` argument.

    Returns:
        For names, the buttons of each action, and None. For `jw.Action`s, an empty tuple, and a table of them: one
        `Action` whose fields have shape [actions].
    """
    if actions is None:
        return default_actions(buttons), None
    if isinstance(actions, list | tuple) and actions:
        if all(isinstance(action, Action) for action in actions):
            rows = [action.for_players(1) for action in actions]
            return (), functools.reduce(join_actions, rows)
        # The `actions` of another Env, or of an agent, are tuples of button names.
        names = ["+".join(map(str, action)) if isinstance(action, list | tuple) else action for action in actions]
        if all(isinstance(name, str) for name in names):
            return parse_actions(names, buttons), None
    raise JaxworldValueError(
        f'actions must be a list of strings such as "move_forward+turn_left", or a list of jw.Action, not {actions!r}'
    )


def _check_action_index(action: Any, num_actions: int) -> None:
    dtype = action.dtype if hasattr(action, "dtype") else np.asarray(action).dtype
    if np.ndim(action) or not jnp.issubdtype(dtype, jnp.integer):
        raise JaxworldValueError(
            f"an action is one whole number from 0 to {num_actions - 1} or a jw.Action, "
            f"not {dtype}{list(np.shape(action))}. To step a batch, use jax.vmap."
        )
    check_index(action, num_actions, "action")
