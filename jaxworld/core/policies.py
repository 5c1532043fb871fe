"""The three ways to choose actions in a rollout, behind one interface."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action, press
from jaxworld.core.errors import JaxworldError
from jaxworld.core.state import State
from jaxworld.core.trees import is_pytree, named_leaves
from jaxworld.core.world import World


def random_policy(world: World, state: State, key: PRNGKeyArray) -> Action:
    """Each player holds each of the world's buttons with a chance of one half."""
    bits = jax.random.bits(key, (world.players, 1), jnp.uint32)
    return press(world.buttons, (bits >> jnp.arange(len(world.buttons), dtype=jnp.uint32)[None]) & 1)


class Held(struct.PyTreeNode):
    """A user's function or object as an argument of `jit`: traced if it is a pytree, else compiled in."""

    traced: Any
    fixed: Any = struct.field(pytree_node=False)

    @classmethod
    def of(cls, value: Any) -> "Held":
        if is_pytree(value):
            return cls(value, None)
        return cls(None, value if isinstance(value, Hashable) else _ByIdentity(value))

    @property
    def value(self) -> Any:
        if isinstance(self.fixed, _ByIdentity):
            return self.fixed.value
        return self.traced if self.fixed is None else self.fixed


class _ByIdentity:
    """Makes a mutable object hashable. No two are equal, so a changed object is never mistaken for a compiled one."""

    def __init__(self, value: Any) -> None:
        self.value = value


def is_agent(policy: Any) -> bool:
    return hasattr(policy, "act") and hasattr(policy, "start")


def choose(policy: Any, world: World, state: State, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    if is_agent(policy):
        seen = policy.observe(world, state) if hasattr(policy, "observe") else world.render(state).rgb
        action, carry = policy.act(seen, carry, key)
    else:
        action = policy(world, state, key)
    if not isinstance(action, Action):
        raise JaxworldError(f"a policy must return a jw.Action, not {type(action).__name__}")
    return action, carry


def check_script(script: Action, steps: int, batch: int) -> Action:
    """An action given in advance has fields of shape [steps, batch, ...], or scalars that hold throughout."""
    script = jax.tree.map(jnp.asarray, script, is_leaf=lambda node: isinstance(node, list | tuple))
    for name, field in named_leaves(script).items():
        if field.ndim and field.shape[:2] != (steps, batch):
            raise JaxworldError(
                f"Action.{name} has shape {field.shape}; a rollout needs [steps, batch] = {steps, batch}"
            )
    return script
