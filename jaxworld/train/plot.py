"""A picture of a run's metrics."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxworld.storage.atomic import write_bytes
from jaxworld.train.metrics import AXES, Row

PLOT = "progress.png"

_FIRST = ("return", "length", "loss", "entropy")
_COLUMNS = 3
_MEAN_POINTS = 60


def write_plot(path: Path, rows: Sequence[Row], title: str) -> None:
    """A panel for each metric, with every update faint behind a mean."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    logged = dict.fromkeys(name for row in rows for name in row if name not in AXES)
    names = [name for name in _FIRST if name in logged] + [name for name in logged if name not in _FIRST]
    if not names:
        return
    columns, lines = min(len(names), _COLUMNS), math.ceil(len(names) / _COLUMNS)
    figure = Figure(figsize=(4 * columns, 2.6 * lines + 0.4), layout="tight")
    figure.suptitle(title, parse_math=False)
    steps = np.array([row["steps"] for row in rows], float)
    for number, name in enumerate(names, 1):
        values = np.array([row.get(name) for row in rows], float)
        known = np.isfinite(values)
        axes = figure.add_subplot(lines, columns, number, xlabel="steps", xlim=(0, steps[-1]))
        axes.set_title(name, parse_math=False)
        axes.plot(steps[known], values[known], color="C0", alpha=0.25, linewidth=0.8)
        axes.plot(_means(steps[known]), _means(values[known]), color="C0", marker="." if known.sum() < 10 else "")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    write_bytes(path, picture.getvalue())


def _means(values: Float[np.ndarray, " updates"]) -> list[float]:
    return [part.mean() for part in np.array_split(values, _MEAN_POINTS) if part.size]
