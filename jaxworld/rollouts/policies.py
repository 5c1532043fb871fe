"""One interface over the three kinds of policy that a rollout accepts.

- A function `policy(world, state, key) -> Action`, which chooses for all players at once.
- An agent: an object with `start()` and `act(observation, carry, key)`, which plays each player separately.
- An action sequence: an `Action` whose fields have a value for every step and world.
"""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.core.action import DELTA_BUTTONS, Action, action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_pytree, named_leaves
from jaxworld.rollouts.user_functions import JitArgument, report_errors_of

_RANDOM_BITS = 32  # in one draw


def random_policy(world: World, state: State, key: PRNGKeyArray) -> Action:
    """Presses each of the world's buttons with probability one half, independently for each player.

    A delta is uniform, up to twice what the matching key does in either direction.

    Args:
        world: The world, which gives the buttons and the number of players.
        state: Unused. It is here because `jw.rollout` passes it to every policy.
        key: The random key for this step.

    Returns:
        The action of every player.
    """
    count = len(world.buttons)
    if count > _RANDOM_BITS or DELTA_BUTTONS.keys() & set(world.buttons):
        limit = np.array([[2 * DELTA_BUTTONS.get(button, 0.0) for button in world.buttons]])
        signed = jax.random.uniform(key, (world.players, count), minval=-1.0)
        return action_from_buttons(world.buttons, jnp.where(limit > 0, signed * limit, (signed > 0).astype(float)))
    bits = jax.random.bits(key, (world.players, 1), jnp.uint32)
    return action_from_buttons(world.buttons, (bits >> jnp.arange(count, dtype=jnp.uint32)[None]) & 1)


def is_agent(policy: Any) -> bool:
    """Returns whether the policy is an agent, rather than a function or an action sequence."""
    return hasattr(policy, "act") and hasattr(policy, "start")


def map_players(world: World, function: Callable[[Any], Any]) -> Any:
    """Calls `function(player)` for every player, and stacks the results on a new leading axis.

    In a single-player world the index stays a Python integer, so that indexing by it needs no gather.
    """
    if world.players == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(0))
    return jax.vmap(function)(jnp.arange(world.players, dtype=jnp.int32))


def observe(agent: Any, world: World, state: State, player: Any = 0) -> Any:
    """Returns an agent's observation: the result of its own `observe` method, or else the player's RGB frame.

    The agent's `observe` gets the `player` argument only in a world with several players.
    """
    if not hasattr(agent, "observe"):
        return world.render(state, player).rgb
    if world.players == 1:
        return apply_state_function(agent.observe, world, state)
    try:
        inspect.signature(agent.observe).bind(world, state, player)
    except TypeError:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, so {type(agent).__name__}.observe must take "
            "(world, state, player). Or make the world with players=1."
        ) from None
    return apply_state_function(agent.observe, world, state, player)


def initial_carry(policy: Any, world: World) -> Any:
    """Returns a policy's carry at the start of an episode.

    Only an agent has a carry. With several players, it has a leading axis with one entry for each.
    """
    if not is_agent(policy):
        return None
    with report_errors_of("agent", policy.start):
        return policy.start() if world.players == 1 else map_players(world, lambda _: policy.start())


def select_action(policy: Any, world: World, state: State, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    """Runs a policy function or an agent for one step, and returns all players' actions and the next carry."""
    if not is_agent(policy):
        with report_errors_of("policy", policy):
            return _check_action(policy(world, state, key), world.players), carry
    if world.players == 1:
        return _act(policy, observe(policy, world, state), carry, key)

    def act_as(player: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
        action, carry = _act(policy, observe(policy, world, state, player), carry, key)
        return jax.tree.map(jnp.squeeze, action.for_players(1)), carry

    players = jnp.arange(world.players, dtype=jnp.int32)
    return jax.vmap(act_as)(players, carry, jax.random.split(key, world.players))


def _act(agent: Any, observation: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    with report_errors_of("agent", agent.act):
        result = agent.act(observation, carry, key)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise JaxworldValueError(f"it must return (action, carry), not {type(result).__name__}")
        action, next_carry = result
        _check_next_carry(carry, next_carry)
        return _check_action(action, 1), next_carry


def _check_action(action: Any, players: int) -> Action:
    if not isinstance(action, Action):
        raise JaxworldValueError(f"it must return a jw.Action, not {type(action).__name__}")
    for name, field in named_leaves(action).items():
        if np.shape(field) not in ((), (players,)):
            raise JaxworldValueError(
                f"Action.{name} has shape {np.shape(field)}; it must be a scalar or have shape ({players},), one value "
                "a player. A policy sees one world, not the batch."
            )
    return action


def _check_next_carry(carry: Any, next_carry: Any) -> None:
    """Raises unless a loop can hold both carries. A Python number, which is weakly typed, may change its dtype."""
    if _layout(carry) != _layout(next_carry):
        raise JaxworldValueError(f"it changed the carry's shape from {_describe(carry)} to {_describe(next_carry)}")
    for before, after in zip(jax.tree.leaves(carry), jax.tree.leaves(next_carry), strict=True):
        old = jax.typeof(before)
        new = jax.typeof(after)
        if old.dtype != new.dtype and not old.weak_type and jnp.result_type(before, after) != old.dtype:
            raise JaxworldValueError(f"it changed a dtype in the carry from {old.dtype} to {new.dtype}")


def _layout(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    """Returns a pytree's structure and the shapes of its leaves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, [np.shape(leaf) for leaf in leaves]


def _describe(tree: Any) -> str:
    """Puts a pytree's shapes into words, such as "[64]" or "dict(memory: [64], steps: [])"."""
    if not is_pytree(tree):
        return str(list(np.shape(tree)))
    fields = [f"{name}: {list(np.shape(leaf))}" for name, leaf in named_leaves(tree).items()]
    return f"{type(tree).__name__}({', '.join(fields)})"


def check_carry(carry: Any, policy: Any, world: World, batch: int) -> None:
    """Raises unless `carry` holds one of the policy's carries for each world of a batch."""
    if not is_agent(policy):
        raise JaxworldValueError("only an agent has a carry. For this policy, pass carry=None.")
    first_carry = jax.eval_shape(lambda: initial_carry(policy, world))
    expected = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((batch, *leaf.shape), leaf.dtype), first_carry)
    if _layout(carry) != _layout(expected):
        raise JaxworldValueError(
            f"the carry has shape {_describe(carry)}, and in {batch} worlds this agent needs {_describe(expected)}. "
            "Pass the carry that the last call returned, or None to start afresh."
        )


def check_action_sequence(actions: Action, steps: int, batch: int) -> Action:
    """Checks an action sequence, and returns it with arrays as its fields.

    Each field must have shape [steps, batch, ...], or be a scalar, which applies to every step and world.
    """
    actions = jax.tree.map(jnp.asarray, actions, is_leaf=lambda node: isinstance(node, list | tuple))
    for name, field in named_leaves(actions).items():
        if field.ndim and field.shape[:2] != (steps, batch):
            raise JaxworldValueError(
                f"Action.{name} has shape {field.shape}; a rollout needs [steps, batch] = {steps, batch}"
            )
    return actions


def wrap_policy(policy: Any, world: World, state: State) -> JitArgument:
    """Wraps a policy as an argument of `jit`. `state` is any single state of the world, or just its shapes."""

    def first_step(policy: Any, world: World, state: State, key: PRNGKeyArray) -> Any:
        carry = initial_carry(policy, world)
        return carry, select_action(policy, world, state, carry, key)

    abstract_key = jax.ShapeDtypeStruct((), state.key.dtype)
    return JitArgument.wrap(policy, first_step, world, state, abstract_key)


def wrap_state_function(function: Any, role: str, world: World, state: State, *player: Any) -> JitArgument:
    """Wraps a `function(world, state, *player)` as an argument of `jit`.

    Args:
        function: A user's function, or None.
        role: What it is for, for messages: "observe" or "record".
        world: The world that it will be called with.
        state: Any single state of the world, or just its shapes.
        *player: Any player's index, if the function takes one.
    """
    return JitArgument.wrap(function, functools.partial(apply_state_function, role=role), world, state, *player)


def apply_state_function(function: Any, world: World, state: State, *player: Any, role: str = "observe") -> Any:
    """Calls a user's `function(world, state, *player)`, and checks that it returns a pytree of arrays."""
    with report_errors_of(role, function):
        result = function(world, state, *player)
        for leaf in jax.tree.leaves(result):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Number):
                raise JaxworldValueError(f"it must return an array or a pytree of arrays, not {type(leaf).__name__}")
        return result


@functools.partial(kernel, static=["role"])
def call_state_function(world: World, state: State, function: JitArgument, *player: Any, role: str) -> Any:
    """Calls a wrapped `function(world, state, *player)`.

    This is a kernel so that a function which renders a frame reads it while it is still in the CPU's cache.
    """
    return apply_state_function(function.value, world, state, *player, role=role)
