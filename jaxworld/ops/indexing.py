"""Gathers without bounds checks, an argmin that vectorises, and a deterministic scatter-add."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxworld.backend import by_platform
from jaxworld.ops.numerics import clip
from jaxworld.ops.surrogates import with_gradient_of

T = TypeVar("T")


def take(table: ArrayLike, index: Any) -> Array:
    """Returns `table[index]` without bounds checks. The indices must be in range, and not negative."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def level_row(tables: T, index: Int[Array, ""]) -> T:
    """Returns one level's row of each table in a pytree. With a single level, a batch of worlds shares the row."""
    return jax.tree.map(lambda table: jnp.asarray(table)[0] if len(table) == 1 else take(table, index), tables)


def fast_argmin(values: Float[Array, "*lead n"], max_value: float) -> Int[Array, "*lead"]:
    """Returns the `argmin`, along the last axis, of values from 0 to `max_value`.

    It is one integer reduction, which vectorises: each value is quantised, and carries its index in the low bits.
    """
    index_bits = max(values.shape[-1] - 1, 1).bit_length()
    scale = 2.0 ** (30 - index_bits) / max_value
    quantised = (clip(lax.stop_gradient(values), 0, max_value) * scale).astype(jnp.int32)
    keys = (quantised << index_bits) | lax.broadcasted_iota(jnp.int32, quantised.shape, quantised.ndim - 1)
    return jnp.min(keys, axis=-1) & ((1 << index_bits) - 1)


def add_at(totals: Float[Array, "slots *row"], index: Int[Array, "*n"], values: Float[Array, "..."]) -> Array:
    """Returns `totals.at[index].add(values)`, with the same bits in every run. An index past the end adds nothing.

    A GPU's scatter adds colliding values in whatever order its threads arrive, so there each slot takes a masked sum.
    """
    index = jnp.ravel(index)
    values = jnp.reshape(values, (len(index), *totals.shape[1:]))
    result = by_platform(totals, index, values, cpu=_scatter_add, accelerator=_masked_sum)
    return with_gradient_of(_scatter_add, result, totals, index, values)


def _scatter_add(totals: Array, index: Int[Array, " n"], values: Array) -> Array:
    return totals.at[index].add(values, mode="drop", wrap_negative_indices=False)


def _masked_sum(totals: Array, index: Int[Array, " n"], values: Array) -> Array:
    one_hot = jnp.arange(len(totals), dtype=index.dtype)[:, None] == index[None]
    one_hot = jnp.expand_dims(one_hot, range(2, values.ndim + 1))
    return totals + jnp.sum(jnp.where(one_hot, values[None], 0), axis=1, dtype=totals.dtype)
