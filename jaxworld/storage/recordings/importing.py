"""Imports videos as a recording. Each video comes with a table of actions and states, with one row for each frame."""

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
from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldValueError, join_names
from jaxworld.storage.atomic import PathLike, as_path, wrap_os_errors
from jaxworld.storage.media import Frames, find_ffmpeg
from jaxworld.storage.recordings.columns import find_episode_ends, is_known_column, is_numeric_column, table_to_fields
from jaxworld.storage.recordings.fields import MAX_TEXT_BYTES, Fields
from jaxworld.storage.recordings.gf_minecraft import (
    KEY_COLUMNS,
    Captions,
    frame_captions,
    is_gf_minecraft,
    minecraft_table_to_fields,
    read_annotation,
)
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import ANOTHER_WRITER, Location
from jaxworld.storage.recordings.tables import read_table
from jaxworld.storage.recordings.writer import Recorder, read_about
from jaxworld.validation import MAX_SIDE, as_resolution

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

_NAME_FIELD = "clip/name"
_DIGEST_FIELD = "clip/digest"
_FPS_TOLERANCE = 0.05  # a screen recorder's mean frame rate differs a little from file to file
_MAX_SURPLUS_FRAMES = 10_000  # that are counted past the end of the table, for the error message

_LOG_OPTIONS = ("-nostdin", "-nostats", "-hide_banner", "-xerror", "-v", "level+info")
# Without whitelists, ffmpeg follows a playlist that is named like a video to other files and addresses.
_INPUT_OPTIONS = ("-protocol_whitelist", "file", "-format_whitelist", "mov,matroska,avi,gif")
# Without passthrough, it drops and repeats frames to even out the rate, and they no longer match the table's rows.
_OUTPUT_OPTIONS = ("-map", "0:v:0", "-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe")


class _Clip(NamedTuple):
    """The video that an episode was imported from."""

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
    """Adds videos and their tables of actions to a recording.

    Episodes that the recording already holds are skipped, so a second call finishes an interrupted one.

    Args:
        source: A video, a folder of videos, or a folder in the layout of the GF-Minecraft dataset.
        out: The recording to create or extend: a folder, or any other location that `jw.Recorder` takes.
        table: The CSV or JSON table of a single video. By default, each video's table lies beside it and has its name.
        resolution: The `(height, width)` of the stored frames. By default the videos keep their own.
        report: A progress callback, called with the number of videos that are done and their total.

    Returns:
        The recording, opened for reading.

    Raises:
        FileNotFoundError: `source` or a video's table does not exist.
        ValueError: A video or a table is malformed, their lengths differ, or they do not fit the recording.
        OSError: A file cannot be read, or the recording cannot be written.
        JaxworldError: ffmpeg is missing, a video does not fit in memory, or another process is recording to `out`.
    """
    path = as_path(source)
    if resolution is not None:
        resolution = as_resolution(resolution)
    with wrap_os_errors(path, "read"):
        pairs = _pair_videos_with_tables(path, None if table is None else as_path(table))
        annotation = _find_child(path, "annotation.csv")
    captions = None if annotation is None else read_annotation(annotation)
    recording_fps = (read_about(out) or {}).get("fps")
    clips = _read_imported_clips(out)
    recorder = None  # opened only once a video has passed its checks, so that a mistake creates nothing
    with contextlib.ExitStack() as stack:
        for done, (video, table_path) in enumerate(pairs):
            report(done, len(pairs))
            fields, episode_ends = _read_fields(video, table_path, captions)
            digest = _compute_digest(video, fields, resolution)
            imported_episodes = sum(clip.digest == digest for clip in clips)
            if imported_episodes >= len(episode_ends):
                continue

            frames, fps = _read_video(video, episode_ends[-1], table_path, resolution)
            if not imported_episodes:
                _check_not_imported_with_other_table(out, clips, video, frames)
            if not (fps and recording_fps and math.isclose(fps, recording_fps, rel_tol=_FPS_TOLERANCE)):
                recording_fps = fps
            fields[_NAME_FIELD] = np.full(len(frames), video.name)
            fields[_DIGEST_FIELD] = np.full(len(frames), digest, np.uint64)
            fields["rgb"] = frames

            try:
                # Opening a recorder for each video checks the frame rate against the recording's.
                opened = Recorder(out, {"engine": "video", "fps": recording_fps, "repeat": 1})
                if recorder is None:
                    recorder = opened
                    stack.enter_context(recorder.alone())
                    if len(recorder) != len(clips):
                        raise JaxworldError(f"{out}: {ANOTHER_WRITER}")
                for start, end in list(itertools.pairwise([0, *episode_ends]))[imported_episodes:]:
                    recorder.add({name: array[start:end] for name, array in fields.items()})
            except JaxworldError as error:
                raise type(error)(f"{video} cannot be added to {error}") from error
            del frames  # or two videos would be in memory at once
    report(len(pairs), len(pairs))
    return Recording(out)


# Finding the files


def _pair_videos_with_tables(source: Path, table: Path | None) -> list[tuple[Path, Path]]:
    """GF-Minecraft keeps videos in video/ and tables in metadata/. Otherwise they are in one folder."""
    if not source.exists():
        raise JaxworldFileNotFoundError(f"{source}: no such file or folder")
    if source.is_dir():
        video_folder = _find_child(source, "video") or source
        videos = _list_files(video_folder, VIDEO_SUFFIXES)
    else:
        video_folder = source.parent
        videos = [video for video in _list_files(video_folder, VIDEO_SUFFIXES) if video == source]
    if not videos:
        raise JaxworldValueError(
            f"{source}: expected a video ({join_names(VIDEO_SUFFIXES)}) or a folder that holds some"
        )
    if table is not None:
        if len(videos) > 1:
            raise JaxworldValueError(f"{source}: it holds {len(videos):,} videos, and one table can serve only one")
        return [(videos[0], table)]

    table_folder = video_folder
    if video_folder.name.casefold() == "video":
        table_folder = _find_child(video_folder.parent, "metadata") or video_folder
    tables_by_stem: dict[str, list[Path]] = {}
    for file in _list_files(table_folder, TABLE_SUFFIXES):
        tables_by_stem.setdefault(file.stem.casefold(), []).append(file)
    pairs = []
    for video in videos:
        tables = tables_by_stem.get(video.stem.casefold(), [])
        advice = f"Expected one, {table_folder / video.stem}.csv or .json."
        if not tables:
            raise JaxworldFileNotFoundError(f"{video}: it has no table. {advice}")
        if len(tables) > 1:
            raise JaxworldValueError(f"{video}: it has several tables: {join_names(t.name for t in tables)}. {advice}")
        pairs.append((video, tables[0]))
    return pairs


def _list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Skips hidden files, such as the ._ files that macOS adds to an archive."""
    paths = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    return sorted(path for path in paths if path.is_file())


def _find_child(folder: Path, name: str) -> Path | None:
    """Finds an entry of a folder by its lower-case name."""
    if not folder.is_dir():
        return None
    return next((path for path in folder.iterdir() if path.name.casefold() == name), None)


def _read_fields(video: Path, table_path: Path, captions: Captions | None) -> tuple[Fields, list[int]]:
    """Returns the fields that a video's table gives, and the row after each episode's last."""
    table = read_table(table_path, lambda name: is_known_column(name) or name in KEY_COLUMNS, is_numeric_column)
    fields = minecraft_table_to_fields(table) if is_gf_minecraft(table) else table_to_fields(table)
    episode_ends = find_episode_ends(table, fields)
    if captions is not None:
        fields["caption"] = frame_captions(video, episode_ends[-1], captions)
    text_fields = {name: array for name, array in fields.items() if array.dtype == object}
    for name, texts in text_fields.items():
        for location, text in zip(table.locations, texts, strict=True):
            size = len(text.encode(errors="replace"))
            if size > MAX_TEXT_BYTES:
                raise JaxworldValueError(
                    f"{table_path}, {location}: {name} takes {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}"
                )
    return fields, episode_ends


# Recognising what was imported before


def _compute_digest(video: Path, fields: Fields, resolution: tuple[int, int] | None) -> int:
    """Returns a 64-bit hash of an import. It depends neither on the files' folder nor on the table's layout."""
    with wrap_os_errors(video, "read"), video.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr((video.name, resolution)).encode())
    for name, array in sorted(fields.items()):
        content = "\0".join(array).encode(errors="replace") if array.dtype == object else array.tobytes()
        digest.update(name.encode() + content)
    return int.from_bytes(digest.digest()[:8])


def _read_imported_clips(out: Location) -> list[_Clip]:
    """Returns the clip of each episode that the recording already holds."""
    if read_about(out) is None:
        return []
    recording = Recording(out)
    if _DIGEST_FIELD not in recording.fields:
        return [_Clip("", -1)] * len(recording)
    episodes = (recording.episode(index, [_NAME_FIELD, _DIGEST_FIELD]) for index in range(len(recording)))
    return [_Clip(str(episode[_NAME_FIELD][0]), int(episode[_DIGEST_FIELD][0])) for episode in episodes]


def _check_not_imported_with_other_table(out: Location, clips: list[_Clip], video: Path, frames: Frames) -> None:
    """Videos from two folders may share a name, so the frames decide whether it is the same video."""
    first_episodes: dict[int, int] = {}  # by digest
    for index, clip in enumerate(clips):
        if clip.name == video.name:
            first_episodes.setdefault(clip.digest, index)
    for index in first_episodes.values():
        stored = Recording(out).episode(index, ["rgb"])["rgb"]
        if np.array_equal(stored, frames[: len(stored)]):
            raise JaxworldValueError(
                f"{video}: {out} already holds this video, from episode {index} on, with another table. "
                "To use the new table, import into a new folder."
            )


# Decoding


def _read_video(path: Path, rows: int, table: Path, resolution: tuple[int, int] | None) -> tuple[Frames, float | None]:
    """Decodes a video that must have exactly `rows` frames. Also returns its frame rate, if the file states one."""
    ffmpeg = find_ffmpeg(f"{path}: cannot be read: ffmpeg was not found. Install it.")
    scaling = ("-vf", f"scale={resolution[1]}:{resolution[0]}:flags=area") if resolution else ()
    command = (ffmpeg, *_LOG_OPTIONS, *_INPUT_OPTIONS, "-i", f"file:{path}", *scaling, *_OUTPUT_OPTIONS, "-")
    frames = np.empty(0, np.uint8)
    count = 0
    with wrap_os_errors(path, "read"), tempfile.TemporaryFile() as log_file:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file) as process:
            assert process.stdout is not None
            for count, frame in enumerate(_read_ppm_stream(process.stdout), 1):
                if count == 1:
                    frames = _allocate_frames(path, rows, frame.shape)
                if count <= rows:
                    frames[count - 1] = frame
                elif count > rows + _MAX_SURPLUS_FRAMES:
                    raise _length_error(path, f"over {count - 1:,}", table, rows)
        log_file.seek(0)
        log = log_file.read(2**20).decode(errors="replace")
    if process.returncode:
        error_line = re.search(r"\[(?:error|fatal)\] (.*)", log)
        cause = error_line[1].strip() if error_line else f"ffmpeg ended with status {process.returncode}"
        raise JaxworldValueError(f"{path}: this is not a video, or it is damaged: {cause:.200}")
    if count != rows:
        raise _length_error(path, f"{count:,}", table, rows)
    fps = re.search(r"Video: .* ([\d.]+) fps", log)
    return frames, float(fps[1]) if fps else None


def _read_ppm_stream(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Yields the images of a PPM stream. Each has a header of three lines, of which the second gives its size."""
    while True:
        header = [stream.readline() for _ in range(3)]
        size = header[1].split()
        if len(size) != 2:
            return
        width, height = map(int, size)
        pixels = stream.read(height * width * 3)
        if len(pixels) == height * width * 3:
            yield np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def _allocate_frames(path: Path, rows: int, shape: tuple[int, ...]) -> Frames:
    advice = "Import it at a lower resolution."
    size = f"{shape[0]}x{shape[1]}"
    if max(shape) > MAX_SIDE:
        raise JaxworldValueError(f"{path}: frames of {size} exceed {MAX_SIDE} pixels a side. {advice}")
    # They are in memory once as decoded, and at worst once more as compressed.
    require_memory(2 * rows * math.prod(shape), f"{path}: its {rows:,} frames of {size}", advice)
    return np.empty((rows, *shape), np.uint8)


def _length_error(video: Path, frames: str, table: Path, rows: int) -> JaxworldValueError:
    return JaxworldValueError(f"{video} has {frames} frames, and {table} has {rows:,} rows. Each frame needs one row.")
