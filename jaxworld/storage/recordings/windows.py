"""Serves batches of windows from pools of rows, and fetches the next of each in the background.

MERGED: An order of windows that can be entered anywhere, and that reads the disk in long runs."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxworld.storage.recordings.fields import Fields, RecordedField, decoded
from jaxworld.storage.recordings.store import Reading, Store

Rows = Int[np.ndarray, " rows"]

_BOOKKEEPING_BYTES = 64  # a row: its number, its flags, and its window's place in the order


class WindowReader:
    def __init__(
        self, store: Store, fields: dict[str, RecordedField], ends: Rows, length: int, seed: int, memory: int
    ) -> None:
        self._store, self._fields, self._ends, self._length = store, fields, ends, length
        self._row_bytes = sum(field.row_bytes for field in fields.values()) + _BOOKKEEPING_BYTES
        self._held_rows = min(memory // self._row_bytes, int(ends[-1]))
        self._order = WindowOrder.fitting(int(ends[-1]), length, self._held_rows, seed)

    def peak_bytes(self, batch: int) -> int:
        """The pools, the batch in use, the next, and its parts."""
        return self._row_bytes * (self._held_rows + 3 * batch * self._length)

    def batches(self, batch: int, start: int) -> Iterator[Fields]:
        gathered = self._gathered(batch, start)
        with ThreadPoolExecutor(1, "jaxworld-windows") as thread:
            coming = thread.submit(next, gathered)
            while True:
                with self._store.errors("read"):
                    ready = coming.result()
                coming = thread.submit(next, gathered)
                yield ready

    def _gathered(self, batch: int, start: int) -> Iterator[Fields]:
        first, place = self._order.locate(start * batch)
        parts, lacking = [], batch
        for pool, starts in self._pools(first):
            while place < len(starts):
                rows = starts[place : place + lacking, None] + np.arange(self._length)
                parts.append({name: array.take(rows, axis=0) for name, array in pool.items()})
                place, lacking = place + len(rows), lacking - len(rows)
                if not lacking:
                    yield self._joined(parts)
                    parts, lacking = [], batch
            place = 0

    def _joined(self, parts: list[Fields]) -> Fields:
        whole = parts[0]
        if len(parts) > 1:
            whole = {name: np.concatenate([part[name] for part in parts]) for name in whole}
        return whole | {name: decoded(whole[name], field) for name, field in self._fields.items()}

    def _pools(self, first: int) -> Iterator[tuple[Fields, Rows]]:
        """Each pool's arrays, and where in them its windows start."""
        coming = self._fetch(first)
        for number in itertools.count(first + 1):
            reading, rows, starts = coming
            pool = reading.result()
            pool |= self._flags(rows, pool.get("is_terminal"))
            if self._order.pools == 1:  # every epoch has the same rows
                yield from ((pool, self._order.starts(epoch)) for epoch in itertools.count(first))
            coming = self._fetch(number)
            yield pool, starts
            pool.clear()  # or three pools would be held while the next fetch begins

    def _fetch(self, number: int) -> tuple[Reading, Rows, Rows]:
        starts = self._order.starts(number)
        ascending = np.sort(starts)
        # Each window adds the rows up to the next one's start, so rows that windows share are read once.
        counts = np.minimum(np.diff(ascending, append=ascending[-1] + self._length), self._length)
        rows = np.repeat(ascending - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        whole = slice(0, len(rows)) if rows[-1] == len(rows) - 1 else rows
        return self._store.read(list(self._fields), whole), rows, np.searchsorted(rows, starts)

    def _flags(self, rows: Rows, terminal: np.ndarray | None) -> Fields:
        episodes = np.searchsorted(self._ends, rows, side="right")
        return {
            "is_first": rows == np.where(episodes > 0, self._ends[episodes - 1], 0),
            "is_last": rows == self._ends[episodes] - 1,
            "is_terminal": np.zeros(len(rows), bool) if terminal is None else terminal.astype(bool),
        }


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
