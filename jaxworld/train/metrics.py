"""A run's metrics: the JSON Lines log, and the TensorBoard file and the plot that are derived from it."""

import io
import json
import math
import os
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxworld.errors import warn
from jaxworld.storage.atomic import clean_up_interrupted_writes, wrap_os_errors, write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS_FILE = "metrics.jsonl"
TENSORBOARD_FOLDER = "tensorboard"
PLOT_FILE = "progress.png"
_EVENTS_FILE = "events.out.tfevents.{}.jaxworld"

PROGRESS_KEYS = ("update", "steps", "seconds")  # the loop adds these to a learner's metrics

_FIRST_PANELS = ("return", "length", "loss", "entropy")
_MAX_PLOT_COLUMNS = 3
_SMOOTHED_POINTS = 60

MetricsRow = dict[str, Any]  # one update's metrics, with None for NaN


def metrics_to_json(metrics: Mapping[str, float]) -> MetricsRow:
    """Replaces NaN and infinity, which JSON lacks, with None."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def read_metrics(folder: Path) -> list[MetricsRow]:
    """Returns the metrics of each update that a run has logged. A line that a kill cut short is skipped."""
    path = folder / METRICS_FILE
    with wrap_os_errors(path, "read"):
        lines = path.read_bytes().splitlines() if path.exists() else []
    rows = []
    for line in lines:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if _is_valid_row(row):
            rows.append(row)
    return rows


def _is_valid_row(row: Any) -> bool:
    if not isinstance(row, dict) or not all(isinstance(value, int | float | None) for value in row.values()):
        return False
    return all(row.get(key) is not None for key in PROGRESS_KEYS)


class MetricsLog:
    """Appends each update's metrics to `metrics.jsonl` and to a TensorBoard file.

    It keeps no file open, so it needs no closing, and a group of any size has enough file descriptors.

    Args:
        folder: The run's folder.
        start_time: The Unix time at which the run first began.
    """

    def __init__(self, folder: Path, start_time: float) -> None:
        self._folder = folder
        self._start_time = start_time
        self._jsonl_path = folder / METRICS_FILE
        # A running TensorBoard reads each file once, in order of name, so a restart must write to a new name.
        self._events_path = folder / TENSORBOARD_FOLDER / _EVENTS_FILE.format(f"{time.time():.6f}")

    def rewind(self, updates: int) -> None:
        """Rewrites both files with only the first `updates` updates. Those after the checkpoint will run again."""
        rows = [row for row in read_metrics(self._folder) if row["update"] <= updates]
        if len(rows) < updates:
            warn(f"{self._jsonl_path} has lost {updates - len(rows):,} of its {updates:,} lines. Training goes on.")
        write_bytes(self._jsonl_path, _encode_lines(rows))

        events_folder = self._events_path.parent
        with wrap_os_errors(self._events_path, "written"):
            events_folder.mkdir(exist_ok=True)
            clean_up_interrupted_writes(events_folder)
            for old_file in events_folder.glob(_EVENTS_FILE.format("*")):
                old_file.unlink()
        header = _encode_event(wall_time=self._start_time, file_version="brain.Event:2")
        write_bytes(self._events_path, header + self._encode_events(rows))

    def append(self, row: MetricsRow) -> None:
        """Logs one update."""
        _append_bytes(self._jsonl_path, _encode_lines([row]))
        _append_bytes(self._events_path, self._encode_events([row]))

    def flush(self) -> None:
        """Syncs both files to disk. Call it before a checkpoint, which relies on the earlier lines being there."""
        for path in (self._jsonl_path, self._events_path):
            with wrap_os_errors(path, "written"), path.open("ab") as file:
                os.fsync(file.fileno())

    def _encode_events(self, rows: Iterable[MetricsRow]) -> bytes:
        events = []
        for row in rows:
            wall_time = self._start_time + row["seconds"]
            events.append(_encode_event(wall_time=wall_time, step=int(row["steps"]), summary=_make_summary(row)))
        return b"".join(events)


def _append_bytes(path: Path, data: bytes) -> None:
    with wrap_os_errors(path, "written"), path.open("ab") as file:
        file.write(data)


def _encode_lines(rows: Iterable[MetricsRow]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _make_summary(row: MetricsRow) -> dict[str, Any]:
    scalars = {name: value for name, value in row.items() if name not in PROGRESS_KEYS and value is not None}
    return {"value": [{"tag": name, "simple_value": value} for name, value in scalars.items()]}


def _encode_event(**fields: Any) -> bytes:
    """Encodes one TensorBoard event as a TFRecord: its length and then its bytes, each followed by a checksum.

    tensorboardX's own writer is not used, because it writes from a thread, which hangs on a full disk.
    """
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    length = struct.pack("<Q", len(event))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, event))


def write_plot(path: Path, rows: Sequence[MetricsRow], title: str, x_label: str = "steps") -> None:
    """Writes a PNG with a panel for each metric. Writes nothing if there are no metrics yet."""
    from matplotlib.figure import Figure

    logged = dict.fromkeys(name for row in rows for name in row if name not in PROGRESS_KEYS)
    names = [name for name in _FIRST_PANELS if name in logged] + [name for name in logged if name not in _FIRST_PANELS]
    if not names:
        return
    num_columns = min(len(names), _MAX_PLOT_COLUMNS)
    num_rows = math.ceil(len(names) / _MAX_PLOT_COLUMNS)
    figure = Figure(figsize=(4 * num_columns, 2.6 * num_rows + 0.4), layout="tight")
    figure.suptitle(title, parse_math=False)
    steps = np.array([row["steps"] for row in rows], float)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(num_rows, num_columns, number, xlabel=x_label, xlim=(0, steps[-1]))
        axes.set_title(name, parse_math=False)
        _plot_metric(axes, steps, np.array([row.get(name) for row in rows], float))
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    write_bytes(path, png.getvalue())


def _plot_metric(axes: "Axes", steps: Float[np.ndarray, " updates"], values: Float[np.ndarray, " updates"]) -> None:
    """Draws every update's value faintly, behind a smoothed curve."""
    from matplotlib.ticker import EngFormatter

    has_value = np.isfinite(values)
    steps = steps[has_value]
    values = values[has_value]
    axes.plot(steps, values, color="C0", alpha=0.25, linewidth=0.8)
    axes.plot(_bin_means(steps), _bin_means(values), color="C0", marker="." if len(values) < 10 else "")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)


def _bin_means(values: Float[np.ndarray, " updates"]) -> list[float]:
    return [chunk.mean() for chunk in np.array_split(values, _SMOOTHED_POINTS) if chunk.size]
