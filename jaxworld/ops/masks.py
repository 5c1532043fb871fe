"""Branches that let code written for one world skip work under `vmap`, and selects over arrays and pytrees.

Under `vmap`, a branch on a world's own flag becomes a select that runs both sides. These helpers branch on whether any
world of the batch has the flag, and leave it to a mask to protect the others.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from jaxworld.backend import is_accelerator

T = TypeVar("T")


@jax.custom_batching.custom_vmap
def max_in_batch(value: Array) -> Array:
    """Returns a scalar's maximum over all enclosing `vmap`s. The result is not batched."""
    return value


@max_in_batch.def_vmap
def _max_in_batch_vmap(axis_size: int, in_batched: list[bool], values: Array) -> tuple[Array, bool]:
    return max_in_batch(jnp.max(values, axis=0)), False


def any_in_batch(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Returns whether any flag is set in any world of the enclosing `vmap`s.

    The result is not batched, so a loop or a branch on it stays a real one instead of becoming a select over its whole
    carry. Its body therefore also runs for worlds with no flag set, and must leave those unchanged.
    """
    return max_in_batch(jnp.any(flags))


def if_any_in_batch(flags: Bool[Array, "..."], update: Callable[[T], T], value: T, is_costly: bool = False) -> T:
    """Returns `update(value)`, but skips the call if no flag is set in any world.

    Args:
        flags: Where the update has something to do.
        update: Must apply its own mask, and change nothing in a world with no flag set.
        value: A pytree to update.
        is_costly: Whether to branch on an accelerator too. A branch there makes the host wait, so by default the update
            always runs.
    """
    is_needed = any_in_batch(flags)
    if not is_costly:
        is_needed |= is_accelerator()
    return lax.cond(is_needed, update, lambda unchanged: unchanged, value)


def update_if(flag: Bool[Array, ""], update: Callable[[T], T], value: T) -> T:
    """Returns `update(value)` if the flag is set, and otherwise `value`. In a kernel that is a plain branch."""
    return if_any_in_batch(flag, lambda old: tree_where(flag, update(old), old), value)


def tree_where(flag: Bool[Array, "*lead"], if_true: T, if_false: T) -> T:
    """Applies `jnp.where` to two pytrees, with the flag along the leading axes. Leaves that they share cost nothing."""

    def select(a: Array, b: Array) -> Array:
        if a is b:
            return a
        return jnp.where(jnp.expand_dims(flag, range(jnp.ndim(flag), jnp.ndim(a))), a, b)

    return jax.tree.map(select, if_true, if_false)


def select_first(conditions: Sequence[Array], choices: Sequence[ArrayLike], default: ArrayLike) -> Array:
    """Returns the choice of the first condition that holds, as `jnp.select` does, but without its slow `argmax`."""
    result = default
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = jnp.where(condition, choice, result)
    return jnp.asarray(result)
