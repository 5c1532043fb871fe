"""Measures what a larger batch, more steps, more entities or more map lines cost, in a maze with monsters.

Memory is the arrays of the world and the states, and XLA's own count for the program's results and scratch space. It
leaves out the compiler, which would hide them.
"""

import functools
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import tyro

import jaxworld as jw
from batches import frame_sum, reset_batch
from jaxworld.backend.resources import tree_bytes
from published import plotting, read_experiment

CONFIG = read_experiment("scaling")
_MAX_COST_RATIO = 1.2  # the cost may grow by this much more than the work


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scaling.toml."""

    axes: tuple[str, ...] = tuple(CONFIG["base"])
    factors: tuple[int, ...] = tuple(CONFIG["factors"])
    frames: bool = True
    rounds: int = CONFIG["rounds"]
    plot: Path | None = None


class Measurement(NamedTuple):
    """The cost of one size of rollout."""

    seconds: np.ndarray  # of a call, in each round
    megabytes: float
    lines: int  # that the maze really has


def measure(options: Options, batch: int, steps: int, entities: int, lines: int, calls: int = 1) -> Measurement:
    """Times rollouts in a maze of about so many lines. Each round averages over `calls` rollouts in a row."""
    rooms_per_side = round(math.sqrt(lines / CONFIG["lines_a_room"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "maze.toml")
        path.write_text(CONFIG["world"].format(size=rooms_per_side, monsters=entities), encoding="utf-8")
        world = jw.make(path, resolution=(64, 64))

    def roll_out(world: jw.World, states: jw.State, key: jax.Array, steps: int) -> Any:
        record = frame_sum if options.frames else None
        return jw.rollout(world, states, jw.random_policy, key, steps=steps, repeat=4, record=record)

    states = reset_batch(world, batch)
    base_steps = CONFIG["base"]["steps"]
    for key in jax.random.split(jax.random.key(1), CONFIG["settle"] // base_steps):
        states, _ = roll_out(world, states, key, base_steps)
    roll_out(world, states, jax.random.key(2), steps)  # compiles

    seconds = []
    for keys in jax.random.split(jax.random.key(2), (options.rounds, calls)):
        current = states
        start = time.perf_counter()
        for key in keys:
            current, records = jax.block_until_ready(roll_out(world, current, key, steps))
        seconds.append((time.perf_counter() - start) / calls)

    program = jax.jit(functools.partial(roll_out, steps=steps)).lower(world, states, key).compile()
    total_bytes = tree_bytes((world, states, current, records)) + program.memory_analysis().temp_size_in_bytes
    return Measurement(np.array(seconds), total_bytes / 1e6, len(world.terrain.walls.stops))


def main(options: Options) -> None:
    """Prints a row for each axis and factor."""
    sizes = CONFIG["base"]
    base = measure(options, **sizes)
    seconds = f"{base.seconds.mean():.2f} ± {base.seconds.std():.2f} s"
    print(f"{sizes}: {seconds}, {base.megabytes:.0f} MB, {base.lines:,} lines\n")
    print("| Axis | Times as many | Times the time | Times the memory |\n|", "--- |" * 4)
    with plotting(options.plot, len(options.axes)) as panels:
        for axis, panel in zip(options.axes, panels, strict=True):
            points = [(1.0, 1.0, 1.0)]
            for factor in options.factors:
                scaled = measure(options, **sizes | {axis: sizes[axis] * factor})
                # Monsters wake as an episode goes on, so short rollouts must cover the same steps as the long one.
                reference = measure(options, **sizes, calls=factor) if axis == "steps" else base
                work = scaled.lines / base.lines if axis == "lines" else factor
                times = scaled.seconds / reference.seconds.mean()
                memory = scaled.megabytes / base.megabytes
                points.append((work, times.mean(), memory))
                print(f"| {axis} | {work:.1f} | {times.mean():.1f} ± {times.std():.1f} | {memory:.1f} |", flush=True)
            work_ratios, time_ratios, memory_ratios = np.transpose(points)
            panel.plot(work_ratios, time_ratios, marker="o", label="time")
            panel.plot(work_ratios, memory_ratios, marker="o", label="memory")
            panel.plot(
                work_ratios, _MAX_COST_RATIO * work_ratios, color="grey", linestyle=":", label="the most allowed"
            )
            panel.set(xlabel=f"times the {axis}", ylabel="times the cost", ylim=(0, None))
        panels[0].legend(frameon=False)


if __name__ == "__main__":
    main(tyro.cli(Options))
