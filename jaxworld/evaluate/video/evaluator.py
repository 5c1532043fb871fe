"""Computes every metric for a model's video, its saved carry and its timings."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.evaluate.video import image_metrics, judge_metrics
from jaxworld.evaluate.video.action_scripts import LOOK_BACK_FRAMES, turning_frames
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES, VideoClips
from jaxworld.evaluate.video.ground_truth import FrameLabels, label_frames
from jaxworld.evaluate.video.metrics import Scores
from jaxworld.evaluate.video.runner import Resumption, Video
from jaxworld.learned.judges import BodyJudge, MotionJudge

_MIN_LOOK_AWAY_CHANGE = 0.5  # the share of the true change of picture that counts as having looked away


class Judges(NamedTuple):
    """The learned judges. The metrics of a missing one are left out."""

    bodies: BodyJudge | None
    motion: MotionJudge | None


class Evaluator:
    """Scores videos of one set of clips at one resolution. What follows from the true frames is computed once.

    Attributes:
        clips: The clips.
        context: The true frames that models are conditioned on.
        true_video: The true frames that follow those.
        baseline_video: The last frame of the context, repeated.
    """

    def __init__(self, clips: VideoClips, resolution: tuple[int, int], judges: Judges) -> None:
        self.clips = clips
        self._resolution = resolution
        self._judges = judges
        rgb = clips.true_frames(resolution).rgb
        self.context = rgb[:, :CONTEXT_FRAMES]
        self.true_video = rgb[:, CONTEXT_FRAMES:]
        self._last_context = rgb[:, CONTEXT_FRAMES - 1]
        self.baseline_video = np.broadcast_to(self._last_context[:, None], self.true_video.shape)

    @functools.cached_property
    def _labels(self) -> list[list[FrameLabels]]:
        return label_frames(self.clips, self._resolution)

    @functools.cached_property
    def _true_flow(self) -> image_metrics.Flow:
        return image_metrics.optical_flow(self._last_context, self.true_video)

    def flow_accuracy(self) -> Scores:
        """Scores the flow estimator itself, on the true frames."""
        return Scores(*image_metrics.flow_accuracy(self.clips, self._true_flow))

    def score_video(self, video: Video, dimensions: tuple[str, ...]) -> dict[str, Scores]:
        """Scores control, state and picture, by metric. The true video is not compared with itself."""
        bodies, motion = self._judges
        scores = {}
        if motion:
            scores["action_following"] = judge_metrics.score_actions(motion, self.clips, self._last_context, video)
        if bodies and "state" in dimensions:
            scores |= judge_metrics.score_state(self.clips, self._labels, judge_metrics.detect_bodies(bodies, video))
        if video is not self.true_video:
            flow = image_metrics.optical_flow(self._last_context, video)
            scores["flow_mse"] = Scores.from_values(image_metrics.flow_error(flow, self._true_flow))
            if "picture" in dimensions:
                scores["psnr"] = Scores.from_values(image_metrics.psnr(video, self.true_video))
                scores["ssim"] = Scores.from_values(image_metrics.ssim(video, self.true_video))
        return {name: values.masked(self.clips.running) for name, values in scores.items()}

    def score_look_away(self, video: Video, return_frames: Int[np.ndarray, " clips"]) -> dict[str, Scores]:
        """Scores persistence, by metric, for clips that look away and are back from `return_frames` on."""
        since_return = np.arange(self.clips.frames)[None] - return_frames[:, None]
        is_back = (since_return >= 0) & (since_return < LOOK_BACK_FRAMES) & self.clips.running
        looked_away = self._change_on_turning(video) >= _MIN_LOOK_AWAY_CHANGE * self._change_on_turning(self.true_video)
        scores = {"looks_away": Scores.from_values(looked_away, is_back.any(axis=1))}
        if video is not self.true_video:
            scores["return_psnr"] = Scores.from_values(image_metrics.psnr(video, self.true_video), is_back)
        if self._judges.bodies:
            detections = judge_metrics.detect_bodies(self._judges.bodies, video)
            scores["stays_dead"] = judge_metrics.score_corpses(self._labels, detections, is_back, looked_away)
        return scores

    def _change_on_turning(self, video: Video) -> Float[np.ndarray, " clips"]:
        """Returns the mean absolute difference between the context and the frame that has turned farthest away."""
        turned = video[:, turning_frames(self.clips.repeat) - 1]
        return np.abs(turned - self._last_context.astype(float)).mean((1, 2, 3))


def score_resumption(resumption: Resumption) -> dict[str, Scores]:
    """Scores saving and loading a model's carry, by metric."""
    clips, frames = resumption.identical.shape
    scores = {"resumes": Scores(resumption.identical.sum(axis=1), np.full(clips, frames))}
    if not resumption.error:
        scores["save_size"] = Scores.from_values(resumption.saved_bytes / 1000)
    return scores


def score_latency(call_seconds: Float[np.ndarray, " clips"], model: Any) -> dict[str, Scores]:
    """Scores latency, by metric. In live play, the first action of a call also waits for the rest of the stride."""
    wait_seconds = (model.stride - 1) * model.repeat / TICKS_PER_SECOND
    return {
        "frame_time": Scores.from_values(1000 * call_seconds / model.stride),
        "response_time": Scores.from_values(1000 * (call_seconds + wait_seconds)),
    }
