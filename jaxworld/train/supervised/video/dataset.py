"""Runs of frames that lie within one episode, for the models that draw."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Data

_VISITS = 4  # runs drawn for each that a pool holds, before the next pool is read

Prepare = Callable[[int, Fields], Any]  # a recording's index and an episode, to a pytree of host arrays, time first


class Footage:
    """Holds whole episodes with about `most` rows in all. If there are more, others take their place from time to time.

    Unlike a recording's own windows, every batch mixes all the recordings, and a row is prepared only once.
    """

    def __init__(self, data: Data, fields: Sequence[str], length: int, most: int, prepare: Prepare) -> None:
        self._data, self._fields, self._length, self._prepare = data, tuple(fields), length, prepare
        self._episodes = np.array(
            [
                (index, number, rows)
                for index, recording in enumerate(data.recordings)
                for number, rows in enumerate(recording.lengths)
                if rows >= length
            ]
        )
        if not len(self._episodes):
            raise JaxworldValueError(
                f"{data.where}: no episode has the {length} rows that this model learns from at a time"
            )
        self._most = min(most, int(self._episodes[:, 2].sum()))
        self._fits = self._most == self._episodes[:, 2].sum()
        self._held: tuple[Any, Any, np.ndarray] | None = None  # which pool it is, its rows, and where runs can start

    def batches(self, batch: int, seed: int, start: int) -> Iterator[Any]:
        """Pytrees of [batch, length, ...]."""
        for number in itertools.count(start):
            rows, starts = self._pool((0, 0) if self._fits else (seed, number * batch // (_VISITS * self._most)))
            picks = np.random.default_rng([seed, number]).choice(starts, batch)[:, None] + np.arange(self._length)
            yield jax.tree.map(lambda column: column[picks], rows)  # noqa: B023

    def _pool(self, name: tuple[int, int]) -> tuple[Any, np.ndarray]:
        if self._held is None or self._held[0] != name:
            self._held = None
            episodes = np.random.default_rng(name).permutation(self._episodes)
            episodes = episodes[: np.searchsorted(np.cumsum(episodes[:, 2]), self._most) + 1]
            chosen = sorted(episodes.tolist())
            parts: list[Any] = []
            for index, number, rows in chosen:
                recording = self._data.recordings[index]
                fields = [name for name in recording.fields if is_under(name, self._fields, "/")]
                parts.append(self._prepare(index, recording.episode(number, fields)))
                if len(parts) == 1:
                    size = 2 * tree_bytes(parts[0]) * self._most // rows
                    require_memory(size, f"{self._data.where}: holding {self._most:,} frames", "Lower `frames`.")
            joined = jax.tree.map(lambda *columns: np.concatenate(columns), *parts)
            self._held = name, joined, run_starts([rows for *_, rows in chosen], self._length)
        return self._held[1:]


def run_starts(lengths: Sequence[int], rows: int) -> Int[np.ndarray, " starts"]:
    """Where a run of so many rows can begin and stay in its episode, with episodes of these lengths end to end."""
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(sum(lengths))
    return np.flatnonzero(left >= rows)


def common_repeat(data: Data) -> int:
    """The ticks between rows, which must be the same in all the recordings."""
    repeat = int(data.recordings[0].about.get("repeat", 1))
    data.require(["rgb"], repeat)
    return repeat
