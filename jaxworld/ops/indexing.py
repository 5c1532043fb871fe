"""TODO"""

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
    """`table[index]` for indices that are in range by construction."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def fast_argmin(values: Float[Array, "*lead n"], most: float) -> Int[Array, "*lead"]:
    """`argmin` of values from 0 to `most` that vectorises: one integer reduction, with the index in the low bits."""
    bits = max(values.shape[-1] - 1, 1).bit_length()
    rank = (clip(lax.stop_gradient(values), 0, most) * (2.0 ** (30 - bits) / most)).astype(jnp.int32)
    return jnp.min((rank << bits) | lax.broadcasted_iota(jnp.int32, rank.shape, rank.ndim - 1), axis=-1) & (
        (1 << bits) - 1
    )


def level_row(tables: T, index: Int[Array, ""]) -> T:
    """One level's row of each table. With a single level, a batch of worlds shares it."""
    return jax.tree.map(lambda table: jnp.asarray(table)[0] if len(table) == 1 else take(table, index), tables)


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
