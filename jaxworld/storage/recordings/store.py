"""A recording's zarr arrays in a key-value store. No other module calls TensorStore."""

import contextlib
import errno
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import filelock
import numpy as np
import tensorstore as ts

from jaxworld.backend.forking import require_threads
from jaxworld.errors import JaxworldError, JaxworldOSError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.storage.recordings.fields import INDEX_GROUP, Fields, FieldSpec, parent_groups

Location = PathLike | Mapping[str, Any] | ts.KvStore  # a folder, a URL, or a key-value store or its spec

ZARR_JSON = "zarr.json"  # the metadata file of each group and array
ANOTHER_WRITER = "another process is recording there. Wait for it to end, or choose another folder."

# A chunk is the smallest unit that can be read.
_MAX_CHUNK_BYTES = 2**16
_MAX_CHUNK_ROWS = 2**9
# A shard is one file. Each new episode rewrites every array's last shard.
_MAX_SHARD_BYTES = 2**25
_MAX_SHARD_ROWS = 2**14
_CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 2, "shuffle": "shuffle"}},
    {"name": "crc32c"},
]
# The lock files are inside an array's folder, where zarr does not look for members.
_WRITE_LOCK = f"{INDEX_GROUP}/end/.lock"
_EXCLUSIVE_LOCK = f"{INDEX_GROUP}/end/.sole.lock"
_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EMFILE)
# TensorStore's status codes for bad data, as opposed to a store that cannot be reached.
_DAMAGE_CODES = ("NOT_FOUND", "DATA_LOSS", "FAILED_PRECONDITION", "INVALID_ARG", "OUT_OF_RANGE")


def damage_error(cause: str) -> JaxworldValueError:
    """Returns the error for a recording that is no longer what was written."""
    return JaxworldValueError(f"this recording is damaged: {cause}. Use another copy, or record it again.")


def rows_damage_cause(name: str, rows: slice | np.ndarray) -> str:
    """Returns the cause for a `damage_error` about rows that cannot be read."""
    rows_text = f"rows {rows.start:,} to {rows.stop - 1:,} of " if isinstance(rows, slice) else ""
    return f"a file that holds {rows_text}{name} is missing, cut off or garbled"


def check_array(name: str, metadata: Mapping[str, Any], spec: FieldSpec, recording_id: str, rows: int) -> None:
    """Checks an array's zarr metadata. It may have more than `rows`, from an uncommitted episode."""
    stored_rows, *row_shape = metadata["shape"]
    actual = FieldSpec(tuple(row_shape), metadata["data_type"])
    if metadata.get("attributes", {}).get("recording") != recording_id:
        raise damage_error(f"{name} belongs to another recording")
    if actual != spec.stored:
        raise damage_error(f"{name} is {actual}, and should be {spec.stored}")
    if stored_rows < rows:
        raise damage_error(f"{name} has {stored_rows:,} rows, and should have {rows:,}")


def local_folder(location: Location) -> Path | None:
    """Returns the absolute folder that a location names, or None if it names another store."""
    is_store = isinstance(location, Mapping | ts.KvStore) or "://" in str(location)
    return None if is_store else as_path(cast(PathLike, location))


class Store:
    """The key-value store of one recording, and its open arrays.

    Attributes:
        folder: The local folder, or None for any other store.
        name: How messages name the recording.
    """

    def __init__(self, location: Location) -> None:
        self.folder = local_folder(location)
        self._arrays: dict[str, ts.TensorStore] = {}
        if self.folder is not None:
            location = {"driver": "file", "path": f"{self.folder}/"}
        self.name = str(self.folder or (location if isinstance(location, str) else "the key-value store"))
        with self.wrap_errors("opened"):
            kvstore = location if isinstance(location, ts.KvStore) else _open_kvstore(location)
        self._kvstore = kvstore + "/" if kvstore.path and not kvstore.path.endswith("/") else kvstore

    @contextlib.contextmanager
    def wrap_errors(self, verb: str) -> Iterator[None]:
        """Puts the recording's name in front of errors. TensorStore's become "cannot be `verb`" and a short cause."""
        try:
            require_threads("TensorStore")
            yield
        except JaxworldError as error:
            raise error.with_prefix(self.name) from error
        except (ValueError, OSError) as error:
            raise JaxworldOSError(f"{self.name}: cannot be {verb}: {shorten_error(error)}") from error

    def write_lock(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the lock with which writers to a folder take turns. Other stores have none."""
        if self.folder is None:
            return contextlib.nullcontext()
        (self.folder / _WRITE_LOCK).parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.folder / _WRITE_LOCK)

    @contextlib.contextmanager
    def exclusive_lock(self) -> Iterator[None]:
        """Holds a second lock, for which other writers do not wait but fail. Enter it while holding `write_lock`."""
        with contextlib.ExitStack() as stack:
            try:
                if self.folder is not None:
                    stack.enter_context(filelock.FileLock(self.folder / _EXCLUSIVE_LOCK, blocking=False))
            except filelock.Timeout:
                raise JaxworldError(ANOTHER_WRITER) from None
            yield

    def is_empty(self) -> bool:
        """Returns whether the store holds nothing but lock files."""
        if self.folder is None:
            return not self._kvstore.list().result()
        lock_paths = {self.folder / name for name in (_WRITE_LOCK, *parent_groups([_WRITE_LOCK]))}
        return all(path in lock_paths or path.suffix == ".__lock" for path in self.folder.rglob("*"))

    def get(self, key: str) -> tuple[bytes | None, bytes]:
        """Returns a key's value, or None if there is none, and its generation for `put`."""
        result = self._kvstore.read(key).result()
        value = result.value if result.state == "value" else None
        return value, result.stamp.generation

    def put(self, key: str, value: bytes, generation: bytes) -> None:
        """Writes a value by compare-and-swap: it raises unless the key still has that generation."""
        if not self._kvstore.write(key, value, if_equal=generation).result().generation:
            raise JaxworldError("another process is writing to it. Only a local folder can have several writers.")

    def create(self, specs: Mapping[str, FieldSpec], recording_id: str) -> None:
        """Creates empty arrays. It first deletes any that an interrupted writer left under those names."""
        group = json.dumps({"zarr_format": 3, "node_type": "group"})
        _wait_for_all({name: self._kvstore.write(f"{name}/{ZARR_JSON}", group) for name in parent_groups(specs)})
        shard_keys = {name: ts.KvStore.KeyRange(f"{name}/c.", f"{name}/c/") for name in specs}
        _wait_for_all({name: self._kvstore.delete_range(keys) for name, keys in shard_keys.items()})
        _wait_for_all({name: self._kvstore.write(f"{name}/{ZARR_JSON}", None) for name in specs})
        futures = {
            name: self._open_array(name, {"metadata": _array_metadata(spec.stored, recording_id)}, create=True)
            for name, spec in specs.items()
        }
        self._arrays |= _wait_for_all(futures)

    def open(self, specs: Mapping[str, FieldSpec], recording_id: str, rows: int) -> None:
        """Opens arrays, and checks their specs."""
        futures = {name: self._open_array(name, {}, open=True) for name in specs}
        for name, future in futures.items():
            with _report_damage(f"{name}/{ZARR_JSON} is missing or garbled"):
                array = future.result()
            check_array(name, array.spec().to_json()["metadata"], specs[name], recording_id, rows)
            self._arrays[name] = array

    def write(self, arrays: Fields, starts: Mapping[str, int]) -> None:
        """Writes rows from each array's start on, and resizes the array to end with them.

        A shard is replaced atomically, so earlier rows are never lost.
        """
        resizes = {}
        for name, rows in arrays.items():
            new_shape = [starts[name] + len(rows), *[None] * (rows.ndim - 1)]  # None keeps an axis as it is
            resizes[name] = self._arrays[name].resize(exclusive_max=new_shape, resize_metadata_only=True)
        self._arrays |= _wait_for_all(resizes)
        writes = {
            name: self._arrays[name][starts[name] :].write(rows, can_reference_source_data_indefinitely=True).commit
            for name, rows in arrays.items()
        }
        _wait_for_all(writes)

    def read(self, names: list[str], rows: slice | np.ndarray) -> "PendingRead":
        """Starts to read the same rows of several arrays."""
        return PendingRead({name: self._arrays[name][rows].read() for name in names}, rows)

    def read_rows(self, names: list[str], rows: slice) -> Fields:
        """Returns the same rows of several arrays, as they are stored."""
        return self.read(names, rows).result()

    def _open_array(self, name: str, spec: dict[str, Any], **mode: Any) -> "ts.Future[ts.TensorStore]":
        # By default a chunk of zeros is not stored, and so a file that was lost would read as zeros.
        strict = {"driver": "zarr3", "store_data_equal_to_fill_value": True, "fill_missing_data_reads": False}
        return ts.open(strict | spec, kvstore=self._kvstore / f"{name}/", context=_shared_context(), **mode)


class PendingRead:
    """Rows that TensorStore's threads are fetching."""

    def __init__(self, futures: dict[str, Any], rows: slice | np.ndarray) -> None:
        self._futures = futures
        self._rows = rows

    def result(self) -> Fields:
        """Waits for the rows, and returns them as they are stored."""
        arrays = {}
        for name, future in self._futures.items():
            with _report_damage(rows_damage_cause(name, self._rows)):
                arrays[name] = future.result()
        return arrays


@functools.cache
def _shared_context() -> ts.Context:
    """There is one context for the process, so that a memory:// store outlives its writer."""
    return ts.Context()


def _open_kvstore(location: Any) -> ts.KvStore:
    spec = dict(location) if isinstance(location, Mapping) else location
    return ts.KvStore.open(spec, context=_shared_context()).result()


def _array_metadata(spec: FieldSpec, recording_id: str) -> dict[str, Any]:
    shard_shape = _block_shape(spec, _MAX_SHARD_BYTES, _MAX_SHARD_ROWS)
    sharding = {"chunk_shape": _block_shape(spec, _MAX_CHUNK_BYTES, _MAX_CHUNK_ROWS), "codecs": _CODECS}
    return {
        "shape": [0, *spec.shape],
        "data_type": spec.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {"recording": recording_id},
    }


def _block_shape(spec: FieldSpec, max_bytes: int, max_rows: int) -> list[int]:
    """Returns the shape of a chunk or shard. Its row count is a power of two, so that chunks divide shards."""
    rows = max(max_bytes // max(spec.row_bytes, 1), 1)
    power_of_two = 1 << (rows.bit_length() - 1)
    return [min(power_of_two, max_rows), *(max(side, 1) for side in spec.shape)]


def _wait_for_all(futures: dict[str, Any]) -> dict[str, Any]:
    """Returns the results. It waits for all before it raises, so that no write is running when the next begins."""
    for future in futures.values():
        future.exception()
    return {name: future.result() for name, future in futures.items()}


@contextlib.contextmanager
def _report_damage(cause: str) -> Iterator[None]:
    """Turns TensorStore's errors about bad data into a `damage_error`, and lets its other errors pass."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(_DAMAGE_CODES):
            raise
        shard = re.search(r"/(c\.[\d.]+)\"", str(error))
        raise damage_error(f"{cause} ({shard[1]})" if shard else cause) from error


def shorten_error(error: Exception) -> str:
    """Returns the cause without the page of detail that ends TensorStore's messages."""
    for code in _SYSTEM_ERRORS:
        if os.strerror(code) in str(error):
            return os.strerror(code)
    text = getattr(error, "strerror", None) or re.split(r" \[(?:source locations|tensorstore_spec)", str(error))[0]
    return text[:300]
