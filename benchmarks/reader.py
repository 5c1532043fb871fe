"""Measures the reader's windows a second and its memory as a recording grows, beside training a small network.

Rates are per second of CPU time over all threads, so they are those of one core. Each reading is a new process.
"""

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
from published import read_experiment

CONFIG = read_experiment("reader")
_WARM_UP_BATCHES = 4


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/reader.toml."""

    rows: tuple[int, ...] = tuple(CONFIG["rows"])
    rounds: int = CONFIG["rounds"]
    seconds: float = CONFIG["seconds"]


def measure_rates(step: Callable[[], object], batch: int, options: Options) -> list[float]:
    """Returns the windows a CPU second in each round. `step` handles one batch."""
    for _ in range(_WARM_UP_BATCHES):
        step()
    rates = []
    for _ in range(options.rounds):
        steps = 0
        start = time.process_time()
        while (elapsed := time.process_time() - start) < options.seconds:
            step()
            steps += 1
        rates.append(steps * batch / elapsed)
    return rates


def measure_reading(folder: Path, case: dict[str, Any], options: Options) -> tuple[list[float], float]:
    """Returns the rates, and the peak megabytes that reading added to the process."""
    process = psutil.Process()
    jax.devices()  # so that starting JAX is not counted
    before = peak = process.memory_info().rss
    windows = jw.Recording(folder).windows(seed=0, **case)

    def step() -> None:
        nonlocal peak
        next(windows)
        peak = max(peak, process.memory_info().rss)

    return measure_rates(step, case["batch"], options), (peak - before) / 1e6


def measure_training(folder: Path, case: dict[str, Any], options: Options) -> list[float]:
    """Returns the rates of training an MLP to predict the action from a whole row, on a batch that is already read."""
    windows = next(jw.Recording(folder).windows(seed=0, **case))
    rows = case["batch"] * case["length"]
    inputs = jnp.tanh(np.hstack([array.reshape(rows, -1) for array in windows.values()], dtype=np.float32))
    targets = windows["action/turn"].reshape(rows, -1)
    layers: list[Any] = []
    for size in CONFIG["hidden"]:
        layers += [nn.Dense(size), nn.relu]
    network = nn.Sequential([*layers, nn.Dense(1)])
    params = network.init(jax.random.key(0), inputs)
    optimiser = optax.adam(1e-4)
    carry = (params, optimiser.init(params))

    @jax.jit
    def update(carry: Any, inputs: jax.Array) -> Any:
        params, opt_state = carry
        gradient = jax.grad(lambda params: jnp.mean((network.apply(params, inputs) - targets) ** 2))(params)
        updates, opt_state = optimiser.update(gradient, opt_state)
        return optax.apply_updates(params, updates), opt_state

    return measure_rates(lambda: jax.block_until_ready(update(carry, inputs)), case["batch"], options)


def _format_rates(values: list[float]) -> str:
    return f"{np.mean(values):,.0f} ± {np.std(values):,.0f}"


def main(options: Options) -> None:
    """Prints a row for each size of the recording."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {name: CONFIG[name] for name in ("engine", "resolution", "channels", "episodes", "repeat")}
        played = list(record(CONFIG["world"], Path(scratch, "played"), **settings))
        # Joined, so that growing the recording does not take longer than reading it.
        episode = {name: np.concatenate([part[name] for part in played]) for name in played[0] if name != "is_terminal"}
        folder = Path(scratch, "grown")
        cases = CONFIG["cases"]
        length = len(episode["rgb"])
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
                results = [pool.submit(measure_reading, folder, case, options).result() for case in cases.values()]
            cells = (f"{_format_rates(rates)} | {megabytes:.0f} |" for rates, megabytes in results)
            print(f"| {len(recorder) * length:,} | {raw / 1e9:.2f} | {stored / 1e9:.2f} |", *cells, flush=True)
        print()
        for name, case in cases.items():
            print(
                f"Training on {name} takes {_format_rates(measure_training(folder, case, options))} windows a second."
            )


if __name__ == "__main__":
    main(tyro.cli(Options))
