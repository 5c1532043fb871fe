"""An order of windows that can be entered anywhere, and that reads the disk in long runs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

_BLOCKS_A_POOL = 64  # at least; a batch mixes this many places in the recording
_MOST_BLOCK_ROWS = 1024
_REUSE = 4  # windows that share a row in one pool; more would save reading and make batches more alike
_ROUNDS = 6


@dataclass(frozen=True)
class WindowOrder:
    """An epoch is cut into pools. A pool draws blocks of rows from all over the recording, and shuffles their windows.

    One draw takes every `stride`th window of a block, so the block comes up `stride` times in an epoch.
    """

    windows: int  # in the recording, numbered by their first rows
    pools: int
    per_draw: int
    stride: int
    seed: int

    @classmethod
    def fitting(cls, rows: int, length: int, held_rows: int, seed: int) -> "WindowOrder":
        """Either all rows are held, or two pools: the one being served and the next."""
        windows = rows - length + 1
        if rows <= held_rows:
            return cls(windows, 1, 1, 1, seed)
        stride = -(-length // _REUSE)
        block = min(held_rows // 2 // _BLOCKS_A_POOL - length, _MOST_BLOCK_ROWS)
        per_draw = max(block // stride, 1)
        draws = max(held_rows // 2 // ((per_draw - 1) * stride + length), 1)
        return cls(windows, -(-windows // (draws * per_draw)), per_draw, stride, seed)

    def locate(self, position: int) -> tuple[int, int]:
        """The pool, counted on through the epochs, that serves a position of the stream, and the place in it."""
        epoch, place = divmod(position, self.windows)
        pool = ((place + 1) * self.pools - 1) // self.windows
        return epoch * self.pools + pool, place - self._first(pool)

    def starts(self, number: int) -> Int[np.ndarray, " windows"]:
        """The first rows of a pool's windows, in the order in which they are served."""
        epoch, pool = divmod(number, self.pools)
        places = np.arange(self._first(pool), self._first(pool + 1))
        block = self.per_draw * self.stride
        if self.pools > 1:
            blocked = places < self.windows // block * block  # the few after the last whole block stay in place
            draws, within = np.divmod(places[blocked], self.per_draw)
            draws = permuted(draws, self.windows // block * self.stride, np.random.default_rng((self.seed, epoch, 0)))
            places[blocked] = draws // self.stride * block + within * self.stride + draws % self.stride
        return np.random.default_rng((self.seed, epoch, 1 + pool)).permutation(places)

    def _first(self, pool: int) -> int:
        return pool * self.windows // self.pools


def permuted(numbers: Int[np.ndarray, " n"], count: int, chance: np.random.Generator) -> Int[np.ndarray, " n"]:
    """Where a random permutation of range(count) sends these. It is a Feistel network, and so needs no table."""
    half = max((count - 1).bit_length() + 1, 2) // 2
    keys = chance.integers(2**64, size=(_ROUNDS, 2), dtype=np.uint64) | np.uint64(1)
    values, outside = numbers.astype(np.uint64), np.ones(len(numbers), bool)
    while outside.any():  # the network permutes a power of four, so what lands past the end goes through again
        left, right = np.divmod(values[outside], 1 << half)
        for offset, factor in keys:
            mixed = (right + offset) * factor
            left, right = right, left ^ ((mixed ^ mixed >> 32) * factor >> 64 - half)
        values[outside] = left << half | right
        outside = values >= count
    return values.astype(np.int64)
