"""Makes a recording of videos that each come with a table of actions and state."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxworld.core.checks import as_resolution
from jaxworld.core.errors import JaxworldError, listing, warn
from jaxworld.storage.atomic import PathLike, as_path, os_errors
from jaxworld.storage.recordings.columns import episode_ends, is_known, table_fields
from jaxworld.storage.recordings.contents import read_contents
from jaxworld.storage.recordings.fields import TEXT_BYTES, Fields
from jaxworld.storage.recordings.gf_minecraft import (
    KEY_COLUMNS,
    Captions,
    captions_of,
    is_gf_minecraft,
    minecraft_fields,
    read_annotation,
)
from jaxworld.storage.recordings.recorder import Recorder
from jaxworld.storage.recordings.recording import Recording
from jaxworld.storage.recordings.store import Location, Store
from jaxworld.storage.recordings.tables import read_table
from jaxworld.storage.recordings.videos import VIDEO_SUFFIXES, read_video

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

_NAME, _DIGEST = "clip/name", "clip/digest"
_FPS_TOLERANCE = 0.05  # a screen recorder's mean rate differs a little from file to file


def import_videos(
    source: PathLike,
    out: Location,
    *,
    table: PathLike | None = None,
    resolution: tuple[int, int] | None = None,
    report: Callable[[int, int], object] = lambda done, total: None,
) -> Recording:
    """Adds a video, a folder of videos or a folder in GF-Minecraft's layout to the recording `out`.

    A video's table has its name and lies beside it, unless `table` names it. `resolution` is (height, width), by
    default the videos' own. What `out` already holds is passed over, so a second call finishes a killed one.
    `report` hears how many videos are done.
    """
    path, resolution = as_path(source), None if resolution is None else as_resolution(resolution)
    with os_errors(path, "read"):
        pairs = _pairs(path, None if table is None else as_path(table))
        annotation = _child(path, "annotation.csv")
    captions = None if annotation is None else read_annotation(annotation)
    held, usual_fps = _held(out)
    for done, (video, table_path) in enumerate(pairs):
        report(done, len(pairs))
        fields, ends = _table_of(video, table_path, captions)
        digest = _digest(video, fields, resolution)
        if held[digest] < len(ends):
            frames, fps = read_video(video, ends[-1], table_path, resolution)
            if not (fps and usual_fps and math.isclose(fps, usual_fps, rel_tol=_FPS_TOLERANCE)):
                usual_fps = fps
            marks = {_NAME: np.full(len(frames), video.name), _DIGEST: np.full(len(frames), digest, np.uint64)}
            fields |= marks | {"rgb": frames}
            try:
                recorder = Recorder(out, {"engine": "video", "fps": usual_fps, "repeat": 1})
                for start, end in list(itertools.pairwise([0, *ends]))[held[digest] :]:
                    recorder.add({name: array[start:end] for name, array in fields.items()})
            except JaxworldError as error:
                raise JaxworldError(f"{video} cannot be added to {error}") from error
            del frames
    report(len(pairs), len(pairs))
    return Recording(out)


def _pairs(source: Path, table: Path | None) -> list[tuple[Path, Path]]:
    if not source.exists():
        raise JaxworldError(f"{source}: no such file or folder")
    folder = (_child(source, "video") or source) if source.is_dir() else source.parent
    videos = _files(folder, VIDEO_SUFFIXES)
    if not source.is_dir():
        videos = [video for video in videos if video == source]
    if not videos:
        raise JaxworldError(f"{source}: expected a video ({listing(VIDEO_SUFFIXES)}) or a folder that holds some")
    if table is not None:
        if len(videos) > 1:
            raise JaxworldError(f"{source}: it holds {len(videos):,} videos, and one table can serve only one")
        return [(videos[0], table)]
    metadata = _child(folder.parent, "metadata") if folder.name.casefold() == "video" else None
    tables: dict[str, list[Path]] = {}
    for found in _files(metadata or folder, TABLE_SUFFIXES):
        tables.setdefault(found.stem.casefold(), []).append(found)
    for video in videos:
        if len(its := tables.get(video.stem.casefold(), [])) != 1:
            cause = f"several tables: {listing(one.name for one in its)}" if its else "no table"
            wanted = f"{(metadata or folder) / video.stem}.csv or .json"
            raise JaxworldError(f"{video}: it has {cause}. Expected one, {wanted}.")
    return [(video, tables[video.stem.casefold()][0]) for video in videos]


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Without hidden ones, such as the ._ twins that macOS adds to an archive."""
    found = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def _child(folder: Path, name: str) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.casefold() == name), None) if folder.is_dir() else None


def _table_of(video: Path, path: Path, captions: Captions | None) -> tuple[Fields, list[int]]:
    table = read_table(path, lambda name: is_known(name) or name in KEY_COLUMNS)
    fields = minecraft_fields(table) if is_gf_minecraft(table) else table_fields(table)
    ends = episode_ends(table, fields)
    if captions is not None:
        fields["caption"] = captions_of(video, ends[-1], captions)
    for name in [name for name, array in fields.items() if array.dtype == object]:
        codes = [text.encode(errors="replace") for text in fields[name]]
        if max(map(len, codes)) > TEXT_BYTES:
            warn(f"{video}: some texts of {name} are cut to the limit of {TEXT_BYTES:,} bytes")
        fields[name] = np.array([code[:TEXT_BYTES].decode(errors="ignore") for code in codes], object)
    return fields, ends


def _digest(video: Path, fields: Fields, resolution: tuple[int, int] | None) -> int:
    """Tells what was imported, wherever its files lie now and however its table is laid out."""
    with os_errors(video, "read"), video.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr((video.name, resolution)).encode())
    for name, array in sorted(fields.items()):
        digest.update(name.encode() + ("\0".join(array).encode() if array.dtype == object else array.tobytes()))
    return int.from_bytes(digest.digest()[:8])


def _held(out: Location) -> tuple[Counter[int], float | None]:
    """How many episodes each video has in the recording, if there is one, and its frame rate."""
    store = Store(out)
    with store.errors("written"):
        contents = read_contents(store)[0]
    if contents is None or _DIGEST not in contents.fields:
        return Counter(), None
    recording = Recording(out)
    digests = (int(recording.episode(index, [_DIGEST])[_DIGEST][0]) for index in range(len(recording)))
    return Counter(digests), recording.about.get("fps")
