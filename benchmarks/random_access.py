"""Measures the windows a second that a recording serves in shuffled order, alone and through Grain, and its exports.

Rates are per second of CPU time over all threads, so they are those of one core.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grain
import numpy as np

import jaxworld as jw
from jaxworld.record import record
from jaxworld.storage.recordings.datasets import WindowDataset
from jaxworld.storage.recordings.exporting import export_recording
from published import read_experiment

CONFIG = read_experiment("random_access")


def make_recording(scratch: Path) -> jw.Recording:
    """Records a few episodes, and repeats them up to the configured size."""
    settings = {name: CONFIG[name] for name in ("engine", "resolution", "channels", "buttons", "episodes", "repeat")}
    played = record(CONFIG["world"], scratch / "played", **settings)
    episodes = list(played)
    # Joined, so that growing the recording does not take longer than reading it.
    names = played.fields.keys() - {"is_terminal"}
    joined = {name: np.concatenate([episode[name] for episode in episodes]) for name in names}
    joined["action_index"] = np.maximum(joined["action_index"], 0)
    recorder = jw.Recorder(scratch / "grown", played.about)
    while len(recorder) * played.rows < CONFIG["rows"]:
        recorder.add(joined)
    return jw.Recording(scratch / "grown")


def indexed_batches(dataset: WindowDataset) -> Iterator[Any]:
    """Yields lists of random windows."""
    rng = np.random.default_rng(0)
    while True:
        yield [dataset[index] for index in rng.integers(len(dataset), size=CONFIG["batch"])]


def grain_batches(dataset: WindowDataset) -> Iterator[Any]:
    """Returns Grain's iterator over shuffled batches. It has no threads, so it cannot read ahead of the clock."""
    batches = grain.MapDataset.source(dataset).shuffle(0).repeat().batch(CONFIG["batch"])
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=0)))


def measure_windows(batches: Iterator[Any]) -> str:
    """Returns the windows a CPU second."""
    next(batches)
    rates = []
    for _ in range(CONFIG["rounds"]):
        count = 0
        start = time.process_time()
        while (elapsed := time.process_time() - start) < CONFIG["seconds"]:
            next(batches)
            count += CONFIG["batch"]
        rates.append(count / elapsed)
    return _format_rates(rates)


def measure_export(recording: jw.Recording, out: Path) -> str:
    """Returns the rows a CPU second, for frames, actions and rewards."""
    rates = []
    for _ in range(CONFIG["rounds"]):
        start = time.process_time()
        export_recording(recording, out, fields=[], overwrite=True)
        rates.append(recording.rows / (time.process_time() - start))
    return _format_rates(rates)


def _format_rates(values: list[float]) -> str:
    return f"{np.mean(values):,.0f} ± {np.std(values):,.0f}"


def main() -> None:
    """Prints a row for each kind of window, and a line for each export."""
    with tempfile.TemporaryDirectory() as scratch:
        recording = make_recording(Path(scratch))
        print(f"{recording.rows:,} rows. Mean ± standard deviation of {CONFIG['rounds']} rounds.\n")
        print("| Window | Fields | By index | Through Grain |\n|---|---|---|---|")
        for name, case in CONFIG["cases"].items():
            dataset = recording.window_dataset(**case)
            rates = [measure_windows(indexed_batches(dataset)), measure_windows(grain_batches(dataset))]
            print(f"| {name} | {len(dataset.recording.fields)} | {' | '.join(rates)} |", flush=True)
        for name in ("export.h5", "export"):
            print(f"Writing {name} takes {measure_export(recording, Path(scratch, name))} rows a second.", flush=True)


if __name__ == "__main__":
    main()
