"""The measures, and how marks become figures with intervals."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

DIMENSIONS = ("control", "state", "persistence", "latency", "picture")

_RESAMPLES, _SPANS = 1000, 6
_TAILS = (2.5, 97.5)


class Measure(NamedTuple):
    dimension: str
    title: str
    unit: str  # a share, which is shown as a percentage, has "%"
    higher: bool  # is better

    def show(self, value: float) -> str:
        return (
            f"{100 * value:.1f}%"
            if self.unit == "%"
            else f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 3}f}"
        )

    @property
    def label(self) -> str:
        return self.title if self.unit in ("%", "") else f"{self.title} ({self.unit})"


MEASURES = {
    "action_following": Measure("control", "Action following", "%", True),
    "flow_mse": Measure("control", "Flow-MSE", "px\u00b2", False),
    "count": Measure("state", "Count accuracy", "%", True),
    "alive_or_dead": Measure("state", "Alive-or-dead accuracy", "%", True),
    "points": Measure("state", "Tracked points aligned", "%", True),
    "ghosts": Measure("state", "Monsters in an empty view", "%", False),
    "flashes": Measure("state", "True flashes drawn", "%", True),
    "dry_flashes": Measure("state", "Flashes with an empty gun", "%", False),
    "looks_away": Measure("persistence", "Looks away", "%", True),
    "stays_dead": Measure("persistence", "Still dead on looking back", "%", True),
    "return_psnr": Measure("persistence", "PSNR on looking back", "dB", True),
    "resumes": Measure("persistence", "Same frames after loading", "%", True),
    "save_size": Measure("persistence", "Size of a save", "kB", False),
    "frame_time": Measure("latency", "A frame", "ms", False),
    "response_time": Measure("latency", "From an action to its frame", "ms", False),
    "psnr": Measure("picture", "PSNR", "dB", True),
    "ssim": Measure("picture", "SSIM", "", True),
}


class Marks(NamedTuple):
    """A figure is the sum of the scores over the sum of the questions. One with no course in time has no frames."""

    score: Float[np.ndarray, "clips *frames"]
    asked: Float[np.ndarray, "clips *frames"]

    @classmethod
    def of(cls, values: Any, asked: Any = True) -> "Marks":
        asked = np.broadcast_to(asked, np.shape(values))
        return cls(np.multiply(values, asked, dtype=float), asked.astype(float))

    def only(self, where: Any) -> "Marks":
        return Marks(self.score * where, self.asked * where)

    def resampled(self) -> Float[np.ndarray, " resamples"]:
        """The figure for clips drawn with replacement: the same draws for every model, so that they pair."""
        score, asked = (one.reshape(len(one), -1).sum(1) for one in self)
        draws = np.random.default_rng(0).integers(len(score), size=(_RESAMPLES, len(score)))
        score, asked = score[draws].sum(1), asked[draws].sum(1)
        return score[asked > 0] / asked[asked > 0]

    def figure(self) -> dict[str, Any] | None:
        """None if nothing was asked."""
        if not self.asked.any():
            return None
        interval = np.percentile(self.resampled(), _TAILS).tolist()
        return {
            "value": float(self.score.sum() / self.asked.sum()),
            "interval": interval,
            "asked": int(self.asked.sum()),
        }

    def over_time(self) -> list[dict[str, Any]]:
        """The figure for each of a few spans of frames, which count from 1."""
        frames = self.score.shape[1] if self.score.ndim > 1 else 0
        spans = np.array_split(np.arange(frames), min(_SPANS, frames)) if frames else []
        figures = ((span, Marks(self.score[:, span], self.asked[:, span]).figure()) for span in spans)
        return [{"frames": [int(span[0]) + 1, int(span[-1]) + 1]} | figure for span, figure in figures if figure]


def beats(marks: Marks, other: Marks, measure: Measure, margin: float = 0.0) -> bool:
    """Whether the whole interval of the difference, clip by clip, is on the better side of the margin."""
    lead = (marks.resampled() - other.resampled()) * (1 if measure.higher else -1)
    return bool(len(lead) and np.percentile(lead, _TAILS[0]) > margin)
