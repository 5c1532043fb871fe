"""Frames as videos and pictures."""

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

from jaxworld.core.frame import centres_of
from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, check_free, os_errors, replacing
from jaxworld.validation import as_count

Frames = UInt8[np.ndarray, "time height width 3"]

GAP = 2  # black pixels between tiles
LEAST_WIDTH = 512  # viewers blur what they must enlarge themselves
MAX_ENLARGED_HEIGHT = 4096
MAX_MOVIE_SIDE = 16384  # H.264's limit
FPS_RANGE = (0.01, 1000.0)
_GIF_LEAST_DELAY = 2  # hundredths of a second; browsers slow down anything shorter

_H264 = (
    *("-c:v", "libx264", "-preset", "veryfast", "-crf", "18", "-pix_fmt", "yuv420p", "-movflags", "+faststart"),
    # Without a stated colour space, each player guesses one from the size.
    *("-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709", "-color_primaries", "bt709"),
    *("-color_trc", "iec61966-2-1", "-f", "mp4"),
)


def check_media_path(path: PathLike, overwrite: bool = False) -> Path:
    """Refuses a path that `write_media` would refuse, before the frames are made. Returns it as an absolute path."""
    target = as_path(path)
    if (suffix := Path(path).suffix).lower() not in _WRITERS:
        found = f"{suffix} is not a known format" if suffix else "it has no suffix"
        raise JaxworldValueError(f"{target}: {found}. End the name in .mp4, .gif or .png.")
    with os_errors(target, "written"):
        if target.exists() and not target.is_file():
            raise JaxworldValueError(f"{target} exists and is not a plain file. Choose another name.")
    check_free(target, overwrite)
    return target


def tile(
    frames: UInt8[Any, "*lead count height width 3"], columns: int | None = None
) -> UInt8[np.ndarray, "*lead tall wide 3"]:
    """Lays frames out in a grid, row by row, by default with about as many rows as columns."""
    frames = _as_frames(frames, "[..., count, height, width, 3]", any_lead=True)
    *lead, count, height, width, _ = frames.shape
    columns = math.ceil(math.sqrt(count)) if columns is None else min(as_count(columns, "columns"), count)
    rows = -(-count // columns)
    grid = np.zeros((*lead, rows * (height + GAP) - GAP, columns * (width + GAP) - GAP, 3), np.uint8)
    for index in range(count):
        top, left = index // columns * (height + GAP), index % columns * (width + GAP)
        grid[..., top : top + height, left : left + width, :] = frames[..., index, :, :, :]
    return grid


def box_resized(frames: Frames, resolution: tuple[int, int]) -> Frames:
    """Each new pixel is the mean of the old ones that it covers."""
    if frames.shape[1:3] == resolution:
        return frames
    return np.stack([np.asarray(Image.fromarray(one).resize(resolution[::-1], Image.Resampling.BOX)) for one in frames])


def nearest_resized(frames: Shaped[np.ndarray, "n height width"], resolution: tuple[int, int]) -> np.ndarray:
    """Each new pixel is the old one at its centre."""
    return frames[:, *centres_of(resolution, frames.shape[1:3])]


def write_media(
    path: PathLike, frames: UInt8[Any, "time height width 3"], fps: float, *, overwrite: bool = False
) -> None:
    """Writes an .mp4, a .gif, or the last frame as a .png. Small frames are enlarged by a whole factor."""
    frames = _as_frames(frames, "[time, height, width, 3]")
    if not isinstance(fps, numbers.Real) or not FPS_RANGE[0] <= float(fps) <= FPS_RANGE[1]:
        raise JaxworldValueError(f"fps must be a number from {FPS_RANGE[0]} to {FPS_RANGE[1]:g}, not {fps!r}")
    target, suffix = as_path(path), Path(path).suffix.lower()
    height, width = frames.shape[1:3]
    if suffix != ".png" and max(height, width) > MAX_MOVIE_SIDE:
        raise JaxworldValueError(
            f"{target}: frames of {height}x{width} exceed a video's {MAX_MOVIE_SIDE} pixels a side"
        )
    factor = max(min(-(-LEAST_WIDTH // width), MAX_ENLARGED_HEIGHT // height), 1)
    with replacing(target, lambda: check_media_path(path, overwrite)) as new:
        _WRITERS[suffix](new, frames, float(fps), factor)


def _as_frames(frames: Any, axes: str, any_lead: bool = False) -> np.ndarray:
    try:
        array = np.asarray(frames)
    except (TypeError, ValueError) as error:
        raise JaxworldValueError(f"frames must be one uint8 array of shape {axes}, outside jit") from error
    ranked = array.ndim >= 4 if any_lead else array.ndim == 4
    if array.dtype != np.uint8 or not ranked or array.shape[-1] != 3 or 0 in array.shape[-4:]:
        raise JaxworldValueError(f"frames must be uint8{axes} and not empty, not {array.dtype}{list(array.shape)}")
    return array


def _enlarge(image: Image.Image, factor: int) -> Image.Image:
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


def _write_png(path: Path, frames: Frames, fps: float, factor: int) -> None:
    _enlarge(Image.fromarray(frames[-1]), factor).save(path, format="PNG")


def _write_gif(path: Path, frames: Frames, fps: float, factor: int) -> None:
    """Pillow's `save` would hold every enlarged frame at once, so they are encoded one by one."""
    shown = 0  # hundredths of a second so far; rounding the total keeps the pace exact
    with path.open("wb") as file:
        for count, frame in enumerate(frames, 1):
            delay = round(100 * count / fps) - shown
            if delay < _GIF_LEAST_DELAY and count < len(frames):
                continue
            image = _enlarge(Image.fromarray(frame).quantize(256), factor)
            if not shown:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            duration = 10 * max(delay, _GIF_LEAST_DELAY)
            file.writelines(GifImagePlugin.getdata(image, duration=duration, include_color_table=True))
            shown += delay
        file.write(b";")


def _write_mp4(path: Path, frames: Frames, fps: float, factor: int) -> None:
    """Runs ffmpeg directly, since imageio-ffmpeg's writer passes on its chatter and ignores its exit status."""
    import imageio_ffmpeg

    try:
        program = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise OSError("ffmpeg was not found. Install it, or write a .gif.") from error
    height, width = (side * factor for side in frames.shape[1:3])
    padding = ((0, height % 2), (0, width % 2), (0, 0))  # yuv420p needs even sides
    source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width + width % 2}x{height + height % 2}", "-r", str(fps))
    command = (program, "-v", "error", *source, "-i", "-", *_H264, str(path))
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        # If ffmpeg stops reading, its exit status and log say why.
        with contextlib.suppress(BrokenPipeError), process:
            assert process.stdin is not None
            for frame in frames:
                large = np.asarray(_enlarge(Image.fromarray(frame), factor))
                process.stdin.write(np.pad(large, padding, mode="edge").tobytes())
        log.seek(0)
        complaints = log.read().decode(errors="replace").strip().splitlines()
    if process.returncode or complaints:
        raise OSError(f"ffmpeg failed: {complaints[0] if complaints else f'exit status {process.returncode}'}")


_WRITERS = {".mp4": _write_mp4, ".gif": _write_gif, ".png": _write_png}
