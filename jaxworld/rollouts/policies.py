"""One interface over the three kinds of policy that a rollout accepts.

- A function `policy(world, state, key) -> Action`, which chooses for all players at once.
- An agent: an object with `initial_carry()` and `act(observation, carry, key)`, which plays each player separately.
- An action sequence: an `Action` whose fields have a value for every step and world.
"""

import inspect
import operator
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
from jaxworld.ops.trees import named_leaves
from jaxworld.rollouts.user_functions import JitArgument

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
        return agent.observe(world, state)
    try:
        inspect.signature(agent.observe).bind(world, state, player)
    except TypeError:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, so {type(agent).__name__}.observe must take "
            "(world, state, player). Or make the world with players=1."
        ) from None
    return agent.observe(world, state, player)


def initial_carry(policy: Any, world: World) -> Any:
    """Returns a policy's carry at the start of an episode.

    Only an agent has a carry. With several players, it has a leading axis with one entry for each.
    """
    if not is_agent(policy):
        return None
    if world.players == 1:
        return policy.start()
    return map_players(world, lambda _: policy.start())


def select_action(policy: Any, world: World, state: State, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    """Runs a policy function or an agent for one step, and returns all players' actions and the next carry."""
    if not is_agent(policy):
        return _check_is_action(policy(world, state, key)), carry
    if world.players == 1:
        action, carry = policy.act(observe(policy, world, state), carry, key)
        return _check_is_action(action), carry

    def act_as(player: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
        action, carry = policy.act(observe(policy, world, state, player), carry, key)
        return jax.tree.map(jnp.squeeze, _check_is_action(action).for_players(1)), carry

    players = jnp.arange(world.players, dtype=jnp.int32)
    return jax.vmap(act_as)(players, carry, jax.random.split(key, world.players))


def _check_is_action(action: Any) -> Action:
    if not isinstance(action, Action):
        raise JaxworldValueError(f"a policy must return a jw.Action, not {type(action).__name__}")
    return action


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


def wrap_state_function(function: Any, world: World, state: State) -> JitArgument:
    """Wraps a `function(world, state)` as an argument of `jit`. `state` is any single state, or just its shapes."""
    return JitArgument.wrap(function, operator.call, world, state)


@kernel
def call_state_function(world: World, state: State, function: JitArgument) -> Any:
    """Calls a wrapped `function(world, state)`.

    This is a kernel so that a function which renders a frame reads it while it is still in the CPU's cache.
    """
    return function.value(world, state)
