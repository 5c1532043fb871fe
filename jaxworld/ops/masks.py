"""Array idioms that let one world's code skip work under `vmap`, with no fixed budgets."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from jaxworld.backend import is_accelerator

T = TypeVar("T")


def select_first(conditions: Sequence[Array], choices: Sequence[ArrayLike], otherwise: ArrayLike) -> Array:
    """`jnp.select`, without the `argmax` that makes that slow."""
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        otherwise = jnp.where(condition, choice, otherwise)
    return jnp.asarray(otherwise)


@jax.custom_batching.custom_vmap
def max_in_batch(value: Array) -> Array:
    """A scalar's maximum over the enclosing `vmap`s, which is itself not batched."""
    return value


@max_in_batch.def_vmap
def _reduce_batch(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return max_in_batch(jnp.max(values, axis=0)), False


def any_in_batch(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Whether any flag is set in any world of the enclosing `vmap`s.

    The answer is not batched, so a loop or branch on it stays a real one instead of becoming a select over its whole
    carry. The price: its body also runs for worlds with no flag set, and must leave those unchanged.
    """
    return max_in_batch(jnp.any(flags))


def if_any_in_batch(flags: Bool[Array, "..."], update: Callable[[T], T], value: T, is_costly: bool = False) -> T:
    """Runs a masked `update` only if some world needs it.

    On an accelerator a branch makes the host wait, so there an update that is not costly always runs.
    """
    is_needed = any_in_batch(flags) if is_costly else any_in_batch(flags) | is_accelerator()
    return lax.cond(is_needed, update, lambda unchanged: unchanged, value)


def update_if(flag: Bool[Array, ""], update: Callable[[T], T], value: T) -> T:
    """`update(value)` where the flag is set. In a kernel that is a plain branch."""
    return if_any_in_batch(flag, lambda old: tree_where(flag, update(old), old), value)


def tree_where(flag: Bool[Array, "*lead"], chosen: T, otherwise: T) -> T:
    """`where` over pytrees, with the flag along the leading axes. Leaves that both share cost nothing."""

    def either(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(jnp.expand_dims(flag, range(jnp.ndim(flag), jnp.ndim(a))), a, b)

    return jax.tree.map(either, chosen, otherwise)
