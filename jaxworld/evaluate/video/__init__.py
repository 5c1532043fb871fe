"""Judges any model that turns actions into frames: on control, state, persistence and latency."""

from jaxworld.evaluate.video.clips import VideoClips, make_clips
from jaxworld.evaluate.video.judging import judge
from jaxworld.evaluate.video.report import Report

__all__ = ["Report", "VideoClips", "judge", "make_clips"]
