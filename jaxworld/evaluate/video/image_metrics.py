"""The metrics that need no learned judge, and so work in any world: optical flow error, PSNR and SSIM."""

import importlib
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from jaxworld.errors import JaxworldError, install_advice
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES, VideoClips
from jaxworld.evaluate.video.runner import Video
from jaxworld.render.camera import Camera

MAX_PSNR = 50.0  # dB; without a limit, equal frames would score infinity

_MIN_FLOW_SIDE = 96  # pixels; a smaller frame is enlarged, since the flow's search needs an image pyramid
_FLOW_SMOOTHNESS = 60.0  # three times OpenCV's default, to carry the flow across plain walls
_SSIM_WINDOW = 7  # pixels
_EPSILON = 1e-3  # map units or radians; less than this counts as no motion

Flow = Float[np.ndarray, "clips frames height width 2"]  # pixels, rightwards and downwards


def import_image_libraries() -> tuple[Any, Any]:
    """Imports and returns `cv2` and `skimage.metrics`, or raises an error that names the extra to install."""
    try:
        return importlib.import_module("cv2"), importlib.import_module("skimage.metrics")
    except ImportError as error:
        raise JaxworldError(f"judging frames needs {error.name}. {install_advice('judge')}.") from error


def psnr(video: Video, target: Video) -> Float[np.ndarray, "clips frames"]:
    """Returns each frame's peak signal-to-noise ratio in dB, up to MAX_PSNR."""
    squared_errors = [
        np.square(clip.astype(np.float32) - target_clip).mean((1, 2, 3))
        for clip, target_clip in zip(video, target, strict=True)
    ]
    return -10 * np.log10(np.maximum(np.array(squared_errors, float) / 255**2, 10 ** (-MAX_PSNR / 10)))


def ssim(video: Video, target: Video) -> Float[np.ndarray, "clips frames"]:
    """Returns each frame's structural similarity.

    For speed, a clip is passed as one tall image. The windows that span two frames all lie in the margins, which SSIM
    leaves out anyway.
    """
    _, skimage_metrics = import_image_libraries()
    margin = _SSIM_WINDOW // 2
    scores = []
    for clip, target_clip in zip(video, target, strict=True):
        _, per_pixel = skimage_metrics.structural_similarity(
            np.concatenate(clip).astype(np.float32),
            np.concatenate(target_clip).astype(np.float32),
            win_size=_SSIM_WINDOW,
            data_range=255,
            channel_axis=-1,
            full=True,
        )
        scores.append(per_pixel.reshape(clip.shape)[:, margin:-margin, margin:-margin].mean((1, 2, 3)))
    return np.array(scores, float)


def optical_flow(last_context: UInt8[np.ndarray, "clips height width 3"], video: Video) -> Flow:
    """Returns the flow into each frame from the one before, by OpenCV's dense inverse search (DIS)."""
    cv2, _ = import_image_libraries()
    height, width = video.shape[2:4]
    scale = max(_MIN_FLOW_SIDE / min(height, width), 1)
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setUseMeanNormalization(False)  # in so few pixels, a patch's brightness is most of what can be matched
    estimator.setVariationalRefinementAlpha(_FLOW_SMOOTHNESS)

    def preprocess(frame: UInt8[np.ndarray, "height width 3"]) -> np.ndarray:
        grey = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (round(width * scale), round(height * scale)))

    flows = np.zeros((*video.shape[:4], 2), np.float32)
    for clip, frames in enumerate(video):
        images = map(preprocess, (last_context[clip], *frames))
        for frame, (previous, current) in enumerate(itertools.pairwise(images)):
            if not np.array_equal(previous, current):
                flow = estimator.calc(previous, current, None)
                flows[clip, frame] = cv2.resize(flow, (width, height), interpolation=cv2.INTER_AREA) / scale
    return flows


def flow_error(flow: Flow, target: Flow) -> Float[np.ndarray, "clips frames"]:
    """Returns each frame's mean squared distance between two flows, in square pixels."""
    errors = [
        np.square(clip - target_clip).sum(-1).mean((1, 2)) for clip, target_clip in zip(flow, target, strict=True)
    ]
    return np.array(errors, float)


def flow_accuracy(clips: VideoClips, flow: Flow) -> tuple[Float[np.ndarray, "clips frames"], ...]:
    """Checks the flow estimator itself, on the true frames in which a level camera only turns.

    There the exact flow follows from the angle. Pixels that leave the view are not counted.

    Args:
        clips: The clips.
        flow: The estimated flow of their true frames.

    Returns:
        For each frame, the explained sum of squares (the total less the squared error) and the total sum of squares of
        the exact flow. Both are 0 for a frame that is not such a turn.
    """
    position, yaw, pitch = (
        clips.fields[f"state/entities/{name}"][:, CONTEXT_FRAMES - 1 :, 0] for name in ("position", "yaw", "pitch")
    )
    turn = np.diff(yaw)
    is_level = np.abs(pitch) < _EPSILON
    stands_still = np.all(np.abs(np.diff(position, axis=1)) < _EPSILON, axis=-1)
    turns = np.abs(np.sin(turn / 2)) > _EPSILON
    only_turns = turns & stands_still & is_level[:, 1:] & is_level[:, :-1] & clips.running

    height, width = flow.shape[2:4]
    camera = Camera(*[0.0] * 5, height, width)  # type: ignore[arg-type, call-arg]
    rows, columns = np.indices((height, width))
    down = rows - float(camera.horizon)
    right = columns - camera.centre
    explained = np.zeros(turn.shape)
    total = np.zeros(turn.shape)
    for index in zip(*np.nonzero(only_turns), strict=True):
        cos = np.cos(turn[index])
        sin = np.sin(turn[index])
        depth = np.maximum(cos - right / camera.focal_x * sin, _EPSILON)  # of each pixel's ray, after the turn
        exact = np.stack([(right * cos + camera.focal_x * sin) / depth - right, down / depth - down], axis=-1)
        stays_in_view = (np.abs(right + exact[..., 0]) < width / 2) & (np.abs(down + exact[..., 1]) < height / 2)
        total[index] = np.square(exact[stays_in_view]).sum()
        explained[index] = total[index] - np.square((flow[index] - exact)[stays_in_view]).sum()
    return explained, total
