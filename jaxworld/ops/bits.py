"""Flags packed as the bits of 32-bit words, where counting and selecting them takes a few instructions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxworld.ops.indexing import take

_MAX_ALL_PAIRS_WORDS = 256  # up to this many words, comparing all pairs beats a prefix sum and a binary search

Selection = tuple[Int[Array, "*k"], Bool[Array, "*k"]]  # indices, and whether each exists; one that does not is 0


def pack_bits(flags: Bool[Array, "bits *n"]) -> UInt32[Array, "*n"]:
    """Packs up to 32 flags along the first axis into one word, with the first in the lowest bit."""
    shifts = lax.broadcasted_iota(jnp.uint32, flags.shape, 0)
    return jnp.sum(flags.astype(jnp.uint32) << shifts, axis=0, dtype=jnp.uint32)


def pop_bit(words: UInt32[Array, "*n"]) -> tuple[Int[Array, "*n"], UInt32[Array, "*n"]]:
    """Returns the index of each word's lowest set bit (0 if it has none), and the words with that bit cleared."""
    rest = words & (words - 1)
    return jnp.maximum(31 - lax.clz(words ^ rest).astype(jnp.int32), 0), rest


def count_bits(words: UInt32[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the number of set bits in each word."""
    return lax.population_count(words).astype(jnp.int32)


def nth_true(flags: Bool[Array, " n"], ranks: Int[Array, " k"]) -> Selection:
    """Returns `np.flatnonzero(flags)[ranks]`, and whether each rank is in range."""
    _, select = count_and_select(flags)
    return select(ranks)


def count_and_select(flags: Bool[Array, " n"]) -> tuple[Int[Array, ""], Callable[[Int[Array, " k"]], Selection]]:
    """Counts the set flags, and prepares `nth_true` for repeated use on them.

    Returns:
        The count, and a function from ranks to the result of `nth_true`.
    """
    words = jax.vmap(pack_bits)(jnp.pad(flags, (0, -len(flags) % 32)).reshape(-1, 32))
    counts = count_bits(words)
    use_all_pairs = len(words) <= _MAX_ALL_PAIRS_WORDS
    if use_all_pairs:
        index = jnp.arange(len(words))
        cumulative = jnp.sum(jnp.where(index[:, None] <= index, counts[:, None], 0), axis=0, dtype=jnp.int32)
    else:
        cumulative = jnp.cumsum(counts, dtype=jnp.int32)

    def select(ranks: Int[Array, " k"]) -> Selection:
        if use_all_pairs:
            word = jnp.sum(cumulative[:-1, None] <= ranks, axis=0, dtype=jnp.int32)
        else:
            word = jnp.searchsorted(cumulative[:-1], ranks, side="right", method="scan_unrolled").astype(jnp.int32)
        bit = _nth_set_bit(take(words, word), ranks - take(cumulative - counts, word))
        exists = ranks < cumulative[-1]
        return jnp.where(exists, word * 32 + bit, 0), exists

    return cumulative[-1], select


def _nth_set_bit(word: UInt32[Array, "*n"], rank: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Finds, by binary search, the highest bit that has at most `rank` set bits below it."""
    bit = jnp.zeros(jnp.broadcast_shapes(word.shape, rank.shape), jnp.uint32)
    for stride in (16, 8, 4, 2, 1):
        set_below = count_bits(word & ((1 << (bit + stride)) - 1))
        bit = jnp.where(set_below <= rank, bit + stride, bit)
    return bit.astype(jnp.int32)
