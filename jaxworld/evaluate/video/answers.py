"""What the learned judges read in a model's frames, marked against the questions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxworld.evaluate.video.clips import CONTEXT, VideoClips
from jaxworld.evaluate.video.metrics import Marks
from jaxworld.evaluate.video.questions import Mask, Sighted, View, clear_controls, gun_of
from jaxworld.evaluate.video.runner import Video
from jaxworld.learned.judges import BodyJudge, MotionJudge
from jaxworld.ops.trees import in_batches

_FRAMES_A_CALL = 64
_LEAST_PIXELS = 5  # of something that the judge counts
_LEAST_COVER = 0.25  # of a body's true pixels, below which it is missing
_NEAR = 2.0  # pixels of the judges' grid, within which a point is aligned
_ENDS = 0.1  # the share of a body's pixels that lie above its head's point, and below its foot's


class Found(NamedTuple):
    chances: Float[np.ndarray, "clips frames 2 side side"]  # of a living monster, and of a corpse
    flash: Bool[np.ndarray, "clips frames"]


def find_bodies(judge: BodyJudge, video: Video) -> Found:
    chances, flash = in_batches(judge, _FRAMES_A_CALL, np.concatenate(video))
    return Found(chances.reshape(*video.shape[:2], *chances.shape[1:]), flash.reshape(video.shape[:2]) > 0.5)


def mark_actions(
    judge: MotionJudge, clips: VideoClips, first: UInt8[np.ndarray, "clips height width 3"], video: Video
) -> Marks:
    before = np.concatenate([first[:, None], video[:, :-1]], axis=1)
    signs, wanted = (
        in_batches(judge, _FRAMES_A_CALL, np.concatenate(before), np.concatenate(video)),
        clear_controls(clips),
    )
    return Marks(np.sum(signs.reshape(wanted.shape) == wanted, -1), np.sum(~np.isnan(wanted), -1))


def mark_state(clips: VideoClips, views: list[list[View]], found: Found) -> dict[str, Marks]:
    marks = {name: np.zeros((2, *found.flash.shape)) for name in ("count", "ghosts", "alive_or_dead", "points")}
    for clip, frame in np.ndindex(found.flash.shape):
        view, chances = views[clip][CONTEXT + frame], found.chances[clip, frame]
        living = _apart(chances[0] > 0.5)
        marks["ghosts"][:, clip, frame] = view.empty and bool(living), view.empty
        marks["alive_or_dead"][:, clip, frame] = sum(_agrees(one, chances) for one in view.bodies), len(view.bodies)
        if view.living is not None:
            marks["count"][:, clip, frame] = len(living) == view.living, 1
            seen = [_points(mask) for mask in living]
            aligned = sum(_aligned(_points(body.mask), seen) for body in view.bodies if body.alive)
            marks["points"][:, clip, frame] = aligned, view.living
    flashes, dry = gun_of(clips)
    guns = {"flashes": Marks.of(found.flash, flashes), "dry_flashes": Marks.of(found.flash, dry)}
    return {name: Marks(*both) for name, both in marks.items()} | guns


def mark_corpses(
    views: list[list[View]], found: Found, back: Bool[np.ndarray, "clips frames"], left: Bool[np.ndarray, " clips"]
) -> Marks:
    """Of the corpses that were in view before looking away. A model that never `left` has remembered none."""
    marks = np.zeros((2, *back.shape))
    for clip, frame in zip(*np.nonzero(back), strict=True):
        known = {body.slot for body in views[clip][CONTEXT - 1].bodies if not body.alive}
        asked = [body for body in views[clip][CONTEXT + frame].bodies if body.slot in known]
        marks[:, clip, frame] = left[clip] * sum(_agrees(one, found.chances[clip, frame]) for one in asked), len(asked)
    return Marks(*marks)


def _apart(living: Mask) -> list[Mask]:
    """Monsters stand on the floor, so each is a run of columns."""
    columns = living.any(0)
    runs: Int[np.ndarray, " side"] = np.cumsum(~columns)
    masks = (living & (runs == run)[None] for run in np.unique(runs[columns]))
    return [mask for mask in masks if mask.sum() >= _LEAST_PIXELS]


def _agrees(body: Sighted, chances: Float[np.ndarray, "2 side side"]) -> bool:
    living, dead = chances[:, body.mask].mean(1)
    return bool(living + dead >= _LEAST_COVER and (living > dead) == body.alive)


def _points(mask: Mask) -> Float[np.ndarray, "3 2"]:
    """The head, the middle and the foot."""
    rows, columns = np.nonzero(mask)
    end = int(_ENDS * len(rows))
    return np.array([[row, columns.mean()] for row in (rows[end], rows.mean(), rows[-1 - end])])


def _aligned(points: Float[np.ndarray, "3 2"], seen: list[Float[np.ndarray, "3 2"]]) -> float:
    return max((np.mean(np.hypot(*(points - other).T) <= _NEAR) for other in seen), default=0.0)
