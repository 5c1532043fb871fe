"""`jw.Recording`, which reads a recording's episodes and windows."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from jaxworld.backend.resources import require_memory
from jaxworld.errors import JaxworldFileNotFoundError, JaxworldValueError
from jaxworld.ops.trees import is_under
from jaxworld.storage.atomic import wrap_os_errors
from jaxworld.storage.recordings.action_index import ACTION_INDEX, ActionList
from jaxworld.storage.recordings.datasets import JaxworldIndexError, WindowDataset, as_index, mark_text
from jaxworld.storage.recordings.fields import INDEX_GROUP, Fields, crc32, decode_field, select_fields
from jaxworld.storage.recordings.folder import FolderReader
from jaxworld.storage.recordings.metadata import (
    EPISODE_CHECKSUMS,
    EPISODE_ENDS,
    RecordingMetadata,
    open_arrays,
    read_metadata,
    tag_recorded_names,
)
from jaxworld.storage.recordings.store import ZARR_JSON, Location, Store, damage_error, local_folder
from jaxworld.storage.recordings.windows import WindowReader
from jaxworld.validation import as_count

_MIN_CHECKED_BYTES = 2**26  # asking for the free memory takes longer than reading a short episode


class Recording:
    """An offline dataset of episodes, opened for reading.

    `len()` counts the episodes, `recording[i]` reads one, and iterating yields each in turn. So it is a data source for
    Grain and a dataset for PyTorch's DataLoader, with or without worker processes.

    It sees the episodes that were complete when it was opened, so a writer may go on adding more. A copy that is
    pickled for a worker sees the same ones.

    Args:
        dir: The recording's folder, or a TensorStore key-value store as a URL string, a spec dict or a `KvStore`.

    Attributes:
        name: The folder's absolute path, or the URL.
        about: The JSON dict that says where the episodes come from.
        fields: The `shape` and `dtype` of one row of each field, by the field's name.
        observed: The names of the fields that the source really gave, as opposed to those that were filled in.
        rows: The number of time steps in all episodes together.
        lengths: The number of rows of each episode, as an int64 array of shape `[episodes]`.
        actions: The buttons of each action that the field `action_index` numbers, in the form of `Agent.actions`. It is
            None if the recording has no such field.

    Raises:
        FileNotFoundError: The folder does not exist.
        OSError: The store cannot be read.
        ValueError: It is not a recording, is damaged, or is in a newer format.
    """

    def __init__(self, dir: Location) -> None:
        self._open(dir, None)

    def _open(self, location: Location, metadata: RecordingMetadata | None) -> None:
        """Opens the recording as `metadata` describes it, or else as it is now."""
        folder = local_folder(location)
        reader = Store(location) if folder is None else FolderReader(folder)
        self._reader = reader
        self._location = folder or location
        self._episode_ends = np.zeros(0, np.int64)
        with reader.wrap_errors("read"):
            if folder is not None and not folder.exists():
                raise JaxworldFileNotFoundError("no such folder")
            if folder is not None and not folder.is_dir():
                raise JaxworldValueError("a recording is a folder, not a file")
            metadata = metadata or read_metadata(reader)[0]
            if metadata is None:
                raise JaxworldValueError("this is not a recording, which `jaxworld record` or jw.Recorder writes")
            open_arrays(reader, metadata)
            if metadata.episodes:
                self._episode_ends = reader.read_rows([EPISODE_ENDS], slice(0, metadata.episodes))[EPISODE_ENDS]
            self.lengths = np.diff(self._episode_ends, prepend=0)
            if (self.lengths < 1).any() or self.lengths.sum() != metadata.rows:
                raise damage_error(f"{EPISODE_ENDS} does not add up to {metadata.rows:,} rows")
        self._metadata = metadata
        self.name = reader.name
        self.rows = metadata.rows
        self.about = tag_recorded_names(metadata.about, reader.name)
        action_list = ActionList.from_about(metadata.about) if ACTION_INDEX in metadata.fields else None
        self.actions = None if action_list is None else action_list.actions
        self._show_fields(sorted(metadata.fields))

    def _show_fields(self, names: Iterable[str]) -> None:
        observed = self._metadata.observed
        self.fields = {name: self._metadata.fields[name] for name in names}
        self._row_bytes = {name: spec.row_bytes for name, spec in self.fields.items()}  # each read needs these
        self.observed = tuple(name for name in self.fields if observed is None or is_under(name, observed, "/"))

    def __getstate__(self) -> tuple[Location, RecordingMetadata, list[str]]:
        return self._location, self._metadata, list(self.fields)

    def __setstate__(self, state: tuple[Location, RecordingMetadata, list[str]]) -> None:
        location, metadata, names = state
        self._open(location, metadata)
        self._show_fields(names)

    def __len__(self) -> int:
        return len(self._episode_ends)

    def __getitem__(self, index: SupportsIndex) -> Fields:
        return mark_text(self.episode(index))

    def __iter__(self) -> Iterator[Fields]:
        return map(self.episode, range(len(self)))

    def __repr__(self) -> str:
        # Grain restores an iterator only over a source of the same repr. So this names the data, wherever it lies.
        size = f"{len(self):,} episodes, {self.rows:,} rows, {len(self.fields):,} fields"
        return f"<Recording {self._metadata.id[:8]}: {size}>"

    def select(self, fields: Iterable[str]) -> "Recording":
        """Returns the same recording with only some of its fields, so that `recording[i]` reads no others.

        Args:
            fields: The fields or groups of fields, as for `episode`.

        Raises:
            ValueError: A field does not exist.
        """
        with self._reader.wrap_errors("read"):
            names = select_fields(self.fields, fields)
        selection = object.__new__(type(self))  # `copy` would open it again
        vars(selection).update(vars(self))
        selection._show_fields(names)
        return selection

    def episode(self, index: SupportsIndex, fields: Iterable[str] | None = None) -> Fields:
        """Reads one episode, and checks it against its checksums.

        Args:
            index: The episode's number, from 0. A negative one counts from the end.
            fields: The fields or groups of fields to read, such as `["action", "state/entities/position"]`. By default,
                all.

        Returns:
            A dict of NumPy arrays with time first, by field name.

        Raises:
            IndexError: There is no such episode. The error is also a `ValueError`.
            ValueError: There is no such field, or the data is damaged.
            OSError: The store cannot be read.
            JaxworldError: The episode does not fit in memory.
        """
        (whole,) = self.episode_parts(index, self.rows, fields)
        return whole

    def episode_parts(
        self, index: SupportsIndex, max_rows: int, fields: Iterable[str] | None = None
    ) -> Iterator[Fields]:
        """Reads one episode in consecutive parts of nearly equal length, so that it need not fit in memory.

        The episode's checksums are verified before its last part is yielded.

        Args:
            index: The episode's number, as for `episode`.
            max_rows: The most rows in a part.
            fields: The fields or groups of fields to read, as for `episode`.

        Returns:
            An iterator of dicts of NumPy arrays with time first, by field name.
        """
        with self._reader.wrap_errors("read"):
            index = as_index(index, len(self), "episode")
            names = select_fields(self.fields, fields)
            length = int(self.lengths[index])
            parts = -(-length // as_count(max_rows, "max_rows"))  # rounded up
        end = int(self._episode_ends[index])
        bounds = [end - length + part * length // parts for part in range(parts + 1)]
        checksums = dict.fromkeys(names, 0)
        for start, stop in itertools.pairwise(bounds):
            with self._reader.wrap_errors("read"):
                arrays = self._read_rows(names, slice(start, stop), f"episode {index}")
                checksums = {name: crc32(arrays[name], checksums[name]) for name in names}
                if stop == end:
                    self._verify_checksums(index, checksums)
            yield {name: decode_field(array, self.fields[name]) for name, array in arrays.items()}

    def _read_rows(self, names: list[str], rows: slice, what: str) -> Fields:
        size = (rows.stop - rows.start) * sum(self._row_bytes[name] for name in names)
        if size >= _MIN_CHECKED_BYTES:
            require_memory(size, what, "Ask for fewer fields, or read windows.")
        return self._reader.read_rows(names, rows)

    def _verify_checksums(self, index: int, checksums: dict[str, int]) -> None:
        row = self._reader.read_rows([EPISODE_CHECKSUMS], slice(index, index + 1))[EPISODE_CHECKSUMS][0]
        stored = dict(zip(sorted(self._metadata.fields), row, strict=True))
        for name, checksum in checksums.items():
            if checksum != stored[name]:
                raise damage_error(f"{name} of episode {index} does not match its checksum")

    def window(self, episode: SupportsIndex, start: int, length: int, fields: Iterable[str] | None = None) -> Fields:
        """Reads consecutive rows of one episode, and no others.

        Args:
            episode: The episode's number, as for `episode`.
            start: The first row, counted from the episode's start.
            length: The number of rows.
            fields: The fields or groups of fields to read, as for `episode`. By default, all.

        Returns:
            A dict of NumPy arrays of shape `[length, ...]`, with the flags `is_first`, `is_last` and `is_terminal`.

        Raises:
            IndexError: There is no such episode, or the rows run past its end.
            ValueError: There is no such field, or the data is damaged.
            OSError: The store cannot be read.
        """
        with self._reader.wrap_errors("read"):
            episode = as_index(episode, len(self), "episode")
            start = as_count(start, "start", least=0)
            length = as_count(length, "length")
            episode_rows = int(self.lengths[episode])
            if start + length > episode_rows:
                raise JaxworldIndexError(
                    f"episode {episode} has {episode_rows:,} rows, too few for {length:,} from row {start:,} on"
                )
            first_row = int(self._episode_ends[episode]) - episode_rows + start
            rows = slice(first_row, first_row + length)
            names = [name for name in select_fields(self.fields, fields) if name != "is_terminal"]
            arrays = self._read_rows(names, rows, "the window")
            steps = np.arange(start, start + length)
            is_last = steps == episode_rows - 1
            is_terminal = np.zeros(length, bool)
            if is_last[-1] and "is_terminal" in self._metadata.fields:  # it is false in every other row
                is_terminal = self._reader.read_rows(["is_terminal"], rows)["is_terminal"].astype(bool)
        window = {name: decode_field(array, self.fields[name]) for name, array in arrays.items()}
        return window | {"is_first": steps == 0, "is_last": is_last, "is_terminal": is_terminal}

    def window_dataset(
        self,
        length: int,
        fields: Iterable[str] | None = None,
        *,
        stride: int = 1,
        episodes: Iterable[SupportsIndex] | None = None,
    ) -> WindowDataset:
        """Returns the windows as a dataset with random access, for Grain or PyTorch's DataLoader.

        Each window lies within one episode, so an episode of fewer than `length` rows has none.

        Args:
            length: The number of rows in a window. With 2, a window is one transition.
            fields: The fields or groups of fields to read, as for `episode`. By default, all.
            stride: The rows from the start of one window to the next in an episode.
            episodes: The numbers of the episodes to use, such as `range(90)` for a training split. By default, all.

        Returns:
            A sequence whose items are as `window` returns them, in the order of their episodes and then of their rows.

        Raises:
            ValueError: An argument is out of range, a field or an episode does not exist, or there is no window.
        """
        with self._reader.wrap_errors("read"):
            return WindowDataset(self, length, select_fields(self.fields, fields), stride, episodes)

    def windows(
        self,
        length: int,
        batch: int,
        seed: int = 0,
        fields: Iterable[str] | None = None,
        start: int = 0,
        *,
        memory: int = 2**28,
    ) -> Iterator[Fields]:
        """Iterates without end over shuffled batches of windows, to train a sequence model.

        A window is `length` consecutive rows, and each comes once in an epoch. A window may run from one episode into
        the next, so every batch also has the flags `is_first`, `is_last` and `is_terminal`. The next batch is
        prefetched in the background.

        Args:
            length: The number of rows in a window.
            batch: The number of windows in a batch.
            seed: The seed of the shuffle.
            fields: The fields or groups of fields to read, as for `episode`. By default, all.
            start: The number of batches to skip, without reading them, to resume an iterator with the same arguments.
            memory: About how many bytes of rows to hold. A larger value shuffles a large recording better.

        Returns:
            An iterator of dicts of NumPy arrays of shape `[batch, length, ...]`, by field name.

        Raises:
            ValueError: An argument is out of range, a field does not exist, or the data is damaged.
            JaxworldError: The batches do not fit in memory.
        """
        # TensorStore decompresses a pool on all cores.
        store = Store(self._location)
        with store.wrap_errors("read"):
            length = as_count(length, "length")
            batch = as_count(batch, "batch")
            seed = as_count(seed, "seed", least=0)
            start = as_count(start, "start", least=0)
            if length > self.rows:
                raise JaxworldValueError(f"it has {self.rows:,} rows, too few for a window of {length:,}")
            names = {*select_fields(self.fields, fields), "is_terminal"}
            specs = {name: spec for name, spec in sorted(self._metadata.fields.items()) if name in names}
            store.open(specs, self._metadata.id, self.rows)
            reader = WindowReader(store, specs, self._episode_ends, length, seed, as_count(memory, "memory"))
            require_memory(reader.peak_bytes(batch), "reading windows", "Use fewer, shorter windows or fewer fields.")
        return reader.batches(batch, start)


def find_recordings(path: Path) -> list[Path]:
    """Returns the recordings directly inside a folder, sorted by name, or else `[path]`.

    So `path` may be one recording or a folder of them. If it is neither, `Recording` will say what is wrong with it.
    """
    with wrap_os_errors(path, "read"):
        if not path.is_dir() or (path / ZARR_JSON).exists():
            return [path]
        groups = sorted(file.parent for file in path.glob(f"[!.]*/{ZARR_JSON}"))
        # A recording that has lost its own zarr.json still has those of its groups.
        is_damaged_recording = path / INDEX_GROUP in groups
        return groups if groups and not is_damaged_recording else [path]
