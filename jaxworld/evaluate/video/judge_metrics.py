"""The metrics that need a learned judge: it reads a model's frames, and its reading is compared with the labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.evaluate.video.clips import CONTEXT_FRAMES, VideoClips
from jaxworld.evaluate.video.ground_truth import BodyLabel, FrameLabels, Mask, control_labels, flash_labels
from jaxworld.evaluate.video.metrics import Scores
from jaxworld.evaluate.video.runner import Video
from jaxworld.learned.judges import BodyJudge, MotionJudge
from jaxworld.ops.trees import map_in_batches

_BATCH_SIZE = 64  # frames in one call of a judge
_MIN_DETECTION_PIXELS = 5
_MIN_COVERAGE = 0.25  # the mean probability over a body's true pixels, below which the body counts as missing
_MAX_KEYPOINT_ERROR = 2.0  # pixels of the judges' grid
_KEYPOINT_QUANTILE = 0.1  # the share of a body's pixels above its head's keypoint, and below its foot's


class Detections(NamedTuple):
    """What the judge of bodies sees in a video."""

    probabilities: Float[np.ndarray, "clips frames 2 side side"]  # of a living monster, and of a corpse
    flash: Bool[np.ndarray, "clips frames"]  # whether there is a muzzle flash


def detect_bodies(judge: BodyJudge, video: Video) -> Detections:
    """Runs the judge on every frame."""
    probabilities, flash = map_in_batches(judge, _BATCH_SIZE, np.concatenate(video))
    batch_shape = video.shape[:2]
    return Detections(probabilities.reshape(*batch_shape, *probabilities.shape[1:]), flash.reshape(batch_shape) > 0.5)


def score_actions(
    judge: MotionJudge, clips: VideoClips, last_context: UInt8[np.ndarray, "clips height width 3"], video: Video
) -> Scores:
    """Scores action following: whether the judge recognises each control from the change between two frames."""
    previous = np.concatenate([last_context[:, None], video[:, :-1]], axis=1)
    predicted = map_in_batches(judge, _BATCH_SIZE, np.concatenate(previous), np.concatenate(video))
    labels = control_labels(clips)
    return Scores(np.sum(predicted.reshape(labels.shape) == labels, -1), np.sum(~np.isnan(labels), -1))


def score_state(clips: VideoClips, labels: list[list[FrameLabels]], detections: Detections) -> dict[str, Scores]:
    """Scores the metrics of the "state" dimension, by name."""
    shape = detections.flash.shape
    scores = {name: Scores.zeros(shape) for name in ("count", "ghosts", "alive_or_dead", "points")}
    for clip, frame in np.ndindex(shape):
        index = (clip, frame)
        truth = labels[clip][CONTEXT_FRAMES + frame]
        probabilities = detections.probabilities[index]
        detected = _split_instances(probabilities[0] > 0.5)
        scores["ghosts"].put(index, truth.empty and bool(detected), truth.empty)
        correct = sum(_is_detected(body, probabilities) for body in truth.bodies)
        scores["alive_or_dead"].put(index, correct, len(truth.bodies))
        if truth.living_count is not None:
            scores["count"].put(index, len(detected) == truth.living_count, 1)
            keypoints = [_keypoints(mask) for mask in detected]
            aligned = sum(_best_alignment(_keypoints(body.mask), keypoints) for body in truth.bodies if body.alive)
            scores["points"].put(index, aligned, truth.living_count)
    has_flash, is_dry_firing = flash_labels(clips)
    scores["flashes"] = Scores.from_values(detections.flash, has_flash)
    scores["dry_flashes"] = Scores.from_values(detections.flash, is_dry_firing)
    return scores


def score_corpses(
    labels: list[list[FrameLabels]],
    detections: Detections,
    is_back: Bool[np.ndarray, "clips frames"],
    looked_away: Bool[np.ndarray, " clips"],
) -> Scores:
    """Scores whether the corpses that were in view before looking away are still there on looking back.

    A model whose picture never turned away gets no credit, since it had nothing to remember.
    """
    scores = Scores.zeros(is_back.shape)
    for clip, frame in zip(*np.nonzero(is_back), strict=True):
        corpse_slots = {body.slot for body in labels[clip][CONTEXT_FRAMES - 1].bodies if not body.alive}
        corpses = [body for body in labels[clip][CONTEXT_FRAMES + frame].bodies if body.slot in corpse_slots]
        correct = sum(_is_detected(body, detections.probabilities[clip, frame]) for body in corpses)
        scores.put((clip, frame), looked_away[clip] * correct, len(corpses))
    return scores


def _split_instances(living: Mask) -> list[Mask]:
    """Splits a mask into one for each monster. Monsters stand on the floor, so each is a run of columns."""
    is_occupied = living.any(axis=0)
    run_of_column = np.cumsum(~is_occupied)
    masks = (living & (run_of_column == run)[None] for run in np.unique(run_of_column[is_occupied]))
    return [mask for mask in masks if mask.sum() >= _MIN_DETECTION_PIXELS]


def _is_detected(body: BodyLabel, probabilities: Float[np.ndarray, "2 side side"]) -> bool:
    """Returns whether the judge sees the body in its true place, and rightly alive or dead."""
    living, dead = probabilities[:, body.mask].mean(axis=1)
    return bool(living + dead >= _MIN_COVERAGE and (living > dead) == body.alive)


def _keypoints(mask: Mask) -> Float[np.ndarray, "3 2"]:
    """Returns the row and column of a body's head, middle and foot."""
    rows, columns = np.nonzero(mask)
    margin = int(_KEYPOINT_QUANTILE * len(rows))
    return np.array([[row, columns.mean()] for row in (rows[margin], rows.mean(), rows[-1 - margin])])


def _best_alignment(keypoints: Float[np.ndarray, "3 2"], candidates: list[Float[np.ndarray, "3 2"]]) -> float:
    """Returns the share of the keypoints that the best of the detected bodies matches."""
    shares = (np.mean(np.hypot(*(keypoints - other).T) <= _MAX_KEYPOINT_ERROR) for other in candidates)
    return max(shares, default=0.0)
