"""Compares jaxworld's frames with ViZDoom's, on depth, PSNR, correlation and brightness.

PSNR and correlation are taken over the means of small blocks, since a shift of half a pixel ruins them otherwise.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from jaxworld.core.frame import Frame, Semantic
from jaxworld.storage.media import tile
from jaxworld.vizdoom.buffers import MAX_DEPTH
from jaxworld.vizdoom.env import Pose
from measures.maps import LoadedMap, state_at
from measures.vizdoom_maps import View, open_viewer

# A depth is correct if it is within either of these.
_DEPTH_TOLERANCE = 16.0  # map units
_RELATIVE_DEPTH_TOLERANCE = 0.05

_BLOCK_SIDE = 4  # pixels
_MAX_PSNR = 60.0  # dB, which equal pictures get
_EPSILON = 1e-6  # a picture with less variance than this is of one colour


class ViewPair(NamedTuple):
    """Both simulators' frames at one pose."""

    pose: Pose
    ours: Frame
    reference: View


class ViewScore(NamedTuple):
    """The scores of one view, without the pixels in which either frame shows a sprite, or both show the sky."""

    depth: float  # the share of pixels with the correct depth
    psnr: float  # dB, of the blocks' means
    correlation: float  # of the blocks' means
    brightness: float  # the mean of our frame
    reference_brightness: float  # the mean of ViZDoom's
    identical: float  # the share of pixels with exactly the same colour
    unmasked_identical: float  # the same over the whole frame, sprites and sky included


class FrameMetrics(NamedTuple):
    """The scores of many views, pooled."""

    views: int
    mean_depth: float
    worst_depth: float
    median_psnr: float
    low_correlation: float  # the 10th percentile
    brightness: float  # ours over ViZDoom's
    identical: float
    unmasked_identical: float

    @classmethod
    def from_scores(cls, scores: Sequence[ViewScore]) -> "FrameMetrics":
        """Pools one or more views."""
        columns = ViewScore(*np.array(scores).T)
        brightness = (np.mean(columns.brightness) + _EPSILON) / (np.mean(columns.reference_brightness) + _EPSILON)
        return cls(
            views=len(scores),
            mean_depth=float(np.mean(columns.depth)),
            worst_depth=float(np.min(columns.depth)),
            median_psnr=float(np.median(columns.psnr)),
            low_correlation=float(np.percentile(columns.correlation, 10)),
            brightness=float(brightness),
            identical=float(np.mean(columns.identical)),
            unmasked_identical=float(np.mean(columns.unmasked_identical)),
        )

    @property
    def failed(self) -> list[str]:
        """The names of the metrics that fall short of what a correct renderer gets."""
        passed = {
            "mean depth": self.mean_depth >= 0.975,
            "worst depth": self.worst_depth >= 0.9,
            "PSNR": self.median_psnr >= 34,
            "correlation": self.low_correlation >= 0.94,
            "brightness": abs(self.brightness - 1) <= 0.05,
        }
        return [name for name, passes in passed.items() if not passes]


def view_pairs(loaded: LoadedMap, poses: Sequence[Pose]) -> Iterator[ViewPair]:
    """Yields both frames at each pose where ViZDoom lets the player stand. Each simulator finds the height itself."""
    with open_viewer(loaded.wad, loaded.map.name) as viewer:
        for pose in poses:
            actual, view = viewer.view(pose)
            if view is not None and np.array_equal(actual.position[:2], np.round(pose[:2])):
                frame = loaded.world.render(state_at(loaded, actual.pose, float(actual.tick)))
                yield ViewPair(actual.pose, jax.device_get(frame), view)


def score_view(ours: Frame, reference: View) -> ViewScore | None:
    """Scores one view, or returns None if sprites and sky leave no whole block."""
    semantic = np.asarray(ours.semantic)
    both_show_sky = (semantic == Semantic.SKY) & reference.sky
    mask = (semantic <= Semantic.CEILING) & ~reference.sprites & ~both_show_sky
    block_mask = _block_means(mask[..., None])[..., 0] == 1
    if not block_mask.any():
        return None

    depth_error = np.abs(np.minimum(np.asarray(ours.depth), MAX_DEPTH) - reference.depth)
    is_depth_correct = depth_error <= np.maximum(_DEPTH_TOLERANCE, _RELATIVE_DEPTH_TOLERANCE * reference.depth)

    rgb = np.asarray(ours.rgb)
    blocks = _block_means(rgb)[block_mask].ravel()
    reference_blocks = _block_means(reference.rgb)[block_mask].ravel()
    squared_error = max(np.mean((blocks - reference_blocks) ** 2), 255**2 / 10 ** (_MAX_PSNR / 10))
    if min(blocks.var(), reference_blocks.var()) < _EPSILON:
        correlation = float(np.array_equal(blocks, reference_blocks))
    else:
        correlation = float(np.corrcoef(blocks, reference_blocks)[0, 1])
    is_identical = (rgb == reference.rgb).all(axis=-1)
    return ViewScore(
        depth=float(is_depth_correct[mask].mean()),
        psnr=float(10 * np.log10(255**2 / squared_error)),
        correlation=correlation,
        brightness=float(rgb[mask].mean()),
        reference_brightness=float(reference.rgb[mask].mean()),
        identical=float(is_identical[mask].mean()),
        unmasked_identical=float(is_identical.mean()),
    )


def difference_sheet(pairs: Sequence[ViewPair], columns: int = 6) -> UInt8[np.ndarray, "height width 3"]:
    """Tiles views in groups of three rows: ours, ViZDoom's, and four times their difference."""
    frames = []
    for first in range(0, len(pairs), columns):
        rows = np.zeros((3, min(columns, len(pairs)), *pairs[0].reference.rgb.shape), np.uint8)
        for column, (_, ours, reference) in enumerate(pairs[first : first + columns]):
            difference = 4 * np.abs(np.asarray(ours.rgb, int) - reference.rgb)
            rows[:, column] = [ours.rgb, reference.rgb, np.minimum(difference, 255)]
        frames += list(rows)
    return tile(np.concatenate(frames), columns)


def _block_means(image: np.ndarray) -> Float[np.ndarray, "rows columns channels"]:
    height, width, channels = image.shape
    blocks = image.reshape(height // _BLOCK_SIDE, _BLOCK_SIDE, width // _BLOCK_SIDE, _BLOCK_SIDE, channels)
    return blocks.mean(axis=(1, 3))
