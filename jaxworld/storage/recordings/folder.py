"""Reads a recording in a local folder with plain file calls.

TensorStore aborts in a forked process, and PyTorch's DataLoader forks its workers. This reader has no threads and keeps
no file open, so it works in any process or thread.
"""

import contextlib
import json
import multiprocessing
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import Blosc

from jaxworld.errors import JaxworldError, JaxworldOSError
from jaxworld.storage.recordings.fields import Fields, FieldSpec
from jaxworld.storage.recordings.store import ZARR_JSON, check_array, damage_error, rows_damage_cause

_CRC_BYTES = 4  # after each chunk, and after a shard's index
_INDEX_ENTRY = struct.Struct("<QQ")  # a chunk's offset and size
_MAX_CACHE_BYTES = 2**26


class _Layout(NamedTuple):
    """How one array is cut into shards, which are files, and those into chunks. Both hold whole rows."""

    spec: FieldSpec  # as stored
    shard_rows: int
    chunk_rows: int


class FolderReader:
    """The reading half of `Store`, for a local folder.

    Attributes:
        name: How messages name the recording.
    """

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._layouts: dict[str, _Layout] = {}
        self._cached_names: set[str] = set()
        self._chunks: dict[tuple[str, int], np.ndarray] = {}  # decompressed, by their array's name and their number

    @contextlib.contextmanager
    def wrap_errors(self, verb: str) -> Iterator[None]:
        """Puts the recording's name in front of errors."""
        try:
            yield
        except JaxworldError as error:
            raise error.with_prefix(self.name) from error
        except OSError as error:
            raise JaxworldOSError(f"{self.name}: cannot be {verb}: {error.strerror or error}") from error

    def get(self, key: str) -> tuple[bytes | None, bytes]:
        """Returns a file's content, or None if there is none, and an empty generation."""
        try:
            return Path(self.name, key).read_bytes(), b""
        except (FileNotFoundError, NotADirectoryError):
            return None, b""

    def open(self, specs: Mapping[str, FieldSpec], recording_id: str, rows: int) -> None:
        """Reads the arrays' layouts, and checks their specs."""
        for name, spec in specs.items():
            try:
                metadata = json.loads(self.get(f"{name}/{ZARR_JSON}")[0] or "")
                check_array(name, metadata, spec, recording_id, rows)
                self._layouts[name] = _parse_layout(metadata, spec.stored)
            except JaxworldError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise damage_error(f"{name}/{ZARR_JSON} is missing or garbled") from error
        # The cache is for the smallest arrays that fit it whole, so that it never has to drop a chunk.
        size = 0
        for name in sorted(specs, key=lambda name: specs[name].row_bytes):
            size += rows * specs[name].row_bytes
            if size <= _MAX_CACHE_BYTES:
                self._cached_names.add(name)

    def read_rows(self, names: list[str], rows: slice) -> Fields:
        """Returns the same rows of several arrays, as they are stored."""
        return {name: self._read_array(name, rows) for name in names}

    def _read_array(self, name: str, rows: slice) -> np.ndarray:
        layout = self._layouts[name]
        array = np.empty((rows.stop - rows.start, *layout.spec.shape), layout.spec.dtype)
        if not array.size:
            return array
        # Shuffled windows come back to a chunk again and again, each time for a few of its rows.
        is_cached = name in self._cached_names and len(array) < layout.chunk_rows
        for number in range(rows.start // layout.chunk_rows, (rows.stop - 1) // layout.chunk_rows + 1):
            chunk = self._chunks.get((name, number))
            if chunk is None:
                chunk = self._read_chunk(name, number, rows)
            if is_cached:
                self._chunks[name, number] = chunk
            first = number * layout.chunk_rows
            start = max(rows.start, first)
            stop = min(rows.stop, first + layout.chunk_rows)
            array[start - rows.start : stop - rows.start] = chunk[start - first : stop - first]
        return array

    def _read_chunk(self, name: str, number: int, rows: slice) -> np.ndarray:
        """`rows` are those that were asked for, which an error names."""
        spec, shard_rows, chunk_rows = self._layouts[name]
        shard, number_in_shard = divmod(number, shard_rows // chunk_rows)
        file_name = f"c.{shard}" + ".0" * len(spec.shape)
        try:
            data = _read_from_shard(f"{self.name}/{name}/{file_name}", number_in_shard, shard_rows // chunk_rows)
            values = np.frombuffer(_BLOSC.decode(data), np.dtype(spec.dtype).newbyteorder("<"))
            return values.reshape(chunk_rows, *spec.shape)
        except (FileNotFoundError, ValueError, RuntimeError) as error:
            raise damage_error(f"{rows_damage_cause(name, rows)} ({file_name})") from error


def _parse_layout(metadata: dict[str, Any], spec: FieldSpec) -> _Layout:
    shard_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    chunk_rows = metadata["codecs"][0]["configuration"]["chunk_shape"][0]
    is_whole = isinstance(shard_rows, int) and isinstance(chunk_rows, int)
    if not is_whole or not 0 < chunk_rows <= shard_rows or shard_rows % chunk_rows:
        raise ValueError("chunks must divide shards")
    return _Layout(spec, shard_rows, chunk_rows)


def _read_from_shard(path: str, number: int, chunks: int) -> bytes:
    """Returns one compressed chunk of a shard. The file holds its chunks, and then their index.

    The index is read each time, since a writer that appends replaces the last shard.
    """
    index_bytes = chunks * _INDEX_ENTRY.size + _CRC_BYTES
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123, since making a Path would take as long as reading
        index_offset = file.seek(0, os.SEEK_END) - index_bytes
        if index_offset < 0:
            raise ValueError("the index is cut off")
        file.seek(index_offset)
        offset, size = _INDEX_ENTRY.unpack_from(_strip_checksum(file.read(index_bytes)), number * _INDEX_ENTRY.size)
        if not _CRC_BYTES < size <= index_offset - offset:
            raise ValueError("the chunk is missing")
        file.seek(offset)
        return _strip_checksum(file.read(size))


def _strip_checksum(data: bytes) -> bytes:
    """Returns the bytes before a CRC-32C, after checking them against it."""
    content = data[:-_CRC_BYTES]
    if google_crc32c.value(content) != int.from_bytes(data[-_CRC_BYTES:], "little"):
        raise ValueError("the checksum does not match")
    return content


def _start_blosc() -> Blosc:
    """Blosc's first call makes a multiprocessing lock, after which a user's `set_start_method` would raise."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    codec = Blosc()
    codec.encode(b"first")
    multiprocessing.set_start_method(start_method, force=True)
    return codec


_BLOSC = _start_blosc()
