"""Array idioms that let one world's code skip work under `vmap`, with no fixed budgets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from jaxworld.backend import by_platform, is_accelerator
from jaxworld.backend.promotion import standard_promotion

T = TypeVar("T")


def take(table: ArrayLike, index: Any) -> Array:
    """`table[index]` for indices that are in range by construction."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def first_of(conditions: Sequence[Array], choices: Sequence[ArrayLike], otherwise: ArrayLike) -> Array:
    """`jnp.select`, without the `argmax` that makes that slow."""
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        otherwise = jnp.where(condition, choice, otherwise)
    return jnp.asarray(otherwise)


@jax.custom_batching.custom_vmap
def greatest_in_batch(value: Array) -> Array:
    """A scalar's maximum over the enclosing `vmap`s, which is itself not batched."""
    return value


@greatest_in_batch.def_vmap
def _reduce_batch(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return greatest_in_batch(jnp.max(values, axis=0)), False


def anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Whether any flag is set in any world of the enclosing `vmap`s.

    The answer is not batched, so a loop or branch on it stays a real one instead of becoming a select over its whole
    carry. The price: its body also runs for worlds with no flag set, and must leave those unchanged.
    """
    return greatest_in_batch(jnp.any(flags))


def if_anywhere(flags: Bool[Array, "..."], update: Callable[[T], T], value: T, is_costly: bool = False) -> T:
    """Runs a masked `update` only if some world needs it.

    On an accelerator a branch makes the host wait, so there an update that is not costly always runs.
    """
    is_needed = anywhere(flags) if is_costly else anywhere(flags) | is_accelerator()
    return lax.cond(is_needed, update, lambda unchanged: unchanged, value)


def update_if(flag: Bool[Array, ""], update: Callable[[T], T], value: T) -> T:
    """`update(value)` where the flag is set. In a kernel that is a plain branch."""
    return if_anywhere(flag, lambda old: select(flag, update(old), old), value)


def select(flag: Bool[Array, "*lead"], chosen: T, otherwise: T) -> T:
    """`where` over pytrees, with the flag along the leading axes. Leaves that both share cost nothing."""

    def either(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(jnp.expand_dims(flag, range(jnp.ndim(flag), jnp.ndim(a))), a, b)

    return jax.tree.map(either, chosen, otherwise)


def first_least(values: Float[Array, "*lead n"], most: float) -> Int[Array, "*lead"]:
    """`argmin` of values from 0 to `most` that vectorises: one integer reduction, with the index in the low bits."""
    bits = max(values.shape[-1] - 1, 1).bit_length()
    rank = (between(lax.stop_gradient(values), 0, most) * (2.0 ** (30 - bits) / most)).astype(jnp.int32)
    return jnp.min((rank << bits) | lax.broadcasted_iota(jnp.int32, rank.shape, rank.ndim - 1), axis=-1) & (
        (1 << bits) - 1
    )


def of_level(tables: T, index: Int[Array, ""]) -> T:
    """One level's row of each table. With a single level, a batch of worlds shares it."""
    return jax.tree.map(lambda table: jnp.asarray(table)[0] if len(table) == 1 else take(table, index), tables)


def scramble(word: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """A cheap integer hash in which every input bit reaches every output bit."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * jnp.uint32(0x846CA68B)
    return word ^ (word >> 16)


def divide(numerator: Any, denominator: Float[Array, "*n"], least: float = 1e-9) -> Float[Array, "*n"]:
    """A division whose value and gradient stay finite."""
    return numerator / jnp.where(jnp.abs(denominator) < least, least, denominator)


def slope_of(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Zero, with the gradient of `value`."""
    return value - lax.stop_gradient(value)


def straight_through(value: Float[Array, "*n"], smooth: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Exactly `value`, with the gradient of `smooth`."""
    return lax.stop_gradient(value) + slope_of(smooth)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_gradient_of(function: Callable[..., Array], value: Array, *given: Any) -> Array:
    """`value`, with the gradient of `function(*given)`. That runs only if something in `given` is differentiated."""
    return value


@with_gradient_of.defjvp
@standard_promotion()
def _borrow_tangent(function: Callable[..., Array], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    return primals[0], jax.jvp(function, primals[1:], tangents[1:])[1]


def add_at(totals: Float[Array, "slots *row"], index: Int[Array, "*n"], values: Float[Array, "..."]) -> Array:
    """`totals.at[index].add(values)`, with the same bits in every run. An index past the end adds nothing.

    A GPU adds colliding values in whatever order its threads arrive, so there each slot sums its own.
    """
    index = jnp.ravel(index)
    values = jnp.reshape(values, (len(index), *totals.shape[1:]))
    added = by_platform(totals, index, values, cpu=_scatter_add, accelerator=_masked_sum)
    return with_gradient_of(_scatter_add, added, totals, index, values)


def _scatter_add(totals: Array, index: Int[Array, " n"], values: Array) -> Array:
    return totals.at[index].add(values, mode="drop", wrap_negative_indices=False)


def _masked_sum(totals: Array, index: Int[Array, " n"], values: Array) -> Array:
    is_own = jnp.arange(len(totals), dtype=index.dtype)[:, None] == index[None]
    is_own = jnp.expand_dims(is_own, range(2, values.ndim + 1))
    return totals + jnp.sum(jnp.where(is_own, values[None], 0), axis=1, dtype=totals.dtype)


def unit_range(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Clips to [-1, 1]. Unlike `clip`, it keeps the whole gradient at the ends, where a held key puts it."""
    return jnp.where(jnp.abs(value) > 1, jnp.sign(value), value)


def between(value: Float[Array, "*n"], low: Any, high: Any) -> Float[Array, "*n"]:
    """Clips in two instructions, where `clip` takes six to pass on NaN. This turns NaN into `low`."""
    value = jnp.where(value > low, value, low)
    return jnp.where(value < high, value, high)


def whole(value: Float[Array, "*n"]) -> Int[Array, "*n"]:
    """Rounds down a value from 0 to 2**23. A plain conversion takes more instructions, since it saturates."""
    shifted = (jnp.floor(lax.stop_gradient(value)) + 2**23).astype(jnp.float32)
    return lax.bitcast_convert_type(shifted, jnp.int32) & (2**23 - 1)
