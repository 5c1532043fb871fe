"""Writes frames as videos and pictures, and tiles and resizes them."""

import contextlib
import math
import numbers
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import GifImagePlugin, Image

from jaxworld.core.frame import resample_indices
from jaxworld.errors import JaxworldError, JaxworldOSError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, atomic_replace, check_can_create, wrap_os_errors
from jaxworld.validation import as_count

Frames = UInt8[np.ndarray, "time height width 3"]

TILE_GAP = 2  # black pixels between tiles
MIN_WIDTH = 512  # narrower frames are enlarged, since viewers blur what they must enlarge themselves
MAX_ENLARGED_HEIGHT = 4096
MAX_VIDEO_SIDE = 16384  # H.264's limit
MIN_FPS = 0.01
MAX_FPS = 1000.0

_SUFFIXES = (".mp4", ".gif", ".png")
_MIN_GIF_DELAY = 2  # hundredths of a second; browsers slow down anything shorter
_H264_OPTIONS = (
    *("-c:v", "libx264", "-preset", "veryfast", "-crf", "18", "-pix_fmt", "yuv420p", "-movflags", "+faststart"),
    # Without a stated colour space, each player guesses one from the size.
    *("-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709", "-color_primaries", "bt709"),
    *("-color_trc", "iec61966-2-1", "-f", "mp4"),
)


def write_media(
    path: PathLike, frames: UInt8[Any, "time height width 3"], fps: float, *, overwrite: bool = False
) -> None:
    """Writes frames as a video, or the last frame as a picture. The write is atomic.

    Small frames are enlarged by a whole factor, without blur, to a width of at least 512 pixels.

    Args:
        path: The file to write. Its suffix picks the format: .mp4 (H.264), .gif or .png.
        frames: uint8 RGB frames of shape `[time, height, width, 3]`.
        fps: Frames per second, from 0.01 to 1,000. Above 50, a .gif drops frames to keep the speed.
        overwrite: Whether to replace a file that is already there.

    Raises:
        ValueError: The suffix is unknown, or `frames` or `fps` is wrong.
        OSError: The file exists or cannot be written.
        JaxworldError: An .mp4 needs ffmpeg, and it is missing.
    """
    frames = _as_frames(frames, "[time, height, width, 3]")
    if not isinstance(fps, numbers.Real) or not MIN_FPS <= float(fps) <= MAX_FPS:
        raise JaxworldValueError(f"fps must be a number from {MIN_FPS} to {MAX_FPS:g}, not {fps!r}")
    target = as_path(path)
    suffix = Path(path).suffix.lower()
    height, width = frames.shape[1:3]
    if suffix != ".png" and max(height, width) > MAX_VIDEO_SIDE:
        raise JaxworldValueError(
            f"{target}: frames of {height}x{width} exceed a video's {MAX_VIDEO_SIDE} pixels a side"
        )
    scale = max(min(math.ceil(MIN_WIDTH / width), MAX_ENLARGED_HEIGHT // height), 1)
    with atomic_replace(target, lambda: check_media_path(path, overwrite)) as new:
        if suffix == ".png":
            _enlarge(Image.fromarray(frames[-1]), scale).save(new, format="PNG")
        elif suffix == ".gif":
            _write_gif(new, frames, float(fps), scale)
        else:
            ffmpeg = find_ffmpeg(f"{target}: cannot be written: ffmpeg was not found. Install it, or write a .gif.")
            _write_mp4(ffmpeg, new, frames, float(fps), scale)


def check_media_path(path: PathLike, overwrite: bool = False) -> Path:
    """Checks that `write_media` will accept a path. Call it before a long run that makes the frames.

    Args:
        path: The file that is to be written. Nothing is created.
        overwrite: Whether a file may already be there.

    Returns:
        The absolute path.

    Raises:
        ValueError: The suffix is not .mp4, .gif or .png.
        OSError: The file exists or cannot be written.
    """
    target = as_path(path)
    suffix = Path(path).suffix
    if suffix.lower() not in _SUFFIXES:
        cause = f"{suffix} is not a known format" if suffix else "it has no suffix"
        raise JaxworldValueError(f"{target}: {cause}. End the name in .mp4, .gif or .png.")
    with wrap_os_errors(target, "written"):
        if target.exists() and not target.is_file():
            raise JaxworldOSError(f"{target} exists and is not a plain file. Choose another name.")
    check_can_create(target, overwrite)
    return target


def tile(
    frames: UInt8[Any, "*batch count height width 3"], columns: int | None = None
) -> UInt8[np.ndarray, "*batch grid_height grid_width 3"]:
    """Lays frames out in a grid, row by row, with black gaps of 2 pixels.

    Args:
        frames: uint8 RGB frames of shape `[..., count, height, width, 3]`. Leading axes, such as time, are kept.
        columns: The number of columns. By default there are about as many columns as rows.

    Returns:
        The grid, of shape `[..., grid_height, grid_width, 3]`.

    Raises:
        ValueError: `frames` is empty, or has another dtype or shape.
    """
    frames = _as_frames(frames, "[..., count, height, width, 3]", allow_batch=True)
    *batch_shape, count, height, width, _ = frames.shape
    columns = math.ceil(math.sqrt(count)) if columns is None else min(as_count(columns, "columns"), count)
    rows = math.ceil(count / columns)
    grid_height = rows * (height + TILE_GAP) - TILE_GAP
    grid_width = columns * (width + TILE_GAP) - TILE_GAP
    grid = np.zeros((*batch_shape, grid_height, grid_width, 3), np.uint8)
    for index in range(count):
        row, column = divmod(index, columns)
        top = row * (height + TILE_GAP)
        left = column * (width + TILE_GAP)
        grid[..., top : top + height, left : left + width, :] = frames[..., index, :, :, :]
    return grid


def resize_box(frames: Frames, resolution: tuple[int, int]) -> Frames:
    """Resizes RGB frames with a box filter: each new pixel is the mean of the old pixels that it covers.

    Args:
        frames: uint8 frames of shape `[time, height, width, 3]`.
        resolution: The new `(height, width)`.

    Returns:
        The resized frames.
    """
    if frames.shape[1:3] == resolution:
        return frames
    images = [Image.fromarray(frame).resize(resolution[::-1], Image.Resampling.BOX) for frame in frames]
    return np.stack([np.asarray(image) for image in images])


def resize_nearest(frames: Shaped[np.ndarray, "time height width"], resolution: tuple[int, int]) -> np.ndarray:
    """Resizes frames by nearest neighbour, as suits depth and segmentation, whose values must not be blended.

    Args:
        frames: Frames of shape `[time, height, width]` and any dtype.
        resolution: The new `(height, width)`.

    Returns:
        The resized frames.
    """
    return frames[:, *resample_indices(resolution, frames.shape[1:3])]


def find_ffmpeg(message_if_missing: str) -> str:
    """Returns the path of the ffmpeg program, or raises a `JaxworldError` with the message."""
    import imageio_ffmpeg

    try:
        return imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise JaxworldError(message_if_missing) from error


def _as_frames(frames: Any, shape_text: str, allow_batch: bool = False) -> np.ndarray:
    try:
        array = np.asarray(frames)
    except (TypeError, ValueError) as error:
        raise JaxworldValueError(f"frames must be one uint8 array of shape {shape_text}, outside jit") from error
    has_right_rank = array.ndim >= 4 if allow_batch else array.ndim == 4
    if array.dtype != np.uint8 or not has_right_rank or array.shape[-1] != 3 or 0 in array.shape[-4:]:
        raise JaxworldValueError(
            f"frames must be uint8{shape_text} and not empty, not {array.dtype}{list(array.shape)}"
        )
    return array


def _enlarge(image: Image.Image, scale: int) -> Image.Image:
    return image.resize((image.width * scale, image.height * scale), Image.Resampling.NEAREST)


def _write_gif(path: Path, frames: Frames, fps: float, scale: int) -> None:
    """Encodes frame by frame, since Pillow's `save` would hold every enlarged frame in memory at once."""
    elapsed = 0  # hundredths of a second; rounding this total, and not each delay, keeps the speed exact
    with path.open("wb") as file:
        for count, frame in enumerate(frames, 1):
            delay = round(100 * count / fps) - elapsed
            if delay < _MIN_GIF_DELAY and count < len(frames):
                continue
            image = _enlarge(Image.fromarray(frame).quantize(256), scale)
            if not elapsed:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            milliseconds = 10 * max(delay, _MIN_GIF_DELAY)
            file.writelines(GifImagePlugin.getdata(image, duration=milliseconds, include_color_table=True))
            elapsed += delay
        file.write(b";")  # the GIF trailer


def _write_mp4(ffmpeg: str, path: Path, frames: Frames, fps: float, scale: int) -> None:
    """Runs ffmpeg directly, since imageio-ffmpeg's writer prints ffmpeg's log and ignores its exit status."""
    height = frames.shape[1] * scale
    width = frames.shape[2] * scale
    padding = ((0, height % 2), (0, width % 2), (0, 0))  # yuv420p needs even sides
    padded_size = f"{width + width % 2}x{height + height % 2}"
    input_options = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", padded_size, "-r", str(fps))
    command = (ffmpeg, "-v", "error", *input_options, "-i", "-", *_H264_OPTIONS, str(path))
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        # If ffmpeg stops reading, its exit status and log say why.
        with contextlib.suppress(BrokenPipeError), process:
            assert process.stdin is not None
            for frame in frames:
                enlarged = np.asarray(_enlarge(Image.fromarray(frame), scale))
                process.stdin.write(np.pad(enlarged, padding, mode="edge").tobytes())
        log.seek(0)
        errors = log.read().decode(errors="replace").strip().splitlines()
    if process.returncode or errors:
        cause = errors[0] if errors else f"exit status {process.returncode}"
        raise OSError(f"ffmpeg failed: {cause}")
