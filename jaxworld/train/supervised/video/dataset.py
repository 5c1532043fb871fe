"""Samples clips: runs of consecutive rows that lie within one recorded episode."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Dataset, concatenate_rows, take_rows

_CLIPS_PER_ROW = 4  # that are sampled from a buffer before it is refilled

# From a recording's index and one of its episodes, to a pytree of NumPy arrays with a row for each frame
Preprocess = Callable[[int, Fields], Any]


class _Buffer(NamedTuple):
    """The episodes that are in memory."""

    seed: tuple[int, int]  # with which they were chosen
    rows: Any  # preprocessed, and joined end to end
    starts: Int[np.ndarray, " starts"]  # the rows at which a clip can begin


class ClipSampler:
    """Samples clips from a buffer of whole episodes. If not all fit, the buffer is refilled from time to time.

    Unlike with a recording's own windows, every batch mixes all the recordings, and a row is preprocessed only once.
    """

    def __init__(
        self, data: Dataset, fields: Sequence[str], length: int, max_rows: int, preprocess: Preprocess
    ) -> None:
        """Lists the episodes that are long enough. None is read yet.

        Args:
            data: The recordings.
            fields: The fields to read, each with all the fields under it.
            length: The rows in a clip.
            max_rows: About how many rows the buffer holds.
            preprocess: Converts an episode as it enters the buffer.
        """
        self._data = data
        self._fields = tuple(fields)
        self._length = length
        self._preprocess = preprocess
        episodes = []
        for index, recording in enumerate(data.recordings):
            episodes += [(index, episode, rows) for episode, rows in enumerate(recording.lengths) if rows >= length]
        if not episodes:
            raise JaxworldValueError(
                f"{data.where}: no episode has the {length} rows that this model learns from at a time"
            )
        self._episodes = np.array(episodes)  # each row is a recording's index, an episode's index, and its length
        total_rows = int(self._episodes[:, 2].sum())
        self._capacity = min(max_rows, total_rows)
        self._all_fit = total_rows <= max_rows
        self._buffer: _Buffer | None = None

    def batches(self, batch_size: int, seed: int, start: int) -> Iterator[Any]:
        """Yields pytrees of [batch, length, ...] without end, beginning with the batch numbered `start`."""
        for step in itertools.count(start):
            buffer = self._load(seed, refills=step * batch_size // (_CLIPS_PER_ROW * self._capacity))
            starts = np.random.default_rng([seed, step]).choice(buffer.starts, batch_size)
            batch = take_rows(buffer.rows, starts[:, None] + np.arange(self._length))
            del buffer  # or it would stay in memory while the next one is read
            yield batch

    def rows(self) -> Any:
        """Returns the rows of as many episodes as fit in the buffer, end to end."""
        return self._load(seed=0, refills=0).rows

    def _load(self, seed: int, refills: int) -> _Buffer:
        buffer_seed = (0, 0) if self._all_fit else (seed, refills)
        if self._buffer is None or self._buffer.seed != buffer_seed:
            self._buffer = None  # frees the old buffer before the new one is read
            self._buffer = self._fill_buffer(buffer_seed)
        return self._buffer

    def _fill_buffer(self, seed: tuple[int, int]) -> _Buffer:
        shuffled = np.random.default_rng(seed).permutation(self._episodes)
        count = np.searchsorted(np.cumsum(shuffled[:, 2]), self._capacity) + 1
        chosen = sorted(shuffled[:count].tolist())
        parts: list[Any] = []
        for index, episode, rows in chosen:
            recording = self._data.recordings[index]
            fields = [name for name in recording.fields if is_under(name, self._fields, "/")]
            parts.append(self._preprocess(index, recording.episode(episode, fields)))
            if len(parts) == 1:
                needed = 2 * tree_bytes(parts[0]) * self._capacity // rows
                require_memory(needed, f"{self._data.where}: holding {self._capacity:,} frames", "Lower `frames`.")
        lengths = [rows for _, _, rows in chosen]
        return _Buffer(seed, concatenate_rows(parts), clip_starts(lengths, self._length))


def clip_starts(episode_lengths: Sequence[int], clip_length: int) -> Int[np.ndarray, " starts"]:
    """Returns the rows at which a clip can begin and stay within its episode, when the episodes lie end to end."""
    episode_ends = np.repeat(np.cumsum(episode_lengths), episode_lengths)
    rows_left = episode_ends - np.arange(sum(episode_lengths))
    return np.flatnonzero(rows_left >= clip_length)


def common_repeat(data: Dataset) -> int:
    """Returns the ticks between rows, after checking that every recording has RGB frames at that same rate."""
    repeat = int(data.recordings[0].about.get("repeat", 1))
    data.require(["rgb"], repeat)
    return repeat


def remembered_recordings(data: Dataset, remembered: Sequence[str] | None) -> Bool[np.ndarray, " recordings"]:
    """Returns which recordings are of the worlds in a renderer's `remembered`, after checking those names."""
    sources = [str(recording.about.get("source")) for recording in data.recordings]
    if unknown := sorted(set(remembered or ()) - set(sources)):
        raise JaxworldValueError(
            f"{data.where}: `remembered` names {join_names(unknown)}, and these are of "
            f"{join_names(sorted(set(sources)))}"
        )
    return np.array([remembered is None or source in remembered for source in sources])
