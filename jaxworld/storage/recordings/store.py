"""Zarr arrays in a key-value store. No other module touches TensorStore."""

import contextlib
import errno
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorstore as ts

from jaxworld.backend.forking import require_threads
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.storage.recordings.fields import INDEX, Fields, RecordedField, groups_of

Location = PathLike | Mapping[str, Any] | ts.KvStore  # a folder, a URL, or a key-value store or its spec

METADATA = "zarr.json"
ANOTHER_WRITER = "another process is recording there. Wait for it to end, or choose another folder."

# A chunk is the least that can be read. A shard is one file, and the last one is written again for each episode.
_CHUNK_BYTES, _CHUNK_ROWS = 2**16, 2**9
_SHARD_BYTES, _SHARD_ROWS = 2**25, 2**14
_CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 2, "shuffle": "shuffle"}},
    {"name": "crc32c"},
]
_LOCK = f"{INDEX}/end/.lock"  # inside an array, where zarr does not look for members
_SOLE_LOCK = f"{INDEX}/end/.sole.lock"
_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EMFILE)


class DamageError(JaxworldValueError):
    """What is stored is not what was written."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"this recording is damaged: {cause}. Use another copy, or record it again.")


class Store:
    """The arrays of one recording."""

    def __init__(self, location: Location) -> None:
        self.folder: Path | None = None
        self._arrays: dict[str, ts.TensorStore] = {}
        if not isinstance(location, Mapping | ts.KvStore) and "://" not in str(location):
            self.folder = as_path(location)
            location = {"driver": "file", "path": f"{self.folder}/"}
        self.name = str(self.folder or (location if isinstance(location, str) else "the key-value store"))
        with self.errors("opened"):
            keys = location if isinstance(location, ts.KvStore) else _open_keys(location)
        self._keys = keys + "/" if keys.path and not keys.path.endswith("/") else keys

    @contextlib.contextmanager
    def errors(self, verb: str) -> Iterator[None]:
        """Makes whatever fails one message that names the recording."""
        try:
            require_threads("TensorStore")
            yield
        except JaxworldError as error:
            raise JaxworldValueError(f"{self.name}: {error}") from error
        except (ValueError, OSError) as error:
            raise JaxworldValueError(f"{self.name}: cannot be {verb}: {_cause(error)}") from error

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """Writers to a folder take turns. Other stores have no lock."""
        if self.folder is None:
            return contextlib.nullcontext()
        (self.folder / _LOCK).parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.folder / _LOCK)

    @contextlib.contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Enter it under `lock`. It is refused while another writer is inside."""
        with contextlib.ExitStack() as held:
            try:
                if self.folder is not None:
                    held.enter_context(filelock.FileLock(self.folder / _SOLE_LOCK, blocking=False))
            except filelock.Timeout:
                raise JaxworldValueError(ANOTHER_WRITER) from None
            yield

    def is_empty(self) -> bool:
        if self.folder is None:
            return not self._keys.list().result()
        ours = {self.folder / name for name in (_LOCK, *groups_of([_LOCK]))}
        return all(path in ours or path.suffix == ".__lock" for path in self.folder.rglob("*"))

    def get(self, key: str) -> tuple[bytes | None, bytes]:
        """A value, if there is one, and the stamp with which `put` can replace it."""
        found = self._keys.read(key).result()
        return found.value if found.state == "value" else None, found.stamp.generation

    def put(self, key: str, value: bytes, stamp: bytes) -> None:
        if not self._keys.write(key, value, if_equal=stamp).result().generation:
            raise JaxworldValueError("another process is writing to it. Only a local folder can have several writers.")

    def create(self, fields: Mapping[str, RecordedField], owner: str) -> None:
        """Empty arrays, in place of any that a killed writer began."""
        group = json.dumps({"zarr_format": 3, "node_type": "group"})
        _results({name: self._keys.write(f"{name}/{METADATA}", group) for name in groups_of(fields)})
        shards = {name: ts.KvStore.KeyRange(f"{name}/c.", f"{name}/c/") for name in fields}
        _results({name: self._keys.delete_range(keys) for name, keys in shards.items()})
        _results({name: self._keys.write(f"{name}/{METADATA}", None) for name in fields})
        made = {
            name: self._open(name, {"metadata": _metadata(field.stored, owner)}, create=True)
            for name, field in fields.items()
        }
        self._arrays |= _results(made)

    def open(self, fields: Mapping[str, RecordedField], owner: str, rows: int) -> None:
        """Refuses arrays that are not those described. One may be longer, by an episode that was not finished."""
        for name, opening in {name: self._open(name, {}, open=True) for name in fields}.items():
            with _damage(f"{name}/{METADATA} is missing or garbled"):
                array = opening.result()
            found = RecordedField(array.shape[1:], array.dtype.name)
            if array.spec().to_json()["metadata"].get("attributes", {}).get("recording") != owner:
                raise DamageError(f"{name} belongs to another recording")
            if found != fields[name].stored:
                raise DamageError(f"{name} is {found}, and should be {fields[name].stored}")
            if array.shape[0] < rows:
                raise DamageError(f"{name} has {array.shape[0]:,} rows, and should have {rows:,}")
            self._arrays[name] = array

    def _open(self, name: str, spec: dict[str, Any], **mode: Any) -> "ts.Future[ts.TensorStore]":
        # By default a chunk of zeros is not stored, and so a file that was lost reads as zeros.
        strict = {"driver": "zarr3", "store_data_equal_to_fill_value": True, "fill_missing_data_reads": False}
        return ts.open(strict | spec, kvstore=self._keys / f"{name}/", context=_context(), **mode)

    def write(self, arrays: Fields, starts: Mapping[str, int]) -> None:
        """Ends each array with these rows. A shard is replaced whole or not at all, so earlier rows are never lost."""
        resizing = {
            name: self._arrays[name].resize(
                exclusive_max=[starts[name] + len(rows), *[None] * (rows.ndim - 1)], resize_metadata_only=True
            )
            for name, rows in arrays.items()
        }
        self._arrays |= _results(resizing)
        writing = {
            name: self._arrays[name][starts[name] :].write(rows, can_reference_source_data_indefinitely=True).commit
            for name, rows in arrays.items()
        }
        _results(writing)

    def read(self, names: list[str], rows: slice | np.ndarray) -> "Reading":
        return Reading({name: self._arrays[name][rows].read() for name in names}, rows)


class Reading:
    """Rows that TensorStore's threads are fetching."""

    def __init__(self, futures: dict[str, Any], rows: slice | np.ndarray) -> None:
        self._futures = futures
        self._where = f"rows {rows.start:,} to {rows.stop - 1:,} of " if isinstance(rows, slice) else ""

    def result(self) -> Fields:
        arrays = {}
        for name, future in self._futures.items():
            with _damage(f"a file that holds {self._where}{name} is missing, cut off or garbled"):
                arrays[name] = future.result()
        return arrays


@functools.cache
def _context() -> ts.Context:
    """One for the process, so that a memory:// store outlives its writer."""
    return ts.Context()


def _open_keys(location: Any) -> ts.KvStore:
    return ts.KvStore.open(dict(location) if isinstance(location, Mapping) else location, context=_context()).result()


def _metadata(field: RecordedField, owner: str) -> dict[str, Any]:
    def block(most_bytes: int, most_rows: int) -> list[int]:
        fitting = max(most_bytes // max(field.row_bytes, 1), 1)
        return [min(1 << fitting.bit_length() - 1, most_rows), *(max(side, 1) for side in field.shape)]

    sharding = {"chunk_shape": block(_CHUNK_BYTES, _CHUNK_ROWS), "codecs": _CODECS}
    return {
        "shape": [0, *field.shape],
        "data_type": field.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": block(_SHARD_BYTES, _SHARD_ROWS)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {"recording": owner},
    }


def _results(futures: dict[str, Any]) -> dict[str, Any]:
    """Waits for all before it raises, so that no write is still under way when the next begins."""
    for future in futures.values():
        future.exception()
    return {name: future.result() for name, future in futures.items()}


@contextlib.contextmanager
def _damage(cause: str) -> Iterator[None]:
    """Tells bad data from a store that cannot be reached."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(("NOT_FOUND", "DATA_LOSS", "FAILED_PRECONDITION", "INVALID_ARG", "OUT_OF_RANGE")):
            raise
        file = re.search(r"/(c\.[\d.]+)\"", str(error))
        raise DamageError(cause + (f" ({file[1]})" if file else "")) from error


def _cause(error: Exception) -> str:
    """TensorStore's messages end in a page of detail."""
    for code in _SYSTEM_ERRORS:
        if os.strerror(code) in str(error):
            return os.strerror(code)
    text = getattr(error, "strerror", None) or re.split(r" \[(?:source locations|tensorstore_spec)", str(error))[0]
    return text[:300]
