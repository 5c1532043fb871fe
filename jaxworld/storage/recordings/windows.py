"""The data loader behind `Recording.windows`.

A window is a run of consecutive rows, and is numbered by its first row. An epoch's windows are split into pools. A pool
is a shuffle buffer: its rows are read into memory together, and its windows are served in random order while the next
pool is fetched. `WindowOrder` decides which windows go into each pool, and `WindowReader` reads them.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxworld.storage.recordings.fields import Fields, FieldSpec, decode_field
from jaxworld.storage.recordings.store import PendingRead, Store

RowIndices = Int[np.ndarray, " rows"]

_OVERHEAD_BYTES_PER_ROW = 64  # its index, its flags, and its window's position in the order
_MIN_BLOCKS_PER_POOL = 64  # a batch mixes this many places in the recording
_MAX_BLOCK_ROWS = 1024
_WINDOWS_PER_ROW = 4  # that share a row in one pool; more would save reading, but make batches more alike
_FEISTEL_ROUNDS = 6


class WindowReader:
    """Serves batches of windows, and prefetches the next batch and the next pool in the background."""

    def __init__(
        self, store: Store, specs: dict[str, FieldSpec], episode_ends: RowIndices, length: int, seed: int, memory: int
    ) -> None:
        self._store = store
        self._specs = specs
        self._episode_ends = episode_ends
        self._length = length
        total_rows = int(episode_ends[-1])
        self._row_bytes = sum(spec.row_bytes for spec in specs.values()) + _OVERHEAD_BYTES_PER_ROW
        self._buffer_rows = min(memory // self._row_bytes, total_rows)
        self._order = WindowOrder.create(total_rows, length, self._buffer_rows, seed)

    def peak_bytes(self, batch: int) -> int:
        """Returns the memory for the pools and three batches: the one in use, the next, and the next one's parts."""
        return self._row_bytes * (self._buffer_rows + 3 * batch * self._length)

    def batches(self, batch: int, start: int) -> Iterator[Fields]:
        """Yields batches of `batch` windows without end, from batch number `start` on."""
        source = self._gather_batches(batch, start)
        with ThreadPoolExecutor(1, "jaxworld-windows") as executor:
            future = executor.submit(next, source)
            while True:
                with self._store.wrap_errors("read"):
                    ready = future.result()
                future = executor.submit(next, source)
                yield ready

    def _gather_batches(self, batch: int, start: int) -> Iterator[Fields]:
        """A batch takes windows from as many successive pools as it needs."""
        first_pool, offset = self._order.locate(start * batch)
        parts = []
        missing = batch
        for pool, starts in self._load_pools(first_pool):
            while offset < len(starts):
                rows = starts[offset : offset + missing, None] + np.arange(self._length)  # [windows, length]
                parts.append({name: array.take(rows, axis=0) for name, array in pool.items()})
                offset += len(rows)
                missing -= len(rows)
                if not missing:
                    yield self._join_parts(parts)
                    parts = []
                    missing = batch
            offset = 0

    def _join_parts(self, parts: list[Fields]) -> Fields:
        batch = parts[0]
        if len(parts) > 1:
            batch = {name: np.concatenate([part[name] for part in parts]) for name in batch}
        return batch | {name: decode_field(batch[name], spec) for name, spec in self._specs.items()}

    def _load_pools(self, first_pool: int) -> Iterator[tuple[Fields, RowIndices]]:
        """Yields each pool's arrays, and the indices into them at which its windows start."""
        prefetched = self._fetch_pool(first_pool)
        for next_pool in itertools.count(first_pool + 1):
            pending, rows, starts = prefetched
            pool = pending.result()
            pool |= self._episode_flags(rows, pool.get("is_terminal"))
            if self._order.pools == 1:  # it holds every row, so it serves all epochs
                yield from ((pool, self._order.window_starts(epoch)) for epoch in itertools.count(first_pool))
            prefetched = self._fetch_pool(next_pool)
            yield pool, starts
            pool.clear()  # or three pools would be in memory when the next fetch begins

    def _fetch_pool(self, number: int) -> tuple[PendingRead, RowIndices, RowIndices]:
        """Starts to read a pool. Returns the read, its rows in the recording, and its windows' starts among those."""
        starts = self._order.window_starts(number)
        ascending = np.sort(starts)
        # Each window adds the rows up to the next one's start, so rows that windows share are read once.
        counts = np.minimum(np.diff(ascending, append=ascending[-1] + self._length), self._length)
        offsets = np.cumsum(counts) - counts
        rows = np.repeat(ascending - offsets, counts) + np.arange(counts.sum())
        is_contiguous = rows[-1] == len(rows) - 1
        pending = self._store.read(list(self._specs), slice(0, len(rows)) if is_contiguous else rows)
        return pending, rows, np.searchsorted(rows, starts)

    def _episode_flags(self, rows: RowIndices, is_terminal: np.ndarray | None) -> Fields:
        episodes = np.searchsorted(self._episode_ends, rows, side="right")
        return {
            "is_first": rows == np.where(episodes > 0, self._episode_ends[episodes - 1], 0),
            "is_last": rows == self._episode_ends[episodes] - 1,
            "is_terminal": np.zeros(len(rows), bool) if is_terminal is None else is_terminal.astype(bool),
        }


@dataclass(frozen=True)
class WindowOrder:
    """A shuffled order of all windows that reads the disk in long runs, and can be resumed at any position.

    The windows are cut into blocks of consecutive ones. A draw takes every `stride`th window of one block, so each
    block is drawn `stride` times in an epoch. A pool holds random draws from all over the recording.
    """

    windows: int  # in the recording
    pools: int  # in an epoch
    windows_per_draw: int
    stride: int
    seed: int

    @classmethod
    def create(cls, rows: int, length: int, buffer_rows: int, seed: int) -> "WindowOrder":
        """Sizes the pools so that `buffer_rows` hold either the whole recording or two pools."""
        windows = rows - length + 1
        if rows <= buffer_rows:
            return cls(windows, pools=1, windows_per_draw=1, stride=1, seed=seed)
        pool_rows = buffer_rows // 2
        stride = -(-length // _WINDOWS_PER_ROW)  # rounded up
        block_size = min(pool_rows // _MIN_BLOCKS_PER_POOL - length, _MAX_BLOCK_ROWS)
        windows_per_draw = max(block_size // stride, 1)
        rows_per_draw = (windows_per_draw - 1) * stride + length
        draws_per_pool = max(pool_rows // rows_per_draw, 1)
        pools = -(-windows // (draws_per_pool * windows_per_draw))  # rounded up
        return cls(windows, pools, windows_per_draw, stride, seed)

    def locate(self, position: int) -> tuple[int, int]:
        """Returns the pool that serves a position in the endless stream of windows, and the offset within that pool.

        Pools are numbered on through the epochs.
        """
        epoch, position_in_epoch = divmod(position, self.windows)
        pool = ((position_in_epoch + 1) * self.pools - 1) // self.windows
        return epoch * self.pools + pool, position_in_epoch - self._first_position(pool)

    def window_starts(self, number: int) -> Int[np.ndarray, " windows"]:
        """Returns the first rows of a pool's windows, in the order in which they are served."""
        epoch, pool = divmod(number, self.pools)
        starts = np.arange(self._first_position(pool), self._first_position(pool + 1))
        if self.pools > 1:
            block_size = self.windows_per_draw * self.stride
            blocks = self.windows // block_size
            in_block = starts < blocks * block_size  # the few windows after the last whole block stay in place
            draws, index_in_draw = np.divmod(starts[in_block], self.windows_per_draw)
            draws = permute_indices(draws, blocks * self.stride, np.random.default_rng((self.seed, epoch, 0)))
            block, phase = np.divmod(draws, self.stride)
            starts[in_block] = block * block_size + index_in_draw * self.stride + phase
        return np.random.default_rng((self.seed, epoch, 1 + pool)).permutation(starts)

    def _first_position(self, pool: int) -> int:
        return pool * self.windows // self.pools


def permute_indices(indices: Int[np.ndarray, " n"], count: int, rng: np.random.Generator) -> Int[np.ndarray, " n"]:
    """Maps indices through a random permutation of `range(count)`. It is a Feistel network, so it needs no table."""
    half_bits = max((count - 1).bit_length() + 1, 2) // 2
    round_keys = rng.integers(2**64, size=(_FEISTEL_ROUNDS, 2), dtype=np.uint64) | np.uint64(1)
    values = indices.astype(np.uint64)
    # Cycle walking: the network permutes a power of four, so a value that lands past the end goes through it again.
    pending = np.ones(len(indices), bool)
    while pending.any():
        left, right = np.divmod(values[pending], 1 << half_bits)
        for offset, factor in round_keys:
            mixed = (right + offset) * factor
            mixed = ((mixed ^ (mixed >> 32)) * factor) >> (64 - half_bits)
            left, right = right, left ^ mixed
        values[pending] = (left << half_bits) | right
        pending = values >= count
    return values.astype(np.int64)
