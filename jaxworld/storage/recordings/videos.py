"""Decodes a video, frame for frame."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from jaxworld.core.checks import MAX_SIDE
from jaxworld.core.errors import JaxworldError
from jaxworld.core.memory import require_memory
from jaxworld.storage.atomic import os_errors
from jaxworld.storage.media import Frames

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
        raise JaxworldError(f"{path}: cannot be read: ffmpeg was not found. Install it.") from error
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
        raise JaxworldError(f"{path}: this is not a video, or it is damaged: {cause:.200}")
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
        raise JaxworldError(f"{path}: frames of {shape[0]}x{shape[1]} exceed {MAX_SIDE} pixels a side. {remedy}")
    # Once as decoded, and at worst once more as compressed.
    require_memory(2 * rows * int(np.prod(shape)), f"{path}: its {rows:,} frames of {shape[0]}x{shape[1]}", remedy)
    return np.empty((rows, *shape), np.uint8)


def _unequal(video: Path, frames: str, table: Path, rows: int) -> JaxworldError:
    return JaxworldError(f"{video} has {frames} frames, and {table} has {rows:,} rows. Each frame needs one row.")
