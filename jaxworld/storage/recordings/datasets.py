"""What Grain and PyTorch's DataLoader need of a recording: windows by index, and items that they can batch."""

import operator
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.recordings.fields import Fields
from jaxworld.validation import as_count

if TYPE_CHECKING:
    from jaxworld.storage.recordings.reader import Recording

_TORCH_COLLATE = "torch.utils.data._utils.collate"  # PyTorch's manual has users extend its `default_collate_fn_map`


class JaxworldIndexError(JaxworldValueError, IndexError):
    """There is no episode or window with that number."""


class WindowDataset:
    """The windows of a recording, with random access. `Recording.window_dataset` makes one.

    `len()` counts the windows, and `dataset[i]` reads one, as `Recording.window` does. It holds 16 bytes an episode,
    and may be read from several threads and processes at once.

    Attributes:
        recording: The recording, with only the fields that are read.
        length: The number of rows in a window.
        stride: The rows from the start of one window to the next in an episode.
    """

    def __init__(
        self,
        recording: "Recording",
        length: int,
        fields: list[str],
        stride: int,
        episodes: Iterable[SupportsIndex] | None,
    ) -> None:
        self.recording = recording.select(fields)
        self.length = as_count(length, "length")
        self.stride = as_count(stride, "stride")
        self._episodes = _as_episode_numbers(episodes, len(recording))
        lengths = recording.lengths[self._episodes]
        longest = int(lengths.max(initial=0))
        if longest < self.length:
            raise JaxworldValueError(f"the longest episode has {longest:,} rows, too few for a window of {length:,}")
        counts = np.maximum((lengths - self.length) // min(self.stride, longest) + 1, 0)
        self._first_windows = np.concatenate([[0], np.cumsum(counts)])  # of each episode, and then the total

    def __len__(self) -> int:
        return int(self._first_windows[-1])

    def __getitem__(self, index: SupportsIndex) -> Fields:
        return mark_text(self.recording.window(*self.locate(index), self.length))

    def __iter__(self) -> Iterator[Fields]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        # Grain restores an iterator only over a source of the same repr, so this has all that decides the windows.
        episodes = f"episodes {zlib.crc32(self._episodes.tobytes()):08x}"
        return f"<{len(self):,} windows of {self.length} rows, stride {self.stride}, {episodes} of {self.recording!r}>"

    def locate(self, index: SupportsIndex) -> tuple[int, int]:
        """Returns the number of a window's episode, and the row of that episode at which it starts.

        Raises:
            IndexError: There is no such window.
        """
        try:
            index = as_index(index, len(self), "window")
        except JaxworldValueError as error:
            raise error.with_prefix(self.recording.name) from None
        position = self._first_windows.searchsorted(index, side="right") - 1
        return int(self._episodes[position]), (index - int(self._first_windows[position])) * self.stride


class TextArray(np.ndarray):
    """An array of strings that PyTorch's default collate function stacks. It refuses a plain one."""


def mark_text(item: Fields) -> Fields:
    """Returns an item with its text as `TextArray`s, and tells PyTorch how to batch those if it is in use."""
    texts = {name: array.view(TextArray) for name, array in item.items() if array.dtype.kind == "U"}
    if texts and _TORCH_COLLATE in sys.modules:
        sys.modules[_TORCH_COLLATE].default_collate_fn_map.setdefault(TextArray, _stack_texts)
    return item | texts


def as_index(index: Any, count: int, what: str) -> int:
    """Checks the number of one of `count` items, and returns it counted from the start."""
    try:
        number = operator.index(index)
    except TypeError:
        raise JaxworldValueError(f"there is no {what} {index!r:.60}: give one whole number") from None
    if not -count <= number < count:
        raise JaxworldIndexError(f"there is no {what} {number}: it has {count:,}, numbered from 0")
    return number % count


def _as_episode_numbers(episodes: Iterable[SupportsIndex] | None, count: int) -> np.ndarray:
    if episodes is None:
        return np.arange(count, dtype=np.int64)
    if not isinstance(episodes, Iterable):
        raise JaxworldValueError(f"episodes must list episodes' numbers, such as range(10), not {episodes!r:.60}")
    return np.fromiter((as_index(number, count, "episode") for number in episodes), np.int64)


def _stack_texts(batch: list[TextArray], **_: Any) -> np.ndarray:
    return np.stack([np.asarray(texts) for texts in batch])
