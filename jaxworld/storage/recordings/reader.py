"""`jw.Recording`, which reads a recording's episodes and windows."""

import numbers
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.backend.resources import require_memory
from jaxworld.errors import JaxworldFileNotFoundError, JaxworldValueError
from jaxworld.ops.trees import is_under
from jaxworld.storage.atomic import wrap_os_errors
from jaxworld.storage.recordings.fields import INDEX_GROUP, Fields, crc32, decode_field, select_fields
from jaxworld.storage.recordings.metadata import (
    EPISODE_CHECKSUMS,
    EPISODE_ENDS,
    open_arrays,
    read_metadata,
    tag_recorded_names,
)
from jaxworld.storage.recordings.store import ZARR_JSON, Location, Store, damage_error
from jaxworld.storage.recordings.windows import WindowReader
from jaxworld.validation import as_count


class Recording:
    """An offline dataset of episodes, opened for reading.

    It sees the episodes that were complete when it was opened, so a writer may go on adding more. `len()` counts the
    episodes, and iterating yields each in turn. It can be pickled for a worker process, which opens it again.

    Args:
        dir: The recording's folder, or a TensorStore key-value store as a URL string, a spec dict or a `KvStore`.

    Attributes:
        name: The folder's absolute path, or the URL.
        about: The JSON dict that says where the episodes come from.
        fields: The `shape` and `dtype` of one row of each field, by the field's name.
        observed: The names of the fields that the source really gave, as opposed to those that were filled in.
        rows: The number of time steps in all episodes together.
        lengths: The number of rows of each episode, as an int64 array of shape `[episodes]`.

    Raises:
        FileNotFoundError: The folder does not exist.
        OSError: The store cannot be read.
        ValueError: It is not a recording, is damaged, or is in a newer format.
    """

    def __init__(self, dir: Location) -> None:
        store = Store(dir)
        self._store = store
        self._location = store.folder or dir
        self._episode_ends = np.zeros(0, np.int64)
        with store.wrap_errors("read"):
            if store.folder is not None and not store.folder.exists():
                raise JaxworldFileNotFoundError("no such folder")
            if store.folder is not None and not store.folder.is_dir():
                raise JaxworldValueError("a recording is a folder, not a file")
            metadata, _ = read_metadata(store)
            if metadata is None:
                raise JaxworldValueError("this is not a recording, which `jaxworld record` or jw.Recorder writes")
            open_arrays(store, metadata)
            if metadata.episodes:
                self._episode_ends = store.read([EPISODE_ENDS], slice(0, metadata.episodes)).result()[EPISODE_ENDS]
            self.lengths = np.diff(self._episode_ends, prepend=0)
            if (self.lengths < 1).any() or self.lengths.sum() != metadata.rows:
                raise damage_error(f"{EPISODE_ENDS} does not add up to {metadata.rows:,} rows")
        self.name = store.name
        self.rows = metadata.rows
        self.about = tag_recorded_names(metadata.about, store.name)
        self.fields = dict(sorted(metadata.fields.items()))
        self.observed = tuple(
            name for name in self.fields if metadata.observed is None or is_under(name, metadata.observed, "/")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self._location,)

    def __len__(self) -> int:
        return len(self._episode_ends)

    def __iter__(self) -> Iterator[Fields]:
        return map(self.episode, range(len(self)))

    def __repr__(self) -> str:
        return f"<Recording {self.name}: {len(self):,} episodes, {self.rows:,} rows, {len(self.fields):,} fields>"

    def episode(self, index: int, fields: Iterable[str] | None = None) -> Fields:
        """Reads one episode, and checks it against its checksums.

        Args:
            index: The episode's number, from 0. A negative one counts from the end.
            fields: The fields or groups of fields to read, such as `["action", "state/entities/position"]`. By default,
                all.

        Returns:
            A dict of NumPy arrays with time first, by field name.

        Raises:
            ValueError: There is no such episode or field, or the data is damaged.
            OSError: The store cannot be read.
            JaxworldError: The episode does not fit in memory.
        """
        with self._store.wrap_errors("read"):
            if not isinstance(index, numbers.Integral) or not -len(self) <= index < len(self):
                raise JaxworldValueError(f"there is no episode {index!r}: it has {len(self):,}, numbered from 0")
            index = int(index) % len(self)
            names = select_fields(self.fields, fields)
            length = int(self.lengths[index])
            end = int(self._episode_ends[index])
            size = length * sum(self.fields[name].row_bytes for name in names)
            require_memory(size, f"episode {index}", "Ask for fewer fields, or read windows.")

            pending = self._store.read(names, slice(end - length, end))
            index_row = self._store.read([EPISODE_CHECKSUMS], slice(index, index + 1)).result()
            checksums = dict(zip(self.fields, index_row[EPISODE_CHECKSUMS][0], strict=True))
            arrays = pending.result()
            for name, array in arrays.items():
                if crc32(array) != checksums[name]:
                    raise damage_error(f"{name} of episode {index} does not match its checksum")
        return {name: decode_field(array, self.fields[name]) for name, array in arrays.items()}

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
        with self._store.wrap_errors("read"):
            length = as_count(length, "length")
            batch = as_count(batch, "batch")
            seed = as_count(seed, "seed", least=0)
            start = as_count(start, "start", least=0)
            if length > self.rows:
                raise JaxworldValueError(f"it has {self.rows:,} rows, too few for a window of {length:,}")
            names = {*select_fields(self.fields, fields), "is_terminal"}
            specs = {name: spec for name, spec in self.fields.items() if name in names}
            reader = WindowReader(self._store, specs, self._episode_ends, length, seed, as_count(memory, "memory"))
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
