"""How long a world takes to load and to compile, and the most memory that a rollout with frames uses.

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
from jaxworld.vizdoom.process import running, vizdoom
from published import read_published

PUBLISHED = read_published("footprint")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/footprint.toml."""

    world: str = PUBLISHED["world"]
    monsters: bool = False
    resolution: tuple[int, int] = tuple(PUBLISHED["resolution"])
    runs: tuple[tuple[int, int], ...] = tuple(map(tuple, PUBLISHED["runs"]))
    repeat: int = PUBLISHED["repeat"]
    rounds: int = PUBLISHED["rounds"]


def builder(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """Random keys, with its eyes on the ground ahead, so that it digs and places all the time."""
    return jw.random_policy(world, state, key).replace(pitch=(-0.8 - state.entities.pitch[0]) / 4)


def measure(options: Options, batch: int, steps: int) -> tuple[float, float, float]:
    """Seconds to load, seconds to trace and compile the reset and the rollout, and the peak in GB."""
    jax.config.update("jax_enable_compilation_cache", False)
    spans: list[tuple[float, float]] = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: spans.append((start, end)) if "/compile/" in event else None
    )
    start = time.perf_counter()
    world = jax.block_until_ready(jw.make(options.world, resolution=options.resolution, monsters=options.monsters))
    loading = time.perf_counter() - start
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))
    key = jax.random.key(1)
    policy = builder if "digging" in world.stages else jw.random_policy
    states, _ = jax.block_until_ready(
        jw.rollout(world, states, policy, key, steps=steps, repeat=options.repeat, record=frame_sum)
    )
    if policy is builder:
        edits = states.entities.attributes["dug"] + states.entities.attributes["placed"]
        print(
            f"Edits in a world: {edits.min():.0f} to {edits.max():.0f}; refused: {states.overflow.sum()}",
            file=sys.stderr,
        )
    compiling = reached = 0.0
    for start, end in sorted(spans):  # they nest
        compiling, reached = compiling + max(end - max(start, reached), 0), max(reached, end)
    return loading, compiling, peak_gigabytes()


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure_engine(options: Options) -> tuple[float, float]:
    game, (iwad, name) = vizdoom().DoomGame(), options.world.split("/")
    game.set_doom_game_path(iwad)
    game.set_doom_map(name)
    before, start = set(psutil.Process().children()), time.perf_counter()
    with running(game, options.world):
        engines = set(psutil.Process().children()) - before
        return time.perf_counter() - start, sum(engine.memory_info().rss for engine in engines) / 1e9


def main(options: Options) -> None:
    print(f"{options.world}, mean ± standard deviation of {options.rounds} rounds, jax {jax.__version__}.\n")
    print("| worlds | steps | load, s | compile, s | peak, GB |\n|", "--- |" * 5)
    for batch, steps in options.runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            figures = np.array([pool.submit(measure, options, batch, steps).result() for _ in range(options.rounds)])
        print(
            f"| {batch:,} | {steps} |",
            *(f"{column.mean():.2f} ± {column.std():.2f} |" for column in figures.T),
            flush=True,
        )
    if options.world.startswith("freedoom"):
        print("\nOne ViZDoom process starts in {:.2f} s and holds {:.2f} GB.".format(*measure_engine(options)))


if __name__ == "__main__":
    main(tyro.cli(Options))
