"""Rows recorded for each second of CPU time, the engine's and the writer's included."""

import statistics
import tempfile
from dataclasses import dataclass
from typing import Any

import psutil
import tyro

from jaxworld.record import record
from published import read_published

PUBLISHED = read_published("recording_games")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/recording_games.toml."""

    cases: tuple[str, ...] = tuple(PUBLISHED["cases"])
    runs: int = PUBLISHED["runs"]
    seed: int = PUBLISHED["seed"]


def _cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


def _rate(seed: int, warm: int, world: str, **arguments: Any) -> float:
    clock: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        made = record(
            world, folder, seed=seed, report=lambda done, _: clock.update({done: _cpu_seconds()}), **arguments
        )
        return made.lengths[warm:].sum() / (clock[len(made)] - clock[warm])


def main(options: Options) -> None:
    print("| case | rows a CPU second: median (least to most) |\n| --- | --- |")
    for case in options.cases:
        rates = [_rate(options.seed + run, **PUBLISHED["cases"][case]) for run in range(options.runs)]
        print(f"| {case} | {statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
