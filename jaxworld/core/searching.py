"""Work for only the entities that need it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.core.arrays import anywhere, if_anywhere
from jaxworld.core.bits import ranking

T = TypeVar("T")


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
        return lax.while_loop(lambda carry: anywhere(carry[0] < end), take_next, (first_after(-1), value))[1]

    # The branch lets a kernel skip whatever only `update` needs.
    return if_anywhere(flags, take_all, value)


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

    return lax.while_loop(lambda carry: anywhere(carry[0] < count), next_group, (jnp.int32(0), value))[1]


def search_where(flags: Bool[Array, " n"], search: Callable[[Int[Array, ""]], T], otherwise: T) -> T:
    """The rows of `otherwise`, with `search(index)` where a flag is set. It has no gradient."""
    program = jax.make_jaxpr(search)(jnp.int32(0))
    given = lax.stop_gradient(list(program.consts))  # what `search` closes over

    def note(index: Int[Array, ""], exists: Bool[Array, ""], found: list[Any]) -> list[Any]:
        rows = jax.core.eval_jaxpr(program.jaxpr, given, index)
        place = jnp.where(exists, index, len(flags))
        return [
            old.at[place].set(new, mode="drop", wrap_negative_indices=False)
            for old, new in zip(found, rows, strict=True)
        ]

    found, structure = jax.tree.flatten(lax.stop_gradient(otherwise))
    return jax.tree.unflatten(structure, for_each_true(flags, note, found))
