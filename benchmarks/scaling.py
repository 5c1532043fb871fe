"""What a larger batch, more steps, more entities or more map lines cost, in a maze with monsters.

Memory is the arrays of the world and the states, and XLA's own count for the program's results and scratch space. It
leaves out the compiler, which would hide them.
"""

import functools
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxworld as jw
from batches import frame_sum, started
from jaxworld.backend.resources import tree_bytes
from published import plotting, read_published

PUBLISHED = read_published("scaling")
_ALLOWED = 1.2  # times the factor


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scaling.toml."""

    axes: tuple[str, ...] = tuple(PUBLISHED["base"])
    factors: tuple[int, ...] = tuple(PUBLISHED["factors"])
    frames: bool = True
    rounds: int = PUBLISHED["rounds"]
    plot: Path | None = None


def measure(
    options: Options, batch: int, steps: int, entities: int, lines: int, calls: int = 1
) -> tuple[np.ndarray, float, int]:
    """The seconds of a call in each round of so many in a row, the megabytes, and the lines that the maze has."""
    with tempfile.TemporaryDirectory() as folder:
        path, rooms = Path(folder, "maze.toml"), round(math.sqrt(lines / PUBLISHED["lines_a_room"]))
        path.write_text(PUBLISHED["world"].format(size=rooms, monsters=entities), encoding="utf-8")
        world = jw.make(path, resolution=(64, 64))
    states, seconds = started(world, batch), []
    rollout = functools.partial(jw.rollout, repeat=4, record=frame_sum if options.frames else None)
    play = functools.partial(rollout, world)
    short = PUBLISHED["base"]["steps"]
    for key in jax.random.split(jax.random.key(1), PUBLISHED["settle"] // short):
        states, _ = play(states, jw.random_policy, key, steps=short)
    play(states, jw.random_policy, jax.random.key(2), steps=steps)
    for keys in jax.random.split(jax.random.key(2), (options.rounds, calls)):
        start, now = time.perf_counter(), states
        for key in keys:
            now, _ = result = jax.block_until_ready(play(now, jw.random_policy, key, steps=steps))
        seconds.append((time.perf_counter() - start) / calls)
    program = jax.jit(lambda world, states, key: rollout(world, states, jw.random_policy, key, steps=steps))
    scratch = program.lower(world, states, key).compile().memory_analysis().temp_size_in_bytes
    size = tree_bytes((world, states, tuple(result))) + scratch
    return np.array(seconds), size / 1e6, len(world.terrain.walls.stops)


def main(options: Options) -> None:
    base = PUBLISHED["base"]
    first = measure(options, **base)
    print(f"{base}: {first[0].mean():.2f} ± {first[0].std():.2f} s, {first[1]:.0f} MB, {first[2]:,} lines\n")
    print("| Axis | Times as many | Times the time | Times the memory |\n|", "--- |" * 4)
    with plotting(options.plot, len(options.axes)) as panels:
        for axis, axes in zip(options.axes, panels, strict=True):
            points = [(1.0, 1.0, 1.0)]
            for factor in options.factors:
                seconds, size, lines = measure(options, **base | {axis: base[axis] * factor})
                # Monsters wake as an episode goes on, so short rollouts must cover the same steps as the long one.
                usual = measure(options, **base, calls=factor)[0] if axis == "steps" else first[0]
                growth, times = lines / first[2] if axis == "lines" else factor, seconds / usual.mean()
                points.append((growth, times.mean(), size / first[1]))
                print(
                    f"| {axis} | {growth:.1f} | {times.mean():.1f} ± {times.std():.1f} | {points[-1][2]:.1f} |",
                    flush=True,
                )
            growths, *costs = np.transpose(points)
            for name, cost in zip(("time", "memory"), costs, strict=True):
                axes.plot(growths, cost, marker="o", label=name)
            axes.plot(growths, _ALLOWED * growths, color="grey", linestyle=":", label="the most allowed")
            axes.set(xlabel=f"times the {axis}", ylabel="times the cost", ylim=(0, None))
        panels[0].legend(frameon=False)


if __name__ == "__main__":
    main(tyro.cli(Options))
