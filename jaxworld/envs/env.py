"""`jw.Env`: a world as a functional environment in gymnax's style, with discrete actions and autoreset."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.backend.jit_cache import jit_for
from jaxworld.core.action import Action, join_actions
from jaxworld.core.checks import as_key, check_index, validate_state
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow, is_out_of_range, is_tracing, nan_where, raise_if
from jaxworld.core.world import World
from jaxworld.envs.observer import Observe, Observer
from jaxworld.envs.spaces import Box, Discrete, Tree, space_for
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.agent.actions import default_actions, index_to_action, parse_actions
from jaxworld.ops.masks import update_if
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.validation import as_count

Params = Mapping[str, Any] | None
Level = Int[ArrayLike, ""] | None
StepResult = tuple[Any, State, Float[Array, ""], Bool[Array, ""], dict[str, Any]]
ButtonSets = tuple[tuple[str, ...], ...]  # for each discrete action, the names of the buttons that it presses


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
            default, action 0 presses nothing and each further action presses one of `world.buttons`. A delta button
            has an action for each direction, and takes its value in a name, as in "turn_left_right_delta=-5".
        final_observation: Whether `info` has a "final_observation". Without it, a loop that keeps `info` stores no
            second observation for each step, and an episode's last frame is not rendered.
        auto_reset: Whether the step that ends an episode starts the next one. Otherwise the state stays as it is, with
            zero reward, until you call `reset`.

    Raises:
        JaxworldValueError: If the world has several players, or an argument is wrong.
    """

    def __init__(
        self,
        world: World,
        repeat: int = 4,
        observe: Observe = None,
        actions: Sequence[str] | Sequence[Action] | None = None,
        *,
        final_observation: bool = True,
        auto_reset: bool = True,
    ) -> None:
        if not isinstance(world, World):
            raise JaxworldValueError(f'Env takes a world, as in jw.Env(jw.make("maze")), not {type(world).__name__}')
        require_one_player(world, "an Env")
        self._world = world
        self._repeat = as_count(repeat, "repeat")
        self._observer = Observer.create(observe, world)
        self._button_sets, self._action_table = _parse_action_list(actions, world.buttons)
        self._final_observation = _as_flag(final_observation, "final_observation")
        self._auto_reset = _as_flag(auto_reset, "auto_reset")

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Splits the environment into its traced and static parts, for JAX."""
        static = self._repeat, self._button_sets, self._final_observation, self._auto_reset
        return (self._world, self._observer, self._action_table), static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: tuple[Any, ...]) -> "Env":
        """Rebuilds an environment from the parts that `tree_flatten` gave, for JAX."""
        env = object.__new__(cls)
        env._world, env._observer, env._action_table = children
        env._repeat, env._button_sets, env._final_observation, env._auto_reset = static
        return env

    def __deepcopy__(self, memo: dict[int, Any]) -> "Env":
        return self  # it is immutable, and a copy would compile again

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

    def observation_space(self, params: Params = None) -> Box | Tree:
        """Describes the observations.

        Args:
            params: Unused. It is here because gymnax has it.

        Returns:
            A box, with `low`, `high`, `shape`, `dtype`, `sample(key)` and `contains(observation)`. For a pytree of
            arrays, the space has `sample` and `contains`, and is indexed like the observation to give its boxes.
        """
        abstract_observation = jax.eval_shape(lambda env: env.reset(jax.random.key(0))[0], self)
        return space_for(abstract_observation)

    def reset(self, key: PRNGKeyArray, params: Params = None, level: Level = None) -> tuple[Any, State]:
        """Starts an episode.

        Args:
            key: The random key, which decides all randomness within the episode.
            params: Values that replace some of `default_params`, as for `world.with_params`.
            level: One of `world.levels`, for this episode only; see `next_level` in `step`. By default, the key chooses
                one. Under `jit`, a level that does not exist gives NaN rewards and a `state.level` of -1.

        Returns:
            The first observation and the first state.

        Raises:
            JaxworldError: If an argument is wrong or, outside `jit` and `vmap`, the world overflows its capacity.
        """
        level = check_level(self._world, level)
        observation, state = jit_for(self._world.origin, _reset)(self._with_params(params), as_key(key), level)
        check_result(self._world, state, level)
        return observation, state

    def step(
        self,
        key: PRNGKeyArray,
        state: State,
        action: Int[ArrayLike, ""] | Action,
        params: Params = None,
        next_level: Level = None,
    ) -> StepResult:
        """Repeats an action for `repeat` ticks. If the episode ends, the same step starts the next one.

        Args:
            key: The random key for the next episode, should this one end. Randomness within an episode comes from
                `state.key`.
            state: A single state.
            action: The index of a discrete action, or a `jw.Action`. Under `jit`, an index out of range cannot raise,
                so it gives NaN rewards and poses for the rest of the episode.
            params: Values that replace some of `default_params`, as for `world.with_params`.
            next_level: The level of the next episode, should this one end. `state.level` stays on the same level. By
                default, `key` chooses one.

        Returns:
            `observation, state, reward, done, info`. When `done` is true, the observation and the state belong to the
            next episode. `info` has `terminated`, `truncated`, `final_observation` and `level`, which belong to the
            episode that was stepped, and `overflow`, which is above 0 once the world has overflowed its capacity.

        Raises:
            JaxworldError: If an argument is wrong or, outside `jit` and `vmap`, the world overflows its capacity.
        """
        state = validate_state(self._world, state)
        check_discrete_action(action, self.num_actions)
        if next_level is not None and not self._auto_reset:
            raise JaxworldValueError("with auto_reset=False there is no next_level. Pass the level to reset.")
        next_level = check_level(self._world, next_level)
        result = jit_for(self._world.origin, _step)(self._with_params(params), as_key(key), state, action, next_level)
        check_result(self._world, result[1], next_level)
        return result

    def observe(self, state: State, params: Params = None) -> Any:
        """Returns the observation of a state, such as one that a planner has stored or changed.

        Args:
            state: A single state.
            params: Values that replace some of `default_params`, as for `world.with_params`.
        """
        state = validate_state(self._world, state)
        return jit_for(self._world.origin, Env._observe)(self._with_params(params), state)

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
        return self._observer(self._world, state)


def require_one_player(world: World, interface: str) -> None:
    """Raises if the world has several players. `interface` names what cannot handle them, for the message."""
    if world.players != 1:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, and {interface} takes one. Pass players=1, and bots=N for "
            "opponents. To steer them all, use jaxworld.envs.pettingzoo_env.parallel_env or jw.rollout."
        )


def check_level(world: World, level: Any) -> Level:
    """Returns a level that a user gave, or None. It raises unless the level is one of the world's, or is traced."""
    if level is None:
        return None
    if isinstance(level, jax.core.Tracer):
        if level.ndim:
            raise JaxworldValueError(f"a level is one number, not shape {level.shape}. For a batch, use jax.vmap.")
        return level
    if np.ndim(level) or np.asarray(level).item() not in world.levels:
        raise JaxworldValueError(f"{world.name} has no level {level!r:.60}. It has {join_names(world.levels)}.")
    return int(level)


def check_discrete_action(action: Any, num_actions: int) -> None:
    """Raises unless the action is a `jw.Action` or one index in range. Under `jit`, any index passes."""
    if isinstance(action, Action):
        return
    dtype = action.dtype if hasattr(action, "dtype") else np.asarray(action).dtype
    if np.ndim(action) or not jnp.issubdtype(dtype, jnp.integer):
        raise JaxworldValueError(
            f"an action is one whole number from 0 to {num_actions - 1} or a jw.Action, "
            f"not {dtype}{list(np.shape(action))}. To step a batch, use jax.vmap."
        )
    check_index(action, num_actions, "action")


def check_result(world: World, state: State, level: Level) -> None:
    """Raises for an overflow, or for a traced `level` that does not exist, if the new state can be read."""
    if not is_tracing():
        check_overflow(world.label, state.overflow)
    elif isinstance(level, jax.core.Tracer):
        raise_if(
            state.level == -1,
            lambda: f"the batch has a level that {world.name} lacks. It has {join_names(world.levels)}.",
        )


def _reset(env: Env, key: PRNGKeyArray, level: Int[Array, ""] | None) -> tuple[Any, State]:
    state = env.world.reset(key, level)
    return env._observe(state), state


def _step(
    env: Env, key: PRNGKeyArray, state: State, action: Int[Array, ""] | Action, next_level: Int[Array, ""] | None
) -> StepResult:
    if not isinstance(action, Action):
        # A traced index cannot raise. One that is out of range makes the yaws NaN, which lasts until the next reset.
        yaw = nan_where(is_out_of_range(action, env.num_actions), state.entities.yaw)
        state = state.replace(entities=state.entities.replace(yaw=yaw))
        action = env._decode_action(action)
    is_invalid = jnp.isnan(state.entities.yaw[0])

    auto_reset = AutoReset(_mix_episode_key, key, level=next_level) if env._auto_reset else None
    before_reset, state = transition(env.world, state, action, env.repeat, auto_reset)
    observation = env._observe(state)
    reward = nan_where(is_invalid, before_reset.reward[0])
    info = {
        "terminated": before_reset.terminated,
        "truncated": before_reset.truncated,
        "level": before_reset.level,
        "overflow": state.overflow,
    }
    if env._final_observation and auto_reset is None:
        info["final_observation"] = observation
    elif env._final_observation:
        # This has a branch of its own, so that the compiler removes it for a caller who does not read it.
        info["final_observation"] = update_if(before_reset.ended, lambda _: env._observe(before_reset), observation)
    return observation, state, reward, before_reset.ended, info


@functools.partial(kernel, static=["button_sets"])
def _look_up_action(action_table: Action | None, index: Int[Array, ""], *, button_sets: ButtonSets) -> Action:
    if action_table is None:
        return index_to_action(button_sets, index)
    return jax.tree.map(lambda field: jnp.take(field, index, mode="clip"), action_table)


def _mix_episode_key(final_state: State, key: PRNGKeyArray) -> PRNGKeyArray:
    """Mixes the last episode's key into the caller's, so that episodes differ even if every step gets the same key."""
    return jax.random.fold_in(key, jax.random.bits(final_state.key))


def _as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise JaxworldValueError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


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
