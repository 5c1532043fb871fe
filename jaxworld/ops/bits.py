"""Flags as the bits of words, where counting and ranking them takes a few instructions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxworld.ops.indexing import take

Found = tuple[Int[Array, "*k"], Bool[Array, "*k"]]  # places, which are 0 where there is none, and whether each exists

_MOST_PAIRED = 256  # words, up to which comparing all pairs beats a scan and a bisection


def pack_bits(flags: Bool[Array, "bits *n"]) -> UInt32[Array, "*n"]:
    """Up to 32 flags along the first axis, as one word."""
    shifts = lax.broadcasted_iota(jnp.uint32, flags.shape, 0)
    return jnp.sum(flags.astype(jnp.uint32) << shifts, axis=0, dtype=jnp.uint32)


def pop_bit(words: UInt32[Array, "*n"]) -> tuple[Int[Array, "*n"], UInt32[Array, "*n"]]:
    """The place of each word's lowest set bit (0 if it has none), and the words without it."""
    rest = words & (words - 1)
    return jnp.maximum(31 - lax.clz(words ^ rest).astype(jnp.int32), 0), rest


def count_bits(words: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    return lax.population_count(words).astype(jnp.int32)


def nth_true(flags: Bool[Array, " n"], ranks: Int[Array, " k"]) -> Found:
    """Where the `ranks`-th set flags are."""
    return ranking(flags)[1](ranks)


def ranking(flags: Bool[Array, " n"]) -> tuple[Int[Array, ""], Callable[[Int[Array, " k"]], Found]]:
    """How many flags are set, and `nth_true` for them."""
    words = jax.vmap(pack_bits)(jnp.pad(flags, (0, -len(flags) % 32)).reshape(-1, 32))
    counts = count_bits(words)
    order, is_few = jnp.arange(len(words)), len(words) <= _MOST_PAIRED
    if is_few:
        through = jnp.sum(jnp.where(order[:, None] <= order, counts[:, None], 0), axis=0, dtype=jnp.int32)
    else:
        through = jnp.cumsum(counts, dtype=jnp.int32)

    def find(ranks: Int[Array, " k"]) -> Found:
        if is_few:
            word = jnp.sum(through[:-1, None] <= ranks, axis=0, dtype=jnp.int32)
        else:
            word = jnp.searchsorted(through[:-1], ranks, side="right", method="scan_unrolled").astype(jnp.int32)
        bit = _nth_in_word(take(words, word), ranks - take(through - counts, word))
        exists = ranks < through[-1]
        return jnp.where(exists, word * 32 + bit, 0), exists

    return through[-1], find


def _nth_in_word(word: UInt32[Array, "*n"], rank: Int[Array, "*n"]) -> Int[Array, "*n"]:
    bit = jnp.zeros(jnp.broadcast_shapes(word.shape, rank.shape), jnp.uint32)
    for stride in (16, 8, 4, 2, 1):
        bit = jnp.where(count_bits(word & ((1 << (bit + stride)) - 1)) <= rank, bit + stride, bit)
    return bit.astype(jnp.int32)
