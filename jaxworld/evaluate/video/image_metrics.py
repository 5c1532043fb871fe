"""Measures that need no learned judge, and so work in any world: optical flow, PSNR and SSIM."""

import importlib
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from jaxworld.errors import JaxworldValueError, install_advice
from jaxworld.evaluate.video.clips import CONTEXT, VideoClips
from jaxworld.evaluate.video.runner import Video
from jaxworld.render.camera import Camera

BEST_PSNR = 50.0  # dB; equal frames would have no limit

_FLOW_SIDE = 96  # a smaller frame is enlarged, since the search needs a pyramid
_SMOOTHNESS = 60.0  # three times the usual, to carry the flow over plain walls
_WINDOW = 7  # SSIM's
_STILL = 1e-3  # units or radians

Flow = Float[np.ndarray, "clips frames height width 2"]  # rightwards and downwards, in pixels


def libraries() -> tuple[Any, Any]:
    try:
        return importlib.import_module("cv2"), importlib.import_module("skimage.metrics")
    except ImportError as error:
        raise JaxworldValueError(f"judging frames needs {error.name}. {install_advice('judge')}.") from error


def psnr(made: Video, true: Video) -> Float[np.ndarray, "clips frames"]:
    errors = [np.square(one.astype(np.float32) - other).mean((1, 2, 3)) for one, other in zip(made, true, strict=True)]
    return -10 * np.log10(np.maximum(np.array(errors, float) / 255**2, 10 ** (-BEST_PSNR / 10)))


def ssim(made: Video, true: Video) -> Float[np.ndarray, "clips frames"]:
    """A clip goes in as one tall picture. The windows that span two frames are the margins that SSIM leaves out."""
    similarity, margin = libraries()[1].structural_similarity, _WINDOW // 2

    def of_clip(*clips: UInt8[np.ndarray, "frames height width 3"]) -> Float[np.ndarray, " frames"]:
        tall = (np.concatenate(clip).astype(np.float32) for clip in clips)
        each = similarity(*tall, win_size=_WINDOW, data_range=255, channel_axis=-1, full=True)[1]
        return each.reshape(clips[0].shape)[:, margin:-margin, margin:-margin].mean((1, 2, 3))

    return np.array([of_clip(*clips) for clips in zip(made, true, strict=True)], float)


def flow(first: UInt8[np.ndarray, "clips height width 3"], video: Video) -> Flow:
    """Into each frame from the one before, by OpenCV's dense inverse search."""
    cv2, (height, width) = libraries()[0], video.shape[2:4]
    scale = max(_FLOW_SIDE / min(height, width), 1)
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setUseMeanNormalization(False)  # in so few pixels, a patch's brightness is most of what there is to match
    search.setVariationalRefinementAlpha(_SMOOTHNESS)
    flows = np.zeros((*video.shape[:4], 2), np.float32)
    for clip, frames in enumerate(video):
        greys = [cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY) for frame in (first[clip], *frames)]
        greys = [cv2.resize(grey, (round(width * scale), round(height * scale))) for grey in greys]
        for frame in range(len(frames)):
            if not np.array_equal(greys[frame], greys[frame + 1]):
                found = search.calc(greys[frame], greys[frame + 1], None)
                flows[clip, frame] = cv2.resize(found, (width, height), interpolation=cv2.INTER_AREA) / scale
    return flows


def flow_error(made: Flow, true: Flow) -> Float[np.ndarray, "clips frames"]:
    return np.array([np.square(one - other).sum(-1).mean((1, 2)) for one, other in zip(made, true, strict=True)], float)


def flow_accuracy(clips: VideoClips, true: Flow) -> tuple[Float[np.ndarray, "clips frames"], ...]:
    """Where a level view only turns, the flow follows from the angle. Gives what the search got right of its square,
    and that square, over the pixels that stay in view."""
    position, yaw, pitch = (
        clips.fields[f"state/entities/{name}"][:, CONTEXT - 1 :, 0] for name in ("position", "yaw", "pitch")
    )
    turn, level = np.diff(yaw), np.abs(pitch) < _STILL
    still = np.all(np.abs(np.diff(position, axis=1)) < _STILL, axis=-1) & level[:, 1:] & level[:, :-1]
    height, width = true.shape[2:4]
    camera = Camera(*[0.0] * 5, height, width)  # type: ignore[arg-type, call-arg]
    rows, columns = np.indices((height, width))
    down, right = rows - float(camera.horizon), columns - camera.centre
    right_of, whole = np.zeros((2, *turn.shape))
    for step in zip(*np.nonzero(still & clips.running & (np.abs(np.sin(turn / 2)) > _STILL)), strict=True):
        cos, sin = np.cos(turn[step]), np.sin(turn[step])
        ahead = np.maximum(cos - right / camera.focal_x * sin, _STILL)
        known = np.stack([(right * cos + camera.focal_x * sin) / ahead - right, down / ahead - down], axis=-1)
        stays = (np.abs(right + known[..., 0]) < width / 2) & (np.abs(down + known[..., 1]) < height / 2)
        whole[step] = np.square(known[stays]).sum()
        right_of[step] = whole[step] - np.square((true[step] - known)[stays]).sum()
    return right_of, whole
