"""Makes a recording of videos that each come with a table of actions and state.

MERGED: Decodes a video, frame for frame."""

import contextlib
import hashlib
import itertools
import math
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from jaxworld.backend.resources import require_memory
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.storage.atomic import PathLike, as_path, os_errors
from jaxworld.storage.media import Frames
from jaxworld.storage.recordings.columns import episode_ends, is_known, is_number, table_fields
from jaxworld.storage.recordings.fields import TEXT_BYTES, Fields
from jaxworld.storage.recordings.gf_minecraft import (
    KEY_COLUMNS,
    Captions,
    captions_of,
    is_gf_minecraft,
    minecraft_fields,
    read_annotation,
)
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import ANOTHER_WRITER, Location
from jaxworld.storage.recordings.tables import read_table
from jaxworld.storage.recordings.writer import Recorder, stored_about
from jaxworld.validation import MAX_SIDE, as_resolution

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

_NAME, _DIGEST = "clip/name", "clip/digest"
_FPS_TOLERANCE = 0.05  # a screen recorder's mean rate differs a little from file to file


class _Clip(NamedTuple):
    """What an episode was imported from."""

    name: str
    digest: int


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
    usual_fps = (stored_about(out) or {}).get("fps")
    with contextlib.ExitStack() as writing:
        recorder, clips = None, _clips_in(out)
        for done, (video, table_path) in enumerate(pairs):
            report(done, len(pairs))
            fields, ends = _table_of(video, table_path, captions)
            digest = _digest(video, fields, resolution)
            if (held := sum(clip.digest == digest for clip in clips)) >= len(ends):
                continue
            frames, fps = read_video(video, ends[-1], table_path, resolution)
            if not held:
                _refuse_second_table(out, clips, video, frames)
            if not (fps and usual_fps and math.isclose(fps, usual_fps, rel_tol=_FPS_TOLERANCE)):
                usual_fps = fps
            marks = {_NAME: np.full(len(frames), video.name), _DIGEST: np.full(len(frames), digest, np.uint64)}
            fields |= marks | {"rgb": frames}
            try:
                opened = Recorder(out, {"engine": "video", "fps": usual_fps, "repeat": 1})  # it checks the frame rate
                if recorder is None:
                    writing.enter_context((recorder := opened).alone())
                    if len(recorder) != len(clips):
                        raise JaxworldValueError(f"{out}: {ANOTHER_WRITER}")
                for start, end in list(itertools.pairwise([0, *ends]))[held:]:
                    recorder.add({name: array[start:end] for name, array in fields.items()})
            except JaxworldError as error:
                raise JaxworldValueError(f"{video} cannot be added to {error}") from error
            del frames
    report(len(pairs), len(pairs))
    return Recording(out)


def _pairs(source: Path, table: Path | None) -> list[tuple[Path, Path]]:
    if not source.exists():
        raise JaxworldValueError(f"{source}: no such file or folder")
    folder = (_child(source, "video") or source) if source.is_dir() else source.parent
    videos = _files(folder, VIDEO_SUFFIXES)
    if not source.is_dir():
        videos = [video for video in videos if video == source]
    if not videos:
        raise JaxworldValueError(f"{source}: expected a video ({listing(VIDEO_SUFFIXES)}) or a folder that holds some")
    if table is not None:
        if len(videos) > 1:
            raise JaxworldValueError(f"{source}: it holds {len(videos):,} videos, and one table can serve only one")
        return [(videos[0], table)]
    metadata = _child(folder.parent, "metadata") if folder.name.casefold() == "video" else None
    tables: dict[str, list[Path]] = {}
    for found in _files(metadata or folder, TABLE_SUFFIXES):
        tables.setdefault(found.stem.casefold(), []).append(found)
    for video in videos:
        if len(its := tables.get(video.stem.casefold(), [])) != 1:
            cause = f"several tables: {listing(one.name for one in its)}" if its else "no table"
            wanted = f"{(metadata or folder) / video.stem}.csv or .json"
            raise JaxworldValueError(f"{video}: it has {cause}. Expected one, {wanted}.")
    return [(video, tables[video.stem.casefold()][0]) for video in videos]


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Without hidden ones, such as the ._ twins that macOS adds to an archive."""
    found = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def _child(folder: Path, name: str) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.casefold() == name), None) if folder.is_dir() else None


def _table_of(video: Path, path: Path, captions: Captions | None) -> tuple[Fields, list[int]]:
    table = read_table(path, lambda name: is_known(name) or name in KEY_COLUMNS, is_number)
    fields = minecraft_fields(table) if is_gf_minecraft(table) else table_fields(table)
    ends = episode_ends(table, fields)
    if captions is not None:
        fields["caption"] = captions_of(video, ends[-1], captions)
    for name in [name for name, array in fields.items() if array.dtype == object]:
        for row, text in enumerate(fields[name]):
            if (size := len(text.encode(errors="replace"))) > TEXT_BYTES:
                raise JaxworldValueError(
                    f"{path}, {table.places[row]}: {name} takes {size:,} bytes, and the limit is {TEXT_BYTES:,}"
                )
    return fields, ends


def _digest(video: Path, fields: Fields, resolution: tuple[int, int] | None) -> int:
    """Tells what was imported, wherever its files lie now and however its table is laid out."""
    with os_errors(video, "read"), video.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr((video.name, resolution)).encode())
    for name, array in sorted(fields.items()):
        digest.update(
            name.encode() + ("\0".join(array).encode(errors="replace") if array.dtype == object else array.tobytes())
        )
    return int.from_bytes(digest.digest()[:8])


def _clips_in(out: Location) -> list[_Clip]:
    """One for each episode of the recording, if there is one."""
    if stored_about(out) is None:
        return []
    recording = Recording(out)
    if _DIGEST not in recording.fields:
        return [_Clip("", -1)] * len(recording)
    marks = (recording.episode(index, [_NAME, _DIGEST]) for index in range(len(recording)))
    return [_Clip(str(mark[_NAME][0]), int(mark[_DIGEST][0])) for mark in marks]


def _refuse_second_table(out: Location, clips: list[_Clip], video: Path, frames: np.ndarray) -> None:
    """Videos from two folders may share a name, so the frames decide whether it is the same one."""
    firsts = {clip.digest: index for index, clip in reversed(list(enumerate(clips))) if clip.name == video.name}
    for index in firsts.values():
        stored = Recording(out).episode(index, ["rgb"])["rgb"]
        if np.array_equal(stored, frames[: len(stored)]):
            raise JaxworldValueError(
                f"{video}: {out} already holds this video, from episode {index} on, with another table. "
                "To use the new table, import into a new folder."
            )


VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif")

# Left to itself, ffmpeg follows a playlist with a video's name to other files and addresses.
_PLAIN_FILES = ("-protocol_whitelist", "file", "-format_whitelist", "mov,matroska,avi,gif")
# Without passthrough it drops and repeats frames to even out the rate, and they no longer match the table's rows.
_EVERY_FRAME = ("-map", "0:v:0", "-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe")
_MOST_SURPLUS = 10_000  # frames counted past the table's end


def read_video(path: Path, rows: int, table: Path, resolution: tuple[int, int] | None) -> tuple[Frames, float | None]:
    """The frames, which must be as many as the table has rows, and their rate if the file states one."""
    import imageio_ffmpeg

    try:
        program = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise JaxworldValueError(f"{path}: cannot be read: ffmpeg was not found. Install it.") from error
    scaling = ("-vf", f"scale={resolution[1]}:{resolution[0]}:flags=area") if resolution else ()
    quiet = ("-nostdin", "-nostats", "-hide_banner", "-xerror", "-v", "level+info")
    command = (program, *quiet, *_PLAIN_FILES, "-i", f"file:{path}", *scaling, *_EVERY_FRAME, "-")
    frames, count = np.empty(0, np.uint8), 0
    with os_errors(path, "read"), tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout is not None
            for count, frame in enumerate(_pictures(process.stdout), 1):
                if count == 1:
                    frames = _room_for(path, rows, frame.shape)
                if count <= rows:
                    frames[count - 1] = frame
                elif count > rows + _MOST_SURPLUS:
                    raise _unequal(path, f"over {count - 1:,}", table, rows)
        log.seek(0)
        said = log.read(2**20).decode(errors="replace")
    if process.returncode:
        complaint = re.search(r"\[(?:error|fatal)\] (.*)", said)
        cause = complaint[1].strip() if complaint else f"ffmpeg ended with status {process.returncode}"
        raise JaxworldValueError(f"{path}: this is not a video, or it is damaged: {cause:.200}")
    if count != rows:
        raise _unequal(path, f"{count:,}", table, rows)
    rate = re.search(r"Video: .* ([\d.]+) fps", said)
    return frames, float(rate[1]) if rate else None


def _pictures(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Each has three lines before its pixels, of which the second gives its size."""
    while len(size := [stream.readline() for _ in range(3)][1].split()) == 2:
        width, height = map(int, size)
        if len(pixels := stream.read(height * width * 3)) == height * width * 3:
            yield np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def _room_for(path: Path, rows: int, shape: tuple[int, ...]) -> Frames:
    remedy = "Import it at a lower resolution."
    if max(shape) > MAX_SIDE:
        raise JaxworldValueError(f"{path}: frames of {shape[0]}x{shape[1]} exceed {MAX_SIDE} pixels a side. {remedy}")
    # Once as decoded, and at worst once more as compressed.
    require_memory(2 * rows * int(np.prod(shape)), f"{path}: its {rows:,} frames of {shape[0]}x{shape[1]}", remedy)
    return np.empty((rows, *shape), np.uint8)


def _unequal(video: Path, frames: str, table: Path, rows: int) -> JaxworldError:
    return JaxworldValueError(f"{video} has {frames} frames, and {table} has {rows:,} rows. Each frame needs one row.")
