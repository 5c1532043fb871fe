"""Windows a second and the reader's memory as a recording grows, beside the training of a small network on them.

Rates are per second of CPU time over all threads, so they are those of one core. Each reading is a new process.
"""

import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import tyro

import jaxworld as jw
from jaxworld.record.recording import record
from published import read_published

PUBLISHED = read_published("reader")
_WARM_UP = 4  # batches


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/reader.toml."""

    rows: tuple[int, ...] = tuple(PUBLISHED["rows"])
    rounds: int = PUBLISHED["rounds"]
    seconds: float = PUBLISHED["seconds"]


def rates(step: Callable[[], object], batch: int, options: Options) -> list[float]:
    for _ in range(_WARM_UP):
        step()
    found = []
    for _ in range(options.rounds):
        start, steps = time.process_time(), 0
        while (spent := time.process_time() - start) < options.seconds:
            step()
            steps += 1
        found.append(steps * batch / spent)
    return found


def measure_reading(folder: Path, case: dict[str, Any], options: Options) -> tuple[list[float], float]:
    """The rates, and the most megabytes that reading added to the process."""
    process = psutil.Process()
    jax.devices()
    before = peak = process.memory_info().rss
    windows = jw.Recording(folder).windows(seed=0, **case)

    def step() -> None:
        nonlocal peak
        next(windows)
        peak = max(peak, process.memory_info().rss)

    return rates(step, case["batch"], options), (peak - before) / 1e6


def measure_training(folder: Path, case: dict[str, Any], options: Options) -> list[float]:
    """An MLP that reads every number of each row and predicts the action, on a batch that is already there."""
    windows = next(jw.Recording(folder).windows(seed=0, **case))
    rows = case["batch"] * case["length"]
    inputs = jnp.tanh(np.hstack([array.reshape(rows, -1) for array in windows.values()], dtype=np.float32))
    targets = windows["action/turn"].reshape(rows, -1)
    network = nn.Sequential(
        [*(part for size in PUBLISHED["hidden"] for part in (nn.Dense(size), nn.relu)), nn.Dense(1)]
    )
    weights, optimiser = network.init(jax.random.key(0), inputs), optax.adam(1e-4)
    carry = weights, optimiser.init(weights)

    @jax.jit
    def update(carry: Any, inputs: jax.Array) -> Any:
        gradient = jax.grad(lambda weights: jnp.mean((network.apply(weights, inputs) - targets) ** 2))(carry[0])
        change, state = optimiser.update(gradient, carry[1])
        return optax.apply_updates(carry[0], change), state

    return rates(lambda: jax.block_until_ready(update(carry, inputs)), case["batch"], options)


def spread(values: list[float]) -> str:
    return f"{np.mean(values):,.0f} ± {np.std(values):,.0f}"


def main(options: Options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        settings = {name: PUBLISHED[name] for name in ("engine", "resolution", "channels", "episodes", "repeat")}
        played = list(record(PUBLISHED["world"], Path(scratch, "played"), **settings))
        # Joined, so that growing the recording does not take longer than reading it.
        episode = {name: np.concatenate([one[name] for one in played]) for name in played[0] if name != "is_terminal"}
        folder, cases, length = Path(scratch, "grown"), PUBLISHED["cases"], len(episode["rgb"])
        recorder = jw.Recorder(folder)
        print(f"Mean ± standard deviation of {options.rounds} rounds. A row has {len(episode)} fields.\n")
        print("| rows | raw, GB | stored, GB |", *(f"{name}, windows/s | {name}, MB held |" for name in cases))
        print("|", "--- |" * (3 + 2 * len(cases)))
        for rows in sorted(options.rows):
            while len(recorder) * length < rows:
                recorder.add(episode)
            raw = len(recorder) * sum(array.nbytes for array in episode.values())
            stored = sum(path.stat().st_size for path in folder.rglob("c.*"))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                read = list(
                    pool.map(measure_reading, itertools.repeat(folder), cases.values(), itertools.repeat(options))
                )
            cells = (f"{spread(found)} | {held:.0f} |" for found, held in read)
            print(f"| {len(recorder) * length:,} | {raw / 1e9:.2f} | {stored / 1e9:.2f} |", *cells, flush=True)
        print()
        for name, case in cases.items():
            print(f"Training on {name} takes {spread(measure_training(folder, case, options))} windows a second.")


if __name__ == "__main__":
    main(tyro.cli(Options))
