"""Runs the frame, walk and containment checks on one map, and pools the results of many."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from measures.containment import Containment, check_containment
from measures.frames import FrameMetrics, ViewPair, ViewScore, score_view, view_pairs
from measures.maps import LoadedMap, sample_poses
from measures.walks import LONG_HORIZON, MAX_MEDIAN_ERROR, SHORT_HORIZON, WalkScore, score_walks


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The results on one map."""

    name: str
    views: list[ViewScore]
    walks: list[WalkScore]
    containment: Containment
    unscored: int  # poses at which ViZDoom's player could not stand, or saw only sprites and sky
    worst: ViewPair | None  # the view with the lowest PSNR


def measure_map(loaded: LoadedMap, *, views: int, walks: int, ticks: int, seed: int) -> Measurement:
    """Measures one map. Its randomness depends only on the seed and its name, so it scores alike in any table."""
    name = f"{loaded.wad.stem}/{loaded.map.name}"
    view_rng, walk_rng, containment_rng = np.random.default_rng([seed, zlib.crc32(name.encode())]).spawn(3)
    pairs = view_pairs(loaded, sample_poses(loaded, views, view_rng)) if views else ()
    scored_pairs = [(score, pair) for pair in pairs if (score := score_view(pair.ours, pair.reference))]
    walk_scores = score_walks(loaded, sample_poses(loaded, walks, walk_rng), walk_rng) if walks else []
    return Measurement(
        name=name,
        views=[score for score, _ in scored_pairs],
        walks=walk_scores,
        containment=check_containment(loaded, ticks, containment_rng),
        unscored=views + walks - len(scored_pairs) - len(walk_scores),
        worst=min(scored_pairs, key=lambda entry: entry[0].psnr)[1] if scored_pairs else None,
    )


def summarise(measurements: Sequence[Measurement]) -> dict[str, Any]:
    """Pools every view and every walk. The key "failed" lists the targets that are missed."""
    views = [view for measurement in measurements for view in measurement.views]
    walks = [walk for measurement in measurements for walk in measurement.walks]
    containment = Containment(*np.sum([measurement.containment for measurement in measurements], axis=0).tolist())
    summary: dict[str, Any] = containment._asdict()
    summary["unscored"] = sum(measurement.unscored for measurement in measurements)
    failed = ["containment"] if containment.crossings or containment.outside else []
    if views:
        metrics = FrameMetrics.from_scores(views)
        summary |= metrics._asdict()
        summary["shallow_views"] = sum(view.depth < 0.9 for view in views)
        failed += metrics.failed
    if walks:
        short_errors, long_errors, crossed_special = np.array(walks).T
        summary["walks"] = len(walks)
        summary["crossed_special"] = int(crossed_special.sum())
        for horizon, errors in ((SHORT_HORIZON, short_errors), (LONG_HORIZON, long_errors)):
            summary[f"error_{horizon}"] = float(np.median(errors))
            summary[f"error_{horizon}_quantiles"] = {str(q): float(np.percentile(errors, q)) for q in (25, 75, 90)}
            if np.median(errors) > MAX_MEDIAN_ERROR[horizon]:
                failed.append(f"error after {horizon} ticks")
        for label, mask in (("crossing", crossed_special == 1), ("not_crossing", crossed_special == 0)):
            summary[f"error_{LONG_HORIZON}_{label}"] = float(np.median(long_errors[mask])) if mask.any() else None
    return summary | {"failed": failed}
