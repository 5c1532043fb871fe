"""Loops over only the rows whose flag is set, so that costly work is done only for the entities that need it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr
from jaxtyping import Array, Bool, Int

from jaxworld.backend import by_platform
from jaxworld.ops.bits import count_and_select
from jaxworld.ops.masks import any_in_batch, if_any_in_batch, tree_where

T = TypeVar("T")

MAX_AT_ONCE = 128  # searches that an accelerator makes in one pass, for each world


def for_each_true(flags: Bool[Array, " n"], update: Callable[[Int[Array, ""], Bool[Array, ""], T], T], value: T) -> T:
    """Folds `value = update(index, exists, value)` over the indices of the set flags, in order.

    Under `vmap`, a world that has none left gets further calls in which `exists` is false, and must ignore those.
    """
    end = len(flags)
    indices = jnp.arange(end, dtype=jnp.int32)

    def next_index(after: Int[Array, ""] | int) -> Int[Array, ""]:
        return jnp.min(jnp.where(flags & (indices > after), indices, end), initial=end)

    def has_more(carry: tuple[Int[Array, ""], T]) -> Bool[Array, ""]:
        index, _ = carry
        return any_in_batch(index < end)

    def visit(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        index, value = carry
        return next_index(index), update(jnp.minimum(index, end - 1), index < end, value)

    def visit_all(value: T) -> T:
        _, value = lax.while_loop(has_more, visit, (next_index(-1), value))
        return value

    # The branch lets a kernel skip whatever only `update` needs.
    return if_any_in_batch(flags, visit_all, value)


def for_each_group(
    flags: Bool[Array, " n"],
    group_size: int,
    update: Callable[[Int[Array, " group"], Bool[Array, " group"], T], T],
    value: T,
) -> T:
    """Folds `value = update(indices, exists, value)` over the indices of the set flags, `group_size` at a time."""
    count, select = count_and_select(flags)

    def has_more(carry: tuple[Int[Array, ""], T]) -> Bool[Array, ""]:
        visited, _ = carry
        return any_in_batch(visited < count)

    def visit(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        visited, value = carry
        return visited + group_size, update(*select(visited + jnp.arange(group_size, dtype=jnp.int32)), value)

    _, value = lax.while_loop(has_more, visit, (jnp.int32(0), value))
    return value


def search_where(flags: Bool[Array, " n"], search: Callable[[Int[Array, ""]], T], default: T) -> T:
    """Calls `search(index)` for each set flag, and gathers the results. They have no gradient.

    Args:
        flags: The rows to search for.
        search: Computes one row of the result. On an accelerator it may also run for rows with no flag.
        default: A pytree of arrays with `n` rows, which gives the rows with no flag.
    """
    # `by_platform` must be given every array, so those that `search` closes over are taken out of its jaxpr.
    closed = jax.make_jaxpr(search)(jnp.int32(0))
    leaves, treedef = jax.tree.flatten(default)
    sequential = functools.partial(_search_sequentially, closed.jaxpr)
    parallel = functools.partial(_search_in_parallel, closed.jaxpr)
    leaves = by_platform(list(closed.consts), flags, leaves, cpu=sequential, accelerator=parallel)
    return jax.tree.unflatten(treedef, leaves)


def _search_sequentially(
    search: Jaxpr, consts: list[Array], flags: Bool[Array, " n"], results: list[Array]
) -> list[Array]:
    def search_row(index: Int[Array, ""], exists: Bool[Array, ""], results: list[Array]) -> list[Array]:
        return _set_rows(results, index, exists, jax.core.eval_jaxpr(search, consts, index))

    return for_each_true(flags, search_row, results)


def _search_in_parallel(
    search: Jaxpr, consts: list[Array], flags: Bool[Array, " n"], results: list[Array]
) -> list[Array]:
    """Searches for every row, flagged or not. Of more than `MAX_AT_ONCE` rows it takes the flagged ones, in groups."""
    batched_search = jax.vmap(functools.partial(jax.core.eval_jaxpr, search, consts))

    def search_group(indices: Int[Array, " group"], exists: Bool[Array, " group"], results: list[Array]) -> list[Array]:
        return _set_rows(results, indices, exists, batched_search(indices))

    if len(flags) > MAX_AT_ONCE:
        return for_each_group(flags, MAX_AT_ONCE, search_group, results)
    rows = batched_search(jnp.arange(len(flags), dtype=jnp.int32))
    return tree_where(flags, [new.astype(old.dtype) for new, old in zip(rows, results, strict=True)], results)


def _set_rows(results: list[Array], index: Int[Array, "*n"], exists: Bool[Array, "*n"], rows: list[Any]) -> list[Array]:
    return [
        old.at[jnp.where(exists, index, len(old))].set(new, mode="drop", wrap_negative_indices=False)
        for old, new in zip(results, rows, strict=True)
    ]
