"""All that is measured of frames of one size. What follows from the true frames is worked out once."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.evaluate.video import answers, image_metrics
from jaxworld.evaluate.video.action_scripts import LOOK, turning_frames
from jaxworld.evaluate.video.clips import CONTEXT, VideoClips
from jaxworld.evaluate.video.metrics import Marks
from jaxworld.evaluate.video.questions import View, views_of
from jaxworld.evaluate.video.runner import Interrupted, Video
from jaxworld.learned.judges import BodyJudge, MotionJudge

_GONE = 0.5  # the share of the true change of picture that counts as having looked away


class Judges(NamedTuple):
    bodies: BodyJudge | None
    motion: MotionJudge | None


class Examination:
    """Of one set of clips."""

    def __init__(self, clips: VideoClips, resolution: tuple[int, int], judges: Judges) -> None:
        self.clips, self._resolution, self._judges = clips, resolution, judges
        rgb = clips.footage(resolution).rgb
        self.context, self.true, self._first = rgb[:, :CONTEXT], rgb[:, CONTEXT:], rgb[:, CONTEXT - 1]
        self.repeated = np.broadcast_to(self._first[:, None], self.true.shape)

    @functools.cached_property
    def _views(self) -> list[list[View]]:
        return views_of(self.clips, self._resolution)

    @functools.cached_property
    def _true_flow(self) -> image_metrics.Flow:
        return image_metrics.flow(self._first, self.true)

    def flow_accuracy(self) -> Marks:
        return Marks(*image_metrics.flow_accuracy(self.clips, self._true_flow))

    def of_play(self, video: Video, dimensions: tuple[str, ...]) -> dict[str, Marks]:
        """The true frames are not compared with themselves."""
        marks, (bodies, motion) = {}, self._judges
        if motion:
            marks["action_following"] = answers.mark_actions(motion, self.clips, self._first, video)
        if bodies and "state" in dimensions:
            marks |= answers.mark_state(self.clips, self._views, answers.find_bodies(bodies, video))
        if video is not self.true:
            marks["flow_mse"] = Marks.of(
                image_metrics.flow_error(image_metrics.flow(self._first, video), self._true_flow)
            )
        if video is not self.true and "picture" in dimensions:
            marks["psnr"] = Marks.of(image_metrics.psnr(video, self.true))
            marks["ssim"] = Marks.of(image_metrics.ssim(video, self.true))
        return {name: one.only(self.clips.running) for name, one in marks.items()}

    def of_return(self, video: Video, first_back: Int[np.ndarray, " clips"]) -> dict[str, Marks]:
        """For clips that look away, and are back at these frames."""
        since = np.arange(self.clips.frames)[None] - first_back[:, None]
        back, far = (since >= 0) & (since < LOOK) & self.clips.running, turning_frames(self.clips.repeat) - 1
        change, true_change = (
            np.abs(one[:, far] - self._first.astype(float)).mean((1, 2, 3)) for one in (video, self.true)
        )
        left = change >= _GONE * true_change
        marks = {"looks_away": Marks.of(left, back.any(1))}
        if video is not self.true:
            marks["return_psnr"] = Marks.of(image_metrics.psnr(video, self.true), back)
        if self._judges.bodies:
            found = answers.find_bodies(self._judges.bodies, video)
            marks["stays_dead"] = answers.mark_corpses(self._views, found, back, left)
        return marks


def of_interruption(result: Interrupted) -> dict[str, Marks]:
    marks = {"resumes": Marks(result.same.sum(1), np.full(len(result.same), result.same.shape[1]))}
    return marks if result.trouble else marks | {"save_size": Marks.of(result.size / 1000)}


def of_timing(seconds: np.ndarray, model: Any) -> dict[str, Marks]:
    """The first action of a call waits in real time for the others."""
    wait = (model.stride - 1) * model.repeat / TICKS_A_SECOND
    return {"frame_time": Marks.of(1000 * seconds / model.stride), "response_time": Marks.of(1000 * (seconds + wait))}
