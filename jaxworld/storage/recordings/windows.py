"""Serves batches of windows from pools of rows, and fetches the next of each in the background."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Int

from jaxworld.storage.recordings.fields import Fields, RecordedField, decoded
from jaxworld.storage.recordings.shuffling import WindowOrder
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
