"""`export_recording`: writes a recording in the layout of another library."""

from collections.abc import Callable, Iterable
from pathlib import Path

from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.storage.recordings.array_record_export import write_array_record
from jaxworld.storage.recordings.hdf5_export import write_hdf5
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import Location
from jaxworld.validation import as_count

FORMATS = ("hdf5", "arrayrecord")
DEFAULT_RECORD_ROWS = 160  # as in Jasmine's own datasets

_FORMAT_BY_SUFFIX = {".h5": "hdf5", ".hdf5": "hdf5", "": "arrayrecord"}


def export_recording(
    recording: Recording | Location,
    out: PathLike,
    *,
    format: str | None = None,
    fields: Iterable[str] | None = None,
    record_rows: int | None = None,
    overwrite: bool = False,
    report: Callable[[int, int], object] = lambda done, total: None,
) -> Path:
    """Exports a recording as HDF5 for stable-worldmodel, or as ArrayRecord for Jasmine. It needs the `data` extra.

    Both hold the first player's frames, actions and rewards, and action `t` is the one taken after frame `t`. Episodes
    are read in parts and checked against their checksums. `out` appears only once it is complete.

    Args:
        recording: A recording, or its location.
        out: The HDF5 file, or the folder for the ArrayRecord files.
        format: "hdf5" or "arrayrecord". The default is HDF5 if `out` ends in .h5 or .hdf5, and ArrayRecord if it has no
            suffix.
        fields: The fields or groups of fields to export besides frames, actions, rewards and episode ends. The default
            is all for HDF5, and none for ArrayRecord, whose records are always read whole.
        record_rows: The most frames in a record of ArrayRecord, by default 160. A longer episode is split evenly.
        overwrite: Whether to replace an earlier export at `out`.
        report: A progress callback, given the number of episodes that are written and the number in all.

    Returns:
        The absolute path of the export.

    Raises:
        ValueError: An argument is wrong, the recording is empty or damaged, or ArrayRecord finds no frames in it.
        OSError: `out` exists or cannot be written.
        JaxworldError: The `data` extra is not installed.
    """
    path = as_path(out)
    format = choose_format(path, format)
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    if not len(recording):
        raise JaxworldValueError(f"{recording.name}: it has no episodes to export")
    if path.is_relative_to(recording.name):
        raise JaxworldValueError(f"{path} is inside the recording. Export it to another place.")
    if fields is None and format == "arrayrecord":
        fields = []
    names = list(recording.select(fields).fields if fields is not None else recording.fields)

    if format == "arrayrecord":
        record_rows = as_count(DEFAULT_RECORD_ROWS if record_rows is None else record_rows, "record_rows")
        write_array_record(recording, path, names, record_rows, overwrite, report)
    elif record_rows is None:
        write_hdf5(recording, path, names, overwrite, report)
    else:
        raise JaxworldValueError("record_rows belongs to ArrayRecord. An HDF5 file keeps its episodes whole.")
    return path


def choose_format(out: Path, format: str | None) -> str:
    """Returns the format that a user named, or else the one that the name of `out` implies."""
    if format is not None:
        return match_name(str(format).replace("_", "").replace("-", ""), FORMATS, "format")
    if out.suffix.casefold() not in _FORMAT_BY_SUFFIX:
        raise JaxworldValueError(
            f"{out}: the name does not tell the format. End it in .h5 for HDF5, give it no suffix for a folder of "
            f"ArrayRecord files, or name the format: {' or '.join(FORMATS)}."
        )
    return _FORMAT_BY_SUFFIX[out.suffix.casefold()]
