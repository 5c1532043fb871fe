"""Measures making, memory and speed against the number of mazes in a world.

Each measurement has a new process and an empty cache. Times are CPU time, with that of the compiler's processes.
"""

import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import psutil
import tyro

import jaxworld as jw
from batches import frame_sum
from published import read_experiment

CONFIG = read_experiment("many_levels")
COLUMNS = ("`jw.make`, s", "World, MB", "Peak, MB", "Compiling, s", "Tick, µs", "Frame, µs")
TIMED_CALLS = 5


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/many_levels.toml."""

    levels: tuple[int, ...] = tuple(CONFIG["levels"])
    repeats: int = CONFIG["repeats"]
    doors: int = 0
    size: int = 4


def cpu_seconds() -> float:
    """Returns the CPU time so far of this process and its children."""
    process = psutil.Process()
    children = sum(sum(child.cpu_times()[:2]) for child in process.children(recursive=True))
    own = resource.getrusage(resource.RUSAGE_SELF)
    return own.ru_utime + own.ru_stime + children + sum(process.cpu_times()[2:4])


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """Returns a function's result, and its CPU time."""
    start = cpu_seconds()
    result = jax.block_until_ready(function())
    return result, cpu_seconds() - start


def measure(levels: int, options: Options) -> list[float]:
    """Returns a value for each of COLUMNS."""
    world, making = timed(
        lambda: jw.make("maze", levels=levels, doors=options.doors, size=options.size, resolution=CONFIG["resolution"])
    )
    batch = CONFIG["batch"]
    key = jax.random.key(0)
    reset = jax.jit(jax.vmap(jw.World.reset, (None, 0)))
    render = jax.jit(jax.vmap(frame_sum, (None, 0)))

    def play(states: jw.State) -> jw.State:
        return jw.rollout(world, states, jw.random_policy, key, steps=CONFIG["ticks"])[0]

    def first_results() -> jw.State:
        states = play(reset(world, jax.random.split(key, batch)))
        jax.block_until_ready(render(world, states))
        return states

    states, compiling = timed(first_results)
    tick = min(timed(lambda: play(states))[1] for _ in range(TIMED_CALLS)) / (batch * CONFIG["ticks"])
    frame = min(timed(lambda: [render(world, states) for _ in range(8)])[1] for _ in range(TIMED_CALLS)) / (8 * batch)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(world))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return [making, size / 1e6, peak / 1e6, compiling, tick * 1e6, frame * 1e6]


def measure_in_new_process(levels: int, options: Options) -> list[float]:
    """Runs `measure` with nothing cached."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        return pool.submit(measure, levels, options).result()


def main(options: Options) -> None:
    """Prints a row for each number of levels, with the mean and the standard deviation over the processes."""
    print("| Levels |", " | ".join(COLUMNS), "|\n|", "--- |" * (1 + len(COLUMNS)))
    for levels in options.levels:
        runs = np.array([measure_in_new_process(levels, options) for _ in range(options.repeats)])
        cells = [f"{column.mean():.3g} ± {column.std(ddof=len(runs) > 1):.2g}" for column in runs.T]
        print(f"| {levels:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
