"""Reads a recording.

MERGED: A path that names one recording, or a folder of them."""

import numbers
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.backend.resources import require_memory
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_under
from jaxworld.storage.atomic import os_errors
from jaxworld.storage.recordings.fields import INDEX, Fields, crc, decoded, selected
from jaxworld.storage.recordings.metadata import CHECKSUMS, ENDS, open_arrays, read_contents, with_recorded_names
from jaxworld.storage.recordings.store import METADATA, DamageError, Location, Store
from jaxworld.storage.recordings.windows import WindowReader
from jaxworld.validation import as_count


class Recording:
    """The episodes that were finished when it was opened. Wherever `fields` are asked for, a group's name means all
    of its fields: `["action", "state/entities/position"]`."""

    def __init__(self, dir: Location) -> None:
        self._store = store = Store(dir)
        self._location = store.folder or dir
        self._ends = np.zeros(0, np.int64)
        with store.errors("read"):
            if store.folder is not None and not store.folder.is_dir():
                raise JaxworldValueError(
                    "a recording is a folder, not a file" if store.folder.exists() else "no such folder"
                )
            if (contents := read_contents(store)[0]) is None:
                raise JaxworldValueError("this is not a recording, which `jaxworld record` or jw.Recorder writes")
            open_arrays(store, contents)
            if contents.episodes:
                self._ends = store.read([ENDS], slice(0, contents.episodes)).result()[ENDS]
            self.lengths = np.diff(self._ends, prepend=0)  # of each episode, in rows
            if (self.lengths < 1).any() or self.lengths.sum() != contents.rows:
                raise DamageError(f"{ENDS} does not add up to {contents.rows:,} rows")
        self.name, self.rows = store.name, contents.rows
        self.about = with_recorded_names(contents.about, store.name)
        self.fields = dict(sorted(contents.fields.items()))  # each with the `shape` and `dtype` of a row
        self.observed = tuple(
            name for name in self.fields if contents.observed is None or is_under(name, contents.observed, "/")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is sent a recording opens it again."""
        return Recording, (self._location,)

    def __len__(self) -> int:
        return len(self._ends)

    def __iter__(self) -> Iterator[Fields]:
        return map(self.episode, range(len(self)))

    def __repr__(self) -> str:
        return f"<Recording {self.name}: {len(self):,} episodes, {self.rows:,} rows, {len(self.fields):,} fields>"

    def episode(self, index: int, fields: Iterable[str] | None = None) -> Fields:
        """One episode as it was added, checked against its checksums."""
        with self._store.errors("read"):
            if not isinstance(index, numbers.Integral) or not -len(self) <= index < len(self):
                raise JaxworldValueError(f"there is no episode {index!r}: it has {len(self):,}, numbered from 0")
            index, names = int(index) % len(self), selected(self.fields, fields)
            length, end = int(self.lengths[index]), int(self._ends[index])
            size = length * sum(self.fields[name].row_bytes for name in names)
            require_memory(size, f"episode {index}", "Ask for fewer fields, or read windows.")
            reading = self._store.read(names, slice(end - length, end))
            written = self._store.read([CHECKSUMS], slice(index, index + 1)).result()[CHECKSUMS][0]
            arrays, checksums = reading.result(), dict(zip(self.fields, written, strict=True))
            for name, array in arrays.items():
                if crc(array) != checksums[name]:
                    raise DamageError(f"{name} of episode {index} does not match its checksum")
        return {name: decoded(array, self.fields[name]) for name, array in arrays.items()}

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
        """Shuffled runs of rows without end, as dicts of `[batch, length, ...]`. Each run comes once in an epoch.

        A run may pass from one episode into the next: `is_first`, `is_last` and `is_terminal` say where. `start` is
        the number of batches already served with the same arguments. About `memory` bytes of rows are held.
        """
        with self._store.errors("read"):
            length, batch = as_count(length, "length"), as_count(batch, "batch")
            seed, start = as_count(seed, "seed", least=0), as_count(start, "start", least=0)
            if length > self.rows:
                raise JaxworldValueError(f"it has {self.rows:,} rows, too few for a window of {length:,}")
            names = {*selected(self.fields, fields), "is_terminal"}
            chosen = {name: field for name, field in self.fields.items() if name in names}
            reader = WindowReader(self._store, chosen, self._ends, length, seed, as_count(memory, "memory"))
            require_memory(reader.peak_bytes(batch), "reading windows", "Use fewer, shorter windows or fewer fields.")
        return reader.batches(batch, start)


def find_recordings(path: Path) -> list[Path]:
    """In order of name. A path that is neither comes back alone, for `Recording` to say what is wrong with it."""
    with os_errors(path, "read"):
        if not path.is_dir() or (path / METADATA).exists():
            return [path]
        # A recording that has lost its own metadata still has that of its groups.
        inner = sorted(found.parent for found in path.glob(f"[!.]*/{METADATA}"))
        return inner if inner and path / INDEX not in inner else [path]
