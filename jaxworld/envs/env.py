"""A world behind gymnax's convention: numbered actions, held for some ticks, and episodes that restart themselves."""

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
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key, check_index, checked_state
from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.traced_errors import is_outside, is_tracing, nan_where, require_room
from jaxworld.core.world import World
from jaxworld.envs.spaces import Box, Discrete
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.learned.agent.actions import action_at, parse_actions, usual_actions
from jaxworld.learned.agent.features import state_features
from jaxworld.ops.masks import update_if
from jaxworld.rollouts.policies import call_held, hold_function
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.rollouts.user_functions import Held
from jaxworld.validation import as_count

Params = Mapping[str, Any] | None
Step = tuple[Any, State, Float[Array, ""], Bool[Array, ""], dict[str, Any]]

_OBSERVATIONS = ("pixels", "state", *(field.name for field in dataclasses.fields(Frame)))


@jax.tree_util.register_pytree_node_class
class Env:
    """One player's view of a world, as an immutable pytree. Batch it with `jax.vmap`.

    Args:
        repeat: the ticks for which an action is held.
        observe: "pixels" (the default), "state", a channel of `Frame`, or a function of (world, state).
        actions: strings such as "move_forward+turn_left" and "none", or `jw.Action`s. By default they are no button
            and then each of `world.buttons` alone.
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
        self._world, self._repeat = world, as_count(repeat, "repeat")
        observer = _as_observer(observe)
        if callable(observe):
            self._observer = hold_function(observe, world, jax.eval_shape(World.reset, world, jax.random.key(0)))
        else:
            self._observer = Held.of(observer)
        self._names, self._table = _as_actions(actions, world.buttons)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self._world, self._observer, self._table), (self._repeat, self._names)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], traced: tuple[Any, ...]) -> "Env":
        env = object.__new__(cls)
        (env._world, env._observer, env._table), (env._repeat, env._names) = traced, fixed
        return env

    def __repr__(self) -> str:
        return f"Env({self._world!r}, repeat={self._repeat}, {self.num_actions} actions)"

    @property
    def world(self) -> World:
        return self._world

    @property
    def repeat(self) -> int:
        return self._repeat

    @property
    def actions(self) -> tuple[tuple[str, ...], ...] | tuple[Action, ...]:
        """The buttons that each action holds, or the `jw.Action`s that were given."""
        return self._names or tuple(self._action(index) for index in range(self.num_actions))

    @property
    def num_actions(self) -> int:
        return len(self._names) if self._table is None else len(self._table.forward)

    @property
    def default_params(self) -> dict[str, Array]:
        """All of `world.params`. `reset` and `step` take any part of them."""
        return self._world.params

    def action_space(self, params: Params = None) -> Discrete:
        return Discrete(self.num_actions)

    def observation_space(self, params: Params = None) -> Any:
        """A box, or a tree of boxes if the observation is a tree."""
        return jax.tree.map(Box.like, jax.eval_shape(lambda env: env.reset(jax.random.key(0))[0], self))

    def reset(self, key: PRNGKeyArray, params: Params = None) -> tuple[Any, State]:
        """The first observation and state of an episode. `params` are for `world.with_params`."""
        observation, state = jit_for(self._world.origin, _reset)(self._with(params), as_key(key))
        if not is_tracing():
            require_room(self._world.name, state.overflow)
        return observation, state

    def step(self, key: PRNGKeyArray, state: State, action: Int[ArrayLike, ""] | Action, params: Params = None) -> Step:
        """Returns `observation, state, reward, done, info`. When `done`, the first two are of the next episode.

        Chance within an episode comes from `state.key`, so `key` decides only how the next episode starts. `info` has
        the `terminated`, `truncated`, `final_observation` and `level` of the episode that was stepped, and the count
        of `overflow`. Outside `jit` and `vmap`, overflow raises. Under `jit`, an action out of range gives NaN rewards
        and poses for the rest of its episode.
        """
        state = checked_state(self._world, state)
        if not isinstance(action, Action):
            _check_number(action, self.num_actions)
        step = jit_for(self._world.origin, _step)(self._with(params), as_key(key), state, action)
        if not is_tracing():
            require_room(self._world.name, step[1].overflow)
        return step

    def _with(self, params: Params) -> "Env":
        if params is None:
            return self
        if not isinstance(params, Mapping):
            raise JaxworldValueError(
                f"params must be a dict with some of env.default_params, not {type(params).__name__}"
            )
        (world, *rest), fixed = self.tree_flatten()
        return self.tree_unflatten(fixed, (world.with_params(params), *rest))

    def _action(self, index: Any) -> Action:
        return _numbered_action(self._table, index, names=self._names)

    def _observe(self, state: State) -> Any:
        observer = self._observer.value
        if isinstance(observer, str):
            return getattr(self._world.render(state), observer)
        return call_held(self._world, state, self._observer)


def require_one_player(world: World, interface: str) -> None:
    if world.players != 1:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, and {interface} takes one. Pass players=1, and bots=N for "
            "opponents. To steer them all, use jaxworld.envs.pettingzoo_env.parallel_env or jw.rollout."
        )


def _reset(env: Env, key: PRNGKeyArray) -> tuple[Any, State]:
    state = env.world.reset(key)
    return env._observe(state), state


def _step(env: Env, key: PRNGKeyArray, state: State, action: Int[Array, ""] | Action) -> Step:
    if not isinstance(action, Action):
        yaw = nan_where(is_outside(action, env.num_actions), state.entities.yaw)
        state, action = state.replace(entities=state.entities.replace(yaw=yaw)), env._action(action)
    is_spoiled = jnp.isnan(state.entities.yaw[0])
    last, state = transition(env.world, state, action, env.repeat, AutoReset(_mixed_key, key))
    observation = env._observe(state)
    # A branch of its own, so that it is compiled away for a caller who does not read it.
    final = update_if(last.ended, lambda _: env._observe(last), observation)
    info = {"terminated": last.terminated, "truncated": last.truncated, "final_observation": final, "level": last.level}
    return observation, state, nan_where(is_spoiled, last.reward[0]), last.ended, info | {"overflow": state.overflow}


@functools.partial(kernel, static=["names"])
def _numbered_action(table: Action | None, index: Int[Array, ""], *, names: tuple[tuple[str, ...], ...]) -> Action:
    if table is None:
        return action_at(names, index)
    return jax.tree.map(lambda field: jnp.take(field, index, mode="clip"), table)


def _mixed_key(last: State, key: PRNGKeyArray) -> PRNGKeyArray:
    """With the old episode's key mixed in, episodes differ even for a caller who passes one key throughout."""
    return jax.random.fold_in(key, jax.random.bits(last.key))


def _as_observer(observe: Any) -> Any:
    """A function, or the name of a frame's channel."""
    if callable(observe):
        return observe
    if not isinstance(observe, str | None):
        raise JaxworldValueError(
            f'observe must be a name such as "pixels", or a function of (world, state), not {observe!r}'
        )
    name = match_name("pixels" if observe is None else observe, _OBSERVATIONS, "observation")
    return {"pixels": "rgb", "state": state_features}.get(name, name)


def _as_actions(actions: Any, buttons: tuple[str, ...]) -> tuple[tuple[tuple[str, ...], ...], Action | None]:
    """Either the buttons of each action, or one Action with a row for each."""
    if actions is None:
        return usual_actions(buttons), None
    if isinstance(actions, list | tuple) and actions:
        if all(isinstance(action, Action) for action in actions):
            filled = [action.for_players(1) for action in actions]
            return (), jax.tree.map(lambda *fields: jnp.concatenate(fields), *filled)
        # Another Env's `actions`, or an agent's, are tuples of names.
        names = ["+".join(map(str, action)) if isinstance(action, list | tuple) else action for action in actions]
        if all(isinstance(name, str) for name in names):
            return parse_actions(names, buttons), None
    raise JaxworldValueError(
        f'actions must be a list of strings such as "move_forward+turn_left", or a list of jw.Action, not {actions!r}'
    )


def _check_number(action: Any, count: int) -> None:
    dtype = action.dtype if hasattr(action, "dtype") else np.asarray(action).dtype
    if np.ndim(action) or not jnp.issubdtype(dtype, jnp.integer):
        raise JaxworldValueError(
            f"an action is one whole number from 0 to {count - 1} or a jw.Action, not {dtype}{list(np.shape(action))}. "
            "To step a batch, use jax.vmap."
        )
    check_index(action, count, "action")
