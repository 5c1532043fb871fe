"""Work for only the entities that need it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr
from jaxtyping import Array, Bool, Int

from jaxworld.backend import by_platform
from jaxworld.ops.bits import ranking
from jaxworld.ops.masks import any_in_batch, if_any_in_batch, tree_where

T = TypeVar("T")

MAX_AT_ONCE = 128  # searches that an accelerator makes in one pass, for each world


def for_each_true(flags: Bool[Array, " n"], update: Callable[[Int[Array, ""], Bool[Array, ""], T], T], value: T) -> T:
    """Calls `update(index, exists, value)` for each set flag in turn.

    Under `vmap`, a world that has none left gets further calls in which `exists` is false, and must ignore those.
    """
    places, end = jnp.arange(len(flags), dtype=jnp.int32), len(flags)

    def first_after(index: Int[Array, ""] | int) -> Int[Array, ""]:
        return jnp.min(jnp.where(flags & (places > index), places, end), initial=end)

    def take_next(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        index, value = carry
        return first_after(index), update(jnp.minimum(index, end - 1), index < end, value)

    def take_all(value: T) -> T:
        return lax.while_loop(lambda carry: any_in_batch(carry[0] < end), take_next, (first_after(-1), value))[1]

    # The branch lets a kernel skip whatever only `update` needs.
    return if_any_in_batch(flags, take_all, value)


def for_each_group(
    flags: Bool[Array, " n"],
    group: int,
    update: Callable[[Int[Array, " group"], Bool[Array, " group"], T], T],
    value: T,
) -> T:
    """Calls `update(indices, exists, value)` on the set flags, `group` at a time, until none is left."""
    count, find = ranking(flags)

    def next_group(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        done, value = carry
        return done + group, update(*find(done + jnp.arange(group, dtype=jnp.int32)), value)

    return lax.while_loop(lambda carry: any_in_batch(carry[0] < count), next_group, (jnp.int32(0), value))[1]


def search_where(flags: Bool[Array, " n"], search: Callable[[Int[Array, ""]], T], otherwise: T) -> T:
    """The rows of `otherwise`, with `search(index)` where a flag is set. It has no gradient."""
    program = jax.make_jaxpr(search)(jnp.int32(0))
    found, structure = jax.tree.flatten(otherwise)
    in_turn = functools.partial(_search_in_turn, program.jaxpr)
    at_once = functools.partial(_search_at_once, program.jaxpr)
    closed_over = list(program.consts)
    return jax.tree.unflatten(structure, by_platform(closed_over, flags, found, cpu=in_turn, accelerator=at_once))


def _search_in_turn(search: Jaxpr, given: list[Array], flags: Bool[Array, " n"], found: list[Array]) -> list[Array]:
    def note(index: Int[Array, ""], exists: Bool[Array, ""], found: list[Array]) -> list[Array]:
        return _with_rows(found, index, exists, jax.core.eval_jaxpr(search, given, index))

    return for_each_true(flags, note, found)


def _search_at_once(search: Jaxpr, given: list[Array], flags: Bool[Array, " n"], found: list[Array]) -> list[Array]:
    """Searches for every row, wanted or not. Past `MAX_AT_ONCE` rows it takes only the wanted, that many at a time."""
    search_all = jax.vmap(functools.partial(jax.core.eval_jaxpr, search, given))

    def note(indices: Int[Array, " group"], exists: Bool[Array, " group"], found: list[Array]) -> list[Array]:
        return _with_rows(found, indices, exists, search_all(indices))

    if len(flags) > MAX_AT_ONCE:
        return for_each_group(flags, MAX_AT_ONCE, note, found)
    rows = search_all(jnp.arange(len(flags), dtype=jnp.int32))
    return tree_where(flags, [new.astype(old.dtype) for new, old in zip(rows, found, strict=True)], found)


def _with_rows(found: list[Array], index: Int[Array, "*n"], exists: Bool[Array, "*n"], rows: list[Any]) -> list[Array]:
    return [
        old.at[jnp.where(exists, index, len(old))].set(new, mode="drop", wrap_negative_indices=False)
        for old, new in zip(found, rows, strict=True)
    ]
