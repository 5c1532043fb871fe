"""A run's metrics as JSON Lines, and the TensorBoard file that follows from them.

MERGED: A picture of a run's metrics."""

import io
import json
import math
import os
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.errors import warn
from jaxworld.storage.atomic import os_errors, recover, write_bytes

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"
AXES = ("update", "steps", "seconds")  # what the loop adds to a learner's metrics

Row = dict[str, Any]

_EVENTS = "events.out.tfevents.{}.jaxworld"


def as_json(metrics: Mapping[str, float]) -> Row:
    """JSON has no NaN or infinity."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def read_rows(folder: Path) -> list[Row]:
    """One row for each update so far. A line that a kill tore is left out."""
    rows = []
    with os_errors(folder / METRICS, "read"):
        lines = (folder / METRICS).read_bytes().splitlines() if (folder / METRICS).exists() else []
    for line in lines:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        is_numbers = isinstance(row, dict) and all(isinstance(value, int | float | None) for value in row.values())
        if is_numbers and all(row.get(axis) is not None for axis in AXES):
            rows.append(row)
    return rows


class MetricsLog:
    """No file stays open, so a run needs no closing and a group of any size has descriptors enough."""

    def __init__(self, folder: Path, started: float) -> None:
        self.folder, self.started = folder, started
        self.lines = folder / METRICS
        # A TensorBoard that is watching reads each file once and in order of name, so a restart takes a new name.
        self.events = folder / TENSORBOARD / _EVENTS.format(f"{time.time():.6f}")

    def rewind(self, updates: int) -> None:
        """Drops what came after a checkpoint, since those updates will run again."""
        rows = [row for row in read_rows(self.folder) if row["update"] <= updates]
        if len(rows) < updates:
            warn(f"{self.lines} has lost {updates - len(rows):,} of its {updates:,} lines. Training goes on.")
        write_bytes(self.lines, _lines(rows))
        with os_errors(self.events, "written"):
            self.events.parent.mkdir(exist_ok=True)
            recover(self.events.parent)
            for old in self.events.parent.glob(_EVENTS.format("*")):
                old.unlink()
        write_bytes(self.events, _record(wall_time=self.started, file_version="brain.Event:2") + self._records(rows))

    def add(self, row: Row) -> None:
        for path, data in ((self.lines, _lines([row])), (self.events, self._records([row]))):
            with os_errors(path, "written"), path.open("ab") as file:
                file.write(data)

    def flush(self) -> None:
        """Before a checkpoint, which promises that the lines up to it exist."""
        for path in (self.lines, self.events):
            with os_errors(path, "written"), path.open("ab") as file:
                os.fsync(file.fileno())

    def _records(self, rows: Iterable[Row]) -> bytes:
        return b"".join(
            _record(wall_time=self.started + row["seconds"], step=int(row["steps"]), summary=_summary(row))
            for row in rows
        )


def _lines(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _summary(row: Row) -> dict[str, Any]:
    shown = {name: value for name, value in row.items() if name not in AXES and value is not None}
    return {"value": [{"tag": name, "simple_value": value} for name, value in shown.items()]}


def _record(**fields: Any) -> bytes:
    """One event in TensorBoard's framing. tensorboardX's writer works in a thread, which hangs on a full disk."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))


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
