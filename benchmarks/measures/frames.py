"""Four tests of our frames against the engine's. Raw PSNR is not one, as a shift of half a pixel ruins it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.frame import Frame, Semantic
from jaxworld.storage.media import tile
from jaxworld.vizdoom.buffers import FARTHEST_DEPTH
from jaxworld.vizdoom.maps import Pose, View, open_viewer
from measures.sites import Site, stand

DEPTH_UNITS, DEPTH_SHARE = 16.0, 0.05  # a depth is right if it is within either
BLOCK = 4  # pixels a side
BEST_PSNR = 60.0  # dB, given to equal pictures too
_FLAT = 1e-6  # a variance below which a picture is of one colour


class ViewPair(NamedTuple):
    pose: Pose
    ours: Frame
    engine: View


class Score(NamedTuple):
    """One view, without the pixels in which either frame shows a sprite, or both show the sky."""

    depth: float  # the share of pixels with the right depth
    psnr: float  # dB, of the blocks' means
    correlation: float  # of the blocks' means
    brightness: float  # the mean of ours, and
    engine_brightness: float
    identical: float  # the share of pixels with the very same colour
    unmasked_identical: float  # the same over the whole frame, sprites and sky included


class FrameTests(NamedTuple):
    views: int
    mean_depth: float
    worst_depth: float
    median_psnr: float
    low_correlation: float  # the 10th percentile
    brightness: float  # ours over the engine's
    identical: float
    unmasked_identical: float

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "FrameTests":
        each = Score(*np.array(scores).T)
        return cls(
            len(scores),
            float(np.mean(each.depth)),
            float(np.min(each.depth)),
            float(np.median(each.psnr)),
            float(np.percentile(each.correlation, 10)),
            float((np.mean(each.brightness) + _FLAT) / (np.mean(each.engine_brightness) + _FLAT)),
            float(np.mean(each.identical)),
            float(np.mean(each.unmasked_identical)),
        )

    @property
    def failed(self) -> list[str]:
        """The tests in which this falls short of what a right renderer gets."""
        passed = {
            "mean depth": self.mean_depth >= 0.975,
            "worst depth": self.worst_depth >= 0.9,
            "PSNR": self.median_psnr >= 34,
            "correlation": self.low_correlation >= 0.94,
            "brightness": abs(self.brightness - 1) <= 0.05,
        }
        return [name for name, passes in passed.items() if not passes]


def view_pairs(site: Site, poses: Sequence[Pose]) -> Iterator[ViewPair]:
    """Both frames at each pose at which the engine lets the player stand. Each simulator finds the height itself."""
    with open_viewer(site.wad, site.map.name) as viewer:
        for wanted in poses:
            stands, view = viewer.view(wanted)
            if view is not None and np.array_equal(stands.position[:2], np.round(wanted[:2])):
                pose = stands.pose
                yield ViewPair(pose, jax.device_get(site.world.render(stand(site, pose, float(stands.tick)))), view)


def score(ours: Frame, engine: View) -> Score | None:
    """None if sprites and sky leave no whole block."""
    semantic = np.asarray(ours.semantic)
    kept = (semantic <= Semantic.CEILING) & ~engine.sprites & ~((semantic == Semantic.SKY) & engine.sky)
    whole = _blocks(kept[..., None])[..., 0] == 1
    if not whole.any():
        return None
    rgb = np.asarray(ours.rgb)
    error = np.abs(np.minimum(np.asarray(ours.depth), FARTHEST_DEPTH) - engine.depth)
    right = error <= np.maximum(DEPTH_UNITS, DEPTH_SHARE * engine.depth)
    mine, theirs = _blocks(rgb)[whole].ravel(), _blocks(engine.rgb)[whole].ravel()
    squared = max(np.mean((mine - theirs) ** 2), 255**2 / 10 ** (BEST_PSNR / 10))
    flat = min(mine.var(), theirs.var()) < _FLAT
    same = (rgb == engine.rgb).all(axis=-1)
    return Score(
        depth=float(right[kept].mean()),
        psnr=float(10 * np.log10(255**2 / squared)),
        correlation=float(np.array_equal(mine, theirs) if flat else np.corrcoef(mine, theirs)[0, 1]),
        brightness=float(rgb[kept].mean()),
        engine_brightness=float(engine.rgb[kept].mean()),
        identical=float(same[kept].mean()),
        unmasked_identical=float(same.mean()),
    )


def picture(pairs: Sequence[ViewPair], columns: int = 6) -> UInt8[np.ndarray, "height width 3"]:
    """Rows in threes: ours, the engine's, and four times their difference."""
    frames = []
    for first in range(0, len(pairs), columns):
        rows = np.zeros((3, min(columns, len(pairs)), *pairs[0].engine.rgb.shape), np.uint8)
        for column, (_, ours, engine) in enumerate(pairs[first : first + columns]):
            difference = 4 * np.abs(np.asarray(ours.rgb, int) - engine.rgb)
            rows[:, column] = ours.rgb, engine.rgb, np.minimum(difference, 255)
        frames += list(rows)
    return tile(np.concatenate(frames), columns)


def _blocks(image: UInt8[np.ndarray, "h w c"] | Bool[np.ndarray, "h w c"]) -> Float[np.ndarray, "rows columns c"]:
    height, width, channels = image.shape
    return image.reshape(height // BLOCK, BLOCK, width // BLOCK, BLOCK, channels).mean(axis=(1, 3))
