"""Work for only the entities that need it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.core.arrays import anywhere, computed, take
from jaxworld.core.bits import ranking

T = TypeVar("T")

_LEAST_AT_ONCE = 4


def for_each_true(
    flags: Bool[Array, " n"],
    group: int,
    update: Callable[[Int[Array, " group"], Bool[Array, " group"], T], T],
    value: T,
) -> T:
    """Calls `update(indices, exists, value)` on the set flags, `group` at a time, until none is left."""
    count, find = ranking(flags)

    def next_group(carry: tuple[Array, Any, T]) -> tuple[Array, Any, T]:
        # The indices are carried, or XLA would work them out again in every operation that reads them.
        done, (indices, exists), value = carry
        return done + group, find(done + group + ranks), update(indices, exists, value)

    ranks = jnp.arange(group, dtype=jnp.int32)
    return lax.while_loop(lambda carry: anywhere(carry[0] < count), next_group, (jnp.int32(0), find(ranks), value))[2]


def search_where(flags: Bool[Array, " n"], search: Callable[[Int[Array, ""]], T], otherwise: T) -> T:
    """The rows of `otherwise`, with `search(index)` where a flag is set. It has no gradient.

    Under `vmap`, the flags of all the worlds form one queue, so the cost follows their mean and not the busiest world.
    Each search gets a copy of the arrays that `search` closes over, unless it only looks numbers up in them.
    """
    program = jax.make_jaxpr(search)(jnp.int32(0))
    found, structure = jax.tree.flatten(otherwise)

    @jax.custom_batching.custom_vmap
    def run(flags: Array, given: list[Array], found: list[Array]) -> list[Array]:
        return _work_off(flags, 1, lambda index: _each(program.jaxpr, given, index), found)

    @run.def_vmap
    def over_batch(batch: int, batched: list[Any], flags: Array, given: list[Array], found: list[Array]) -> Any:
        flags, *found = (
            field if is_batched else jnp.broadcast_to(field, (batch, *field.shape))
            for field, is_batched in zip((flags, *found), (batched[0], *batched[2]), strict=True)
        )
        return _pooled(program.jaxpr, tuple(batched[1]), flags, given, found), [True] * len(found)

    return jax.tree.unflatten(structure, run(*lax.stop_gradient((flags, list(program.consts), found))))


def searches_at_once(batch: int) -> int:
    return max(batch // 2, _LEAST_AT_ONCE)


def _each(program: Any, given: list[Array], index: Int[Array, "1"]) -> list[Array]:
    return [field[None] for field in jax.core.eval_jaxpr(program, given, index[0])]


@jax.jit(static_argnums=(0, 1))  # a loop or a branch round it is batched several times over
def _pooled(
    program: Any, batched: tuple[bool, ...], flags: Bool[Array, "batch n"], given: list[Array], found: list[Array]
) -> list[Array]:
    batch, count = flags.shape

    def search(places: Int[Array, " group"]) -> list[Array]:
        indices, worlds = computed((lax.div(places, jnp.int32(batch)), lax.rem(places, jnp.int32(batch))))
        own = [take(field, worlds) if is_batched else field for field, is_batched in zip(given, batched, strict=True)]
        axes = [0 if is_batched else None for is_batched in batched]
        return jax.vmap(functools.partial(jax.core.eval_jaxpr, program), (axes, 0))(own, indices)

    flags, *found = (lax.collapse(field.swapaxes(0, 1), 0, 2) for field in (flags, *found))
    found = _work_off(flags, min(searches_at_once(batch), len(flags)), search, found)
    return [field.reshape(count, batch, *field.shape[1:]).swapaxes(0, 1) for field in found]


def _work_off(flags: Bool[Array, " n"], group: int, search: Callable[[Array], list[Array]], found: list[Array]) -> Any:
    def note(indices: Array, exists: Array, found: list[Array]) -> list[Array]:
        places = jnp.where(exists, indices, len(flags))
        rows = search(jnp.where(exists, indices, indices[0]))
        return [old.at[places].set(new, mode="drop") for old, new in zip(found, rows, strict=True)]

    return for_each_true(flags, group, note, found)
