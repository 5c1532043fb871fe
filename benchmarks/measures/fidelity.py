"""Frames, walks and containment on one map, and their figures over many."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from measures.containment import Containment, check_containment
from measures.frames import FrameTests, Score, ViewPair, score, view_pairs
from measures.sites import Site, standing_poses
from measures.walks import LATE, MOST_ERROR, SOON, WalkScore, score_walks


@dataclasses.dataclass(frozen=True)
class Measurement:
    name: str
    views: list[Score]
    walks: list[WalkScore]
    containment: Containment
    unscored: int  # poses at which the engine would not stand, or showed only sprites and sky
    worst: ViewPair | None  # the view with the lowest PSNR


def measure(site: Site, *, views: int, walks: int, ticks: int, seed: int) -> Measurement:
    """A map's draws depend only on the seed and its name, so it gets the same figures alone as in a table."""
    name = f"{site.wad.stem}/{site.map.name}"
    for_views, for_walks, for_ticks = np.random.default_rng([seed, zlib.crc32(name.encode())]).spawn(3)
    pairs = view_pairs(site, standing_poses(site, views, for_views)) if views else ()
    scored = [(found, pair) for pair in pairs if (found := score(pair.ours, pair.engine))]
    walked = score_walks(site, standing_poses(site, walks, for_walks), for_walks) if walks else []
    return Measurement(
        name=name,
        views=[found for found, _ in scored],
        walks=walked,
        containment=check_containment(site, ticks, for_ticks),
        unscored=views + walks - len(scored) - len(walked),
        worst=min(scored, key=lambda entry: entry[0].psnr)[1] if scored else None,
    )


def summarise(measurements: Sequence[Measurement]) -> dict[str, Any]:
    """Pools every view and walk. `failed` names the targets that are missed."""
    views = [view for one in measurements for view in one.views]
    walks = [walk for one in measurements for walk in one.walks]
    containment = Containment(*np.sum([one.containment for one in measurements], axis=0).tolist())
    figures: dict[str, Any] = containment._asdict() | {"unscored": sum(one.unscored for one in measurements)}
    failed = ["containment"] if containment.crossings or containment.outside else []
    if views:
        tests = FrameTests.of(views)
        figures |= tests._asdict() | {"shallow_views": sum(view.depth < 0.9 for view in views)}
        failed += tests.failed
    if walks:
        soon, late, crossed = np.array(walks).T
        figures |= {"walks": len(walks), "crossed_special": int(crossed.sum())}
        for ticks, errors in ((SOON, soon), (LATE, late)):
            figures[f"error_{ticks}"] = float(np.median(errors))
            figures[f"error_{ticks}_quantiles"] = {str(q): float(np.percentile(errors, q)) for q in (25, 75, 90)}
            failed += [f"error after {ticks} ticks"] * bool(np.median(errors) > MOST_ERROR[ticks])
        for label, chosen in (("crossing", crossed == 1), ("not_crossing", crossed == 0)):
            figures[f"error_{LATE}_{label}"] = float(np.median(late[chosen])) if chosen.any() else None
    return figures | {"failed": failed}
