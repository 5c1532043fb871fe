"""Measures how long a world takes to load and to compile, and the peak memory of a rollout with frames.

Each run is a new process with no compilation cache. ViZDoom's start and memory on the same map stand beside them.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np
import psutil
import tyro

import jaxworld as jw
from batches import frame_sum
from jaxworld.vizdoom.process import import_vizdoom, run_game
from published import read_experiment

CONFIG = read_experiment("footprint")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/footprint.toml."""

    world: str = CONFIG["world"]
    monsters: bool = False
    resolution: tuple[int, int] = tuple(CONFIG["resolution"])
    runs: tuple[tuple[int, int], ...] = tuple(map(tuple, CONFIG["runs"]))
    repeat: int = CONFIG["repeat"]
    rounds: int = CONFIG["rounds"]


def digging_policy(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """Presses random keys while looking at the ground ahead, so that it digs and places voxels all the time."""
    return jw.random_policy(world, state, key).replace(pitch=(-0.8 - state.entities.pitch[0]) / 4)


def measure(options: Options, batch: int, steps: int) -> tuple[float, float, float]:
    """Returns the seconds to load, the seconds to trace and compile the reset and the rollout, and the peak in GB."""
    jax.config.update("jax_enable_compilation_cache", False)
    compile_spans: list[tuple[float, float]] = []

    def note_span(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if "/compile/" in event:
            compile_spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note_span)
    start = time.perf_counter()
    world = jax.block_until_ready(jw.make(options.world, resolution=options.resolution, monsters=options.monsters))
    load_seconds = time.perf_counter() - start
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))
    digs = "digging" in world.stages
    policy = digging_policy if digs else jw.random_policy
    states, _ = jax.block_until_ready(
        jw.rollout(world, states, policy, jax.random.key(1), steps=steps, repeat=options.repeat, record=frame_sum)
    )
    if digs:
        edits = states.entities.attributes["dug"] + states.entities.attributes["placed"]
        print(f"Edits in a world: {edits.min():.0f} to {edits.max():.0f}", file=sys.stderr)
    return load_seconds, _union_length(compile_spans), peak_gigabytes()


def _union_length(spans: list[tuple[float, float]]) -> float:
    """Returns the time that some spans cover. They may nest or overlap."""
    total = 0.0
    covered_until = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    return total


def peak_gigabytes() -> float:
    """Returns this process's peak resident memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure_vizdoom(options: Options) -> tuple[float, float]:
    """Returns the seconds that one ViZDoom process takes to start, and its memory in GB."""
    iwad, map_name = options.world.split("/")
    game = import_vizdoom().DoomGame()
    game.set_doom_game_path(iwad)
    game.set_doom_map(map_name)
    earlier_children = set(psutil.Process().children())
    start = time.perf_counter()
    with run_game(game, options.world):
        # The watchdog that `run_game` starts is a child too, but not a part of ViZDoom.
        processes = [
            child for child in set(psutil.Process().children()) - earlier_children if child.name() == "vizdoom"
        ]
        return time.perf_counter() - start, sum(process.memory_info().rss for process in processes) / 1e9


def main(options: Options) -> None:
    """Prints a row for each run."""
    print(f"{options.world}, mean ± standard deviation of {options.rounds} rounds, jax {jax.__version__}.\n")
    print("| worlds | steps | load, s | compile, s | peak, GB |\n|", "--- |" * 5)
    for batch, steps in options.runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            rounds = np.array([pool.submit(measure, options, batch, steps).result() for _ in range(options.rounds)])
        cells = [f"{column.mean():.2f} ± {column.std():.2f} |" for column in rounds.T]
        print(f"| {batch:,} | {steps} |", *cells, flush=True)
    if options.world.startswith("freedoom"):
        seconds, gigabytes = measure_vizdoom(options)
        print(f"\nOne ViZDoom process starts in {seconds:.2f} s and holds {gigabytes:.2f} GB.")


if __name__ == "__main__":
    main(tyro.cli(Options))
