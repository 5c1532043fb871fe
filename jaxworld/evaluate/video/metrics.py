"""The list of metrics, and how per-frame scores become values with bootstrap confidence intervals."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

DIMENSIONS = ("control", "state", "persistence", "latency", "picture")

_BOOTSTRAP_SAMPLES = 1000
_INTERVAL_PERCENTILES = (2.5, 97.5)
_TIME_SPANS = 6


class Metric(NamedTuple):
    """How one metric is grouped, ranked and displayed."""

    dimension: str
    title: str
    unit: str  # "%" marks a share from 0 to 1, which is displayed as a percentage
    higher_is_better: bool

    def show(self, value: float) -> str:
        """Formats a value for a table."""
        if self.unit == "%":
            return f"{100 * value:.1f}%"
        if value >= 1000:
            return f"{value:,.0f}"
        return f"{value:,.1f}" if value >= 10 else f"{value:,.3f}"

    @property
    def label(self) -> str:
        """The title, with the unit if values are displayed without it."""
        return self.title if self.unit in ("%", "") else f"{self.title} ({self.unit})"


# docs/judging.md defines each of these.
METRICS = {
    "action_following": Metric("control", "Action following", "%", True),
    "flow_mse": Metric("control", "Flow-MSE", "px\u00b2", False),
    "count": Metric("state", "Count accuracy", "%", True),
    "alive_or_dead": Metric("state", "Alive-or-dead accuracy", "%", True),
    "points": Metric("state", "Tracked points aligned", "%", True),
    "ghosts": Metric("state", "Monsters in an empty view", "%", False),
    "flashes": Metric("state", "True flashes drawn", "%", True),
    "dry_flashes": Metric("state", "Flashes with an empty gun", "%", False),
    "looks_away": Metric("persistence", "Looks away", "%", True),
    "stays_dead": Metric("persistence", "Still dead on looking back", "%", True),
    "return_psnr": Metric("persistence", "PSNR on looking back", "dB", True),
    "resumes": Metric("persistence", "Same frames after loading", "%", True),
    "save_size": Metric("persistence", "Size of a save", "kB", False),
    "frame_time": Metric("latency", "A frame", "ms", False),
    "response_time": Metric("latency", "From an action to its frame", "ms", False),
    "psnr": Metric("picture", "PSNR", "dB", True),
    "ssim": Metric("picture", "SSIM", "", True),
}


class Scores(NamedTuple):
    """One metric's scores. Its value is the sum of `totals` over the sum of `weights`.

    A metric that has no course in time, such as latency, has no axis of frames.
    """

    totals: Float[np.ndarray, "clips *frames"]  # the sum of the scores of the items that were evaluated
    weights: Float[np.ndarray, "clips *frames"]  # the number of those items

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Scores":
        """Returns scores with nothing evaluated yet, to be filled by `put`."""
        return cls(np.zeros(shape), np.zeros(shape))

    @classmethod
    def from_values(cls, values: Any, mask: Any = True) -> "Scores":
        """Returns the scores of one item for each value, counting only those where `mask` is true."""
        mask = np.broadcast_to(mask, np.shape(values))
        return cls(np.multiply(values, mask, dtype=float), mask.astype(float))

    def put(self, index: tuple[int, ...], total: float, weight: float) -> None:
        """Sets one frame's score in place."""
        self.totals[index] = total
        self.weights[index] = weight

    def masked(self, mask: Any) -> "Scores":
        """Returns the scores without those where `mask` is false."""
        return Scores(self.totals * mask, self.weights * mask)

    def bootstrap(self) -> Float[np.ndarray, " samples"]:
        """Returns the value for resamples of the clips. Every model gets the same resamples, so that they pair up."""
        clips = len(self.totals)
        indices = np.random.default_rng(0).integers(clips, size=(_BOOTSTRAP_SAMPLES, clips))
        totals = self.totals.reshape(clips, -1).sum(axis=1)[indices].sum(axis=1)
        weights = self.weights.reshape(clips, -1).sum(axis=1)[indices].sum(axis=1)
        return totals[weights > 0] / weights[weights > 0]

    def summary(self) -> dict[str, Any] | None:
        """Returns the value, its 95% interval and the number of items, or None if nothing was evaluated."""
        if not self.weights.any():
            return None
        return {
            "value": float(self.totals.sum() / self.weights.sum()),
            "interval": np.percentile(self.bootstrap(), _INTERVAL_PERCENTILES).tolist(),
            "asked": int(self.weights.sum()),
        }

    def over_time(self) -> list[dict[str, Any]]:
        """Returns a summary for each of a few spans of frames, with the span's first and last frame counted from 1."""
        frames = self.totals.shape[1] if self.totals.ndim > 1 else 0
        if not frames:
            return []
        summaries = []
        for span in np.array_split(np.arange(frames), min(_TIME_SPANS, frames)):
            if summary := Scores(self.totals[:, span], self.weights[:, span]).summary():
                summaries.append({"frames": [int(span[0]) + 1, int(span[-1]) + 1]} | summary)
        return summaries


def beats(scores: Scores, other: Scores, metric: Metric, margin: float = 0.0) -> bool:
    """Returns whether `scores` is better by more than `margin`, over the whole 95% interval of a paired bootstrap."""
    sign = 1 if metric.higher_is_better else -1
    advantage = (scores.bootstrap() - other.bootstrap()) * sign
    return bool(len(advantage) and np.percentile(advantage, _INTERVAL_PERCENTILES[0]) > margin)
