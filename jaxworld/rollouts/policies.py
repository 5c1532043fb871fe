"""The three ways to choose actions in a rollout, behind one interface."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.core.action import Action, press
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import named_leaves
from jaxworld.rollouts.user_functions import Held


def random_policy(world: World, state: State, key: PRNGKeyArray) -> Action:
    """Each player holds each of the world's buttons with a chance of one half."""
    bits = jax.random.bits(key, (world.players, 1), jnp.uint32)
    return press(world.buttons, (bits >> jnp.arange(len(world.buttons), dtype=jnp.uint32)[None]) & 1)


@kernel
def call_held(world: World, state: State, function: Held) -> Any:
    """A user's `function(world, state)`. As a kernel, it reads a frame while that is still in the cache."""
    return function.value(world, state)


def is_agent(policy: Any) -> bool:
    return hasattr(policy, "act") and hasattr(policy, "start")


def each_player(world: World, function: Callable[[Any], Any]) -> Any:
    """`function(player)` for every player, stacked. A lone player's number stays static, which saves its gathers."""
    if world.players == 1:
        return jax.tree.map(lambda field: field[None], function(0))
    return jax.vmap(function)(jnp.arange(world.players, dtype=jnp.int32))


def observe(agent: Any, world: World, state: State, player: Any = 0) -> Any:
    """An agent's own `observe` is told the player only where there are several."""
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


def start(policy: Any, world: World) -> Any:
    """The first carry for `choose`. Each of several players has its own."""
    if not is_agent(policy):
        return None
    return policy.start() if world.players == 1 else each_player(world, lambda _: policy.start())


def choose(policy: Any, world: World, state: State, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    """A function gives all the players' actions at once. An agent plays each of them apart."""
    if not is_agent(policy):
        return _as_action(policy(world, state, key)), carry
    if world.players == 1:
        action, carry = policy.act(observe(policy, world, state), carry, key)
        return _as_action(action), carry

    def play(player: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
        action, carry = policy.act(observe(policy, world, state, player), carry, key)
        return jax.tree.map(jnp.squeeze, _as_action(action).for_players(1)), carry

    return jax.vmap(play)(jnp.arange(world.players, dtype=jnp.int32), carry, jax.random.split(key, world.players))


def hold_policy(policy: Any, world: World, state: State) -> Held:
    """`state` is one of the world's, or its shapes."""

    def trial(policy: Any, world: World, state: State, key: PRNGKeyArray) -> Any:
        first = start(policy, world)
        return first, choose(policy, world, state, first, key)

    return Held.of(policy, trial, world, state, jax.ShapeDtypeStruct((), state.key.dtype))


def hold_function(function: Any, world: World, state: State) -> Held:
    """For a `function(world, state)`."""
    return Held.of(function, operator.call, world, state)


def _as_action(action: Any) -> Action:
    if not isinstance(action, Action):
        raise JaxworldValueError(f"a policy must return a jw.Action, not {type(action).__name__}")
    return action


def check_script(script: Action, steps: int, batch: int) -> Action:
    """An action given in advance has fields of shape [steps, batch, ...], or scalars that hold throughout."""
    script = jax.tree.map(jnp.asarray, script, is_leaf=lambda node: isinstance(node, list | tuple))
    for name, field in named_leaves(script).items():
        if field.ndim and field.shape[:2] != (steps, batch):
            raise JaxworldValueError(
                f"Action.{name} has shape {field.shape}; a rollout needs [steps, batch] = {steps, batch}"
            )
    return script
