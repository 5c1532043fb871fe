"""Writes a recording as a folder of ArrayRecord files, in the layout that Jasmine's data loader reads.

A record is a pickled dict that holds consecutive frames of one episode. jaxworld writes these, but never reads one.
"""

import contextlib
import itertools
import json
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldOSError, JaxworldValueError, join_names, warn
from jaxworld.storage.atomic import atomic_replace
from jaxworld.storage.recordings.action_index import ACTION_INDEX, MAX_COMBINATIONS, NO_ACTION
from jaxworld.storage.recordings.export_source import ExportSource, first_player, import_library, wrap_write_errors
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.versions import Format

FORMAT = Format("jaxworld-arrayrecord")

_METADATA_FILE = "metadata.json"
_DATA_FILE = re.compile(r"data_\d+\.array_record")
_RECORDS_PER_FILE = 100
_MAX_RECORD_BYTES = 2**30  # a record is in memory several times over as it is written, and as it is read
_WRITER_OPTIONS = "group_size:1,zstd:2"  # Grain reads at random only from groups of one record
_PICKLE_PROTOCOL = 4
_LAYOUT_KEYS = ("raw_video", "sequence_length", "actions", "rewards")


def write_array_record(
    recording: Recording,
    path: Path,
    names: list[str],
    record_rows: int,
    overwrite: bool,
    report: Callable[[int, int], object],
) -> None:
    """Writes the folder atomically. `names` are the fields that a record holds besides the layout's own."""
    library = import_library("array_record.python.array_record_module", "ArrayRecord")
    names = [name for name in names if name != "rgb"]
    _check_fits_layout(recording, names, record_rows)
    with atomic_replace(path, lambda: _check_can_replace(path, overwrite)) as new, wrap_write_errors(path):
        source = ExportSource(recording)
        has_actions = _has_usable_actions(source)
        records = _make_records(source, names, record_rows, has_actions, report)
        new.mkdir()
        for number, first in enumerate(records):  # each turn takes a file's records from the iterator
            file = new / f"data_{number:04d}.array_record"
            with contextlib.closing(library.ArrayRecordWriter(str(file), _WRITER_OPTIONS)) as writer:
                for record in itertools.chain([first], itertools.islice(records, _RECORDS_PER_FILE - 1)):
                    writer.write(pickle.dumps(record, _PICKLE_PROTOCOL))
        (new / _METADATA_FILE).write_text(json.dumps(_describe(source, has_actions), indent=2), encoding="utf-8")


def _check_fits_layout(recording: Recording, names: list[str], record_rows: int) -> None:
    frames = recording.fields.get("rgb")
    if frames is None or len(frames.shape) != 3 or frames.dtype != "uint8":
        raise JaxworldValueError(
            f"{recording.name}: Jasmine's layout needs the field rgb as uint8[T, height, width, channels], and it is "
            f"{frames or 'missing'}. Record the channel rgb, or export to HDF5."
        )
    if taken := [name for name in names if name in _LAYOUT_KEYS]:
        raise JaxworldValueError(f"{recording.name}: the layout has its own {join_names(taken)}, so leave that out.")
    rows = min(record_rows, int(recording.lengths.max()))
    size = rows * sum(recording.fields[name].row_bytes for name in ("rgb", *names))
    if size > _MAX_RECORD_BYTES:
        raise JaxworldValueError(
            f"{recording.name}: a record of {rows:,} rows would take {size:,} bytes, and the limit is "
            f"{_MAX_RECORD_BYTES:,}. Put fewer rows in a record."
        )


def _check_can_replace(path: Path, overwrite: bool) -> None:
    """Raises unless `path` is missing or an empty folder, or holds just an earlier export that may be overwritten."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not _is_export(path):
        raise JaxworldOSError(f"{path} already exists, and holds something other than an export. Choose another name.")
    if not overwrite:
        raise JaxworldOSError(f"{path} already exists. Choose another name, or ask to overwrite it.")


def _is_export(path: Path) -> bool:
    try:
        is_ours = json.loads((path / _METADATA_FILE).read_bytes())["format"] == FORMAT.name
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return is_ours and all(file.name == _METADATA_FILE or _DATA_FILE.fullmatch(file.name) for file in path.iterdir())


def _has_usable_actions(source: ExportSource) -> bool:
    """Returns whether each step has an index, which is all that Jasmine takes. It warns of whatever is lost."""
    name = source.recording.name
    if not source.has_index:
        if source.action_names:
            cause = f"it has no keys, or they have more than {MAX_COMBINATIONS:,} combinations"
            warn(f"{name}: the export has no actions, since Jasmine takes an index and {cause}.")
        return False
    unindexed = () if source.action_list is None else source.action_list.unindexed
    lost: set[str] = set()
    for part in source.action_parts():
        if ((first_player(part[ACTION_INDEX]) == NO_ACTION) & ~part["is_last"]).any():
            warn(f"{name}: the export has no actions, since Jasmine takes an index and some are not in the list.")
            return False
        recorded = {field: part[f"action/{field}"] for field in unindexed if f"action/{field}" in part}
        lost.update(field for field, values in recorded.items() if first_player(values).any())
    if lost:
        warn(
            f"{name}: Jasmine takes only an action's index, which leaves out {join_names(sorted(lost))}. For actions "
            "that explain every frame, record with buttons that include no mouse and no delta."
        )
    return True


def _make_records(
    source: ExportSource, names: list[str], record_rows: int, has_actions: bool, report: Callable[[int, int], object]
) -> Iterator[dict[str, Any]]:
    episodes = len(source.recording)
    own_fields = ["rgb", "reward"] if "reward" in source.per_player_fields() else ["rgb"]
    for episode in range(episodes):
        for part in source.parts(episode, own_fields + names, record_rows):
            record: dict[str, Any] = {"raw_video": part["rgb"].tobytes(), "sequence_length": len(part["rgb"])}
            if has_actions:
                # An episode's last frame has no action. Jasmine embeds that entry before it drops it, so it is 0.
                record["actions"] = np.maximum(first_player(part[ACTION_INDEX]), 0).astype(np.int32)
            if "reward" in own_fields:
                record["rewards"] = first_player(part["reward"])
            yield record | {name: part[name] for name in names}
        report(episode + 1, episodes)


def _describe(source: ExportSource, has_actions: bool) -> dict[str, Any]:
    """The first keys are named for the flags of Jasmine's training scripts."""
    recording = source.recording
    height, width, channels = recording.fields["rgb"].shape
    metadata: dict[str, Any] = {"image_height": height, "image_width": width, "image_channels": channels}
    if has_actions and source.action_list is not None:
        metadata |= {"num_actions": len(source.action_list.actions), **source.action_list.to_about()}
    return metadata | {"episodes": len(recording), "frames": recording.rows} | source.describe(FORMAT)
