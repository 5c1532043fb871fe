"""Writes a recording as one HDF5 file, in the layout that stable-worldmodel's `HDF5Dataset` reads.

Each column is a dataset at the root, with all episodes end to end. `ep_len` and `ep_offset` say where each one lies.
The reader slices every other member of the root by row, so there can be no groups, and metadata goes in attributes.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import atomic_replace, check_can_create
from jaxworld.storage.recordings.action_index import ACTION_INDEX
from jaxworld.storage.recordings.export_source import ExportSource, first_player, import_library, wrap_write_errors
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.versions import Format

FORMAT = Format("jaxworld-hdf5")

_HDF5_VERSION = ("v110", "v110")  # the oldest with SWMR, in which stable-worldmodel opens a file
_MAX_CHUNK_BYTES = 2**16
_MIN_BLOCK_BYTES = 2**24
_MAX_BLOCK_PARTS = 1024
_INDEX_COLUMNS = ("ep_len", "ep_offset")


def write_hdf5(
    recording: Recording, path: Path, names: list[str], overwrite: bool, report: Callable[[int, int], object]
) -> None:
    """Writes the file atomically. `names` are the fields that get a column besides the layout's own."""
    h5py = import_library("h5py", "HDF5")
    with atomic_replace(path, lambda: check_can_create(path, overwrite)) as new, wrap_write_errors(path):
        source = ExportSource(recording)
        # HDF5 crashes if the disk is full when it flushes a dataset's buffer. Chunks without a cache have none.
        with h5py.File(new, "w", libver=_HDF5_VERSION, rdcc_nbytes=0) as file:
            file.create_dataset("ep_len", data=recording.lengths.astype(np.int32), chunks=True)
            file.create_dataset("ep_offset", data=np.cumsum(recording.lengths) - recording.lengths, chunks=True)
            for key, value in _describe(source).items():
                file.attrs[key] = value if isinstance(value, str | int) else json.dumps(value)
            start = 0
            for columns in _column_blocks(source, names, report):
                stop = start + len(columns["step_idx"])
                for name, values in columns.items():
                    if start == 0:
                        _create_column(h5py, file, name, values, recording.rows)
                    file[name][start:stop] = values.astype(object) if values.dtype.kind == "U" else values
                start = stop


def _column_blocks(source: ExportSource, names: list[str], report: Callable[[int, int], object]) -> Iterator[Fields]:
    """Yields all rows in large blocks, since each write compresses a column's last chunk again."""
    episodes = len(source.recording)
    parts: list[Fields] = []
    size = 0
    for episode in range(episodes):
        for part in _episode_columns(source, episode, names):
            if size >= _MIN_BLOCK_BYTES or len(parts) == _MAX_BLOCK_PARTS:
                yield _concatenate(parts)
                parts = []
                size = 0
            parts.append(part)
            size += sum(values.nbytes for values in part.values())
        report(episode + 1, episodes)
    yield _concatenate(parts)


def _concatenate(parts: list[Fields]) -> Fields:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _describe(source: ExportSource) -> dict[str, Any]:
    attributes = source.describe(FORMAT) | {"action_columns": _action_columns(source)}
    return attributes if source.action_list is None else attributes | source.action_list.to_about()


def _episode_columns(source: ExportSource, episode: int, names: list[str]) -> Iterator[Fields]:
    """Yields an episode's columns, a part at a time."""
    per_player = source.per_player_fields()
    own_fields = [name for name in ("reward", "is_terminal", ACTION_INDEX) if name in per_player]
    own_fields += ["rgb"] if "rgb" in source.recording.fields else []
    other_fields = [name for name in names if name not in own_fields]
    action_columns = _action_columns(source)
    step = 0
    for part in source.parts(episode, own_fields + other_fields):
        rows = len(part["is_last"])
        columns = {"ep_idx": np.full(rows, episode, np.int64), "step_idx": np.arange(step, step + rows, dtype=np.int64)}
        if "is_terminal" in own_fields:
            columns["terminated"] = part["is_terminal"].astype(bool)
            columns["truncated"] = part["is_last"] & ~columns["terminated"]
        if "rgb" in own_fields:
            columns["pixels"] = part["rgb"]
        if "reward" in own_fields:
            columns["reward"] = first_player(part["reward"])
        if action_columns:
            columns["action"] = np.stack([_action_values(part, name) for name in action_columns], axis=1)
        if source.has_index:
            columns[ACTION_INDEX] = first_player(part[ACTION_INDEX])
        for name in other_fields:
            column = name.replace("/", ".")
            if column in columns or column in _INDEX_COLUMNS:
                raise JaxworldValueError(
                    f"{source.recording.name}: the field {name} would become the column {column}, which the layout "
                    "already has. Name the fields to export, without that one."
                )
            columns[column] = part[name]
        step += rows
        yield columns


def _action_columns(source: ExportSource) -> list[str]:
    """Names the numbers in a row of `action`: the fields that the buttons change, and a key for each bit of `keys`."""
    # An agent may do more than the buttons can, such as move the mouse.
    controls = {button: BUTTONS[button][0] for button in (*source.buttons, *source.pressed_buttons)}
    recorded = {button: field for button, field in controls.items() if f"action/{field}" in source.action_names}
    fields = [field for field in dict.fromkeys(recorded.values()) if field != "keys"]
    return fields + [f"keys/{button}" for button, field in recorded.items() if field == "keys"]


def _action_values(part: Fields, name: str) -> Float[np.ndarray, " rows"]:
    field, _, button = name.partition("/")
    values = first_player(part[f"action/{field}"])
    if button:
        values = (values.astype(np.int64) & int(BUTTONS[button][1])) != 0
    return values.astype(np.float32)


def _create_column(h5py: Any, file: Any, name: str, values: np.ndarray, rows: int) -> None:
    row_shape = values.shape[1:]
    dtype = h5py.string_dtype() if values.dtype.kind == "U" else values.dtype
    options = {}
    if values.size:  # HDF5 has no empty chunks
        chunk_rows = min(max(_MAX_CHUNK_BYTES // values[:1].nbytes, 1), rows)
        options = {"chunks": (chunk_rows, *row_shape), "compression": "gzip", "compression_opts": 1}
    file.create_dataset(name, (rows, *row_shape), dtype, **options)
