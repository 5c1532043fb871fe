"""Measures the rows recorded for each second of CPU time, ViZDoom's and the writer's included."""

import statistics
import tempfile
from dataclasses import dataclass
from typing import Any

import psutil
import tyro

from jaxworld.record import record
from published import read_experiment

CONFIG = read_experiment("recording_games")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/recording_games.toml."""

    cases: tuple[str, ...] = tuple(CONFIG["cases"])
    runs: int = CONFIG["runs"]
    seed: int = CONFIG["seed"]


def _cpu_seconds() -> float:
    parent = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (parent, *parent.children(recursive=True)))


def _measure_rate(seed: int, warm: int, world: str, **arguments: Any) -> float:
    """Returns the rows a CPU second of one recording, without its first `warm` episodes."""
    seconds_at_episode: dict[int, float] = {}

    def note_time(done: int, total: int) -> None:
        seconds_at_episode[done] = _cpu_seconds()

    with tempfile.TemporaryDirectory() as folder:
        recording = record(world, folder, seed=seed, report=note_time, **arguments)
        return recording.lengths[warm:].sum() / (seconds_at_episode[len(recording)] - seconds_at_episode[warm])


def main(options: Options) -> None:
    """Prints a row for each case."""
    print("| case | rows a CPU second: median (least to most) |\n| --- | --- |")
    for case in options.cases:
        rates = [_measure_rate(options.seed + run, **CONFIG["cases"][case]) for run in range(options.runs)]
        print(f"| {case} | {statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
