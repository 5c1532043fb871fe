"""Evaluates any model that turns actions into frames, on control, state, persistence, latency and picture quality.

- `judging`: `judge`, the entry point.
- `clips`, `action_scripts`: `make_clips`, and the actions that the clips play.
- `models`, `runner`: load a model, check it against the protocol, and run it over clips.
- `metrics`: the list of metrics, and their bootstrap intervals.
- `evaluator`: computes all metrics for one video, with the next three modules.
- `ground_truth`: the labels that follow from the true states.
- `judge_metrics`: the metrics that compare a learned judge's reading with those labels.
- `image_metrics`: optical flow, PSNR and SSIM.
- `report`, `html_report`: the result with its ranks, and its web page.
"""

from jaxworld.evaluate.video.clips import VideoClips, make_clips
from jaxworld.evaluate.video.judging import judge
from jaxworld.evaluate.video.report import Report

__all__ = ["Report", "VideoClips", "judge", "make_clips"]
