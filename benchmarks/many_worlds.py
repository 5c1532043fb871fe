"""Measures the memory of one process that makes, plays and drops many worlds, each with kernels of its own."""

import gc
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import psutil
import tyro

import jaxworld as jw
from batches import frame_sum, reset_batch
from published import read_experiment

CONFIG = read_experiment("many_worlds")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/many_worlds.toml."""

    worlds: int = CONFIG["worlds"]
    every: int = CONFIG["every"]
    """Worlds between two rows."""


def main(options: Options) -> None:
    """Prints a row after every few worlds."""
    print("| Worlds | Seconds | Resident, MB | Threads |\n|", "--- |" * 4)
    process = psutil.Process()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        for number in range(1, options.worlds + 1):
            path = Path(folder, f"{number}.toml")
            path.write_text(CONFIG["world"].format(items=number), encoding="utf-8")
            world = jw.make(path, resolution=(32, 32))
            key = jax.random.key(number)
            jax.block_until_ready(
                jw.rollout(world, reset_batch(world, 8), jw.random_policy, key, steps=4, record=frame_sum)
            )
            if number % options.every == 0:
                gc.collect()
                resident = process.memory_info().rss / 1e6
                seconds = time.perf_counter() - start
                print(f"| {number} | {seconds:.0f} | {resident:,.0f} | {process.num_threads()} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
