"""Measures the wall time for one learner to reach a target return, in jaxworld and in ViZDoom, on the same cores.

Each run is a new process with no compilation cache. The agent that reached the target is then scored in ViZDoom.
"""

import contextlib
import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro

import engine_learner
from jaxworld.backend.devices import use_every_core
from jaxworld.evaluate import score
from jaxworld.learned.agent.agent import Agent
from jaxworld.train.config import TrainConfig, read_config
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.vizdoom.tasks import read_settings
from jaxworld.worlds.task_files import find_vizdoom_config
from published import EXPERIMENTS, read_experiment

CONFIG = read_experiment("learning")
_COLUMNS = {"seconds": ".0f", "of which starting": ".0f", "steps": ",.0f", "steps a second": ",.0f", "score": ".3g"}


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learning.toml."""

    train: Path = EXPERIMENTS / CONFIG["train"]
    mark: float = CONFIG["mark"]
    """The target return."""
    seeds: tuple[int, ...] = tuple(CONFIG["seeds"])
    episodes: int = CONFIG["episodes"]


def train_in_jaxworld(config: TrainConfig) -> Iterator[tuple[Agent, dict[str, float]]]:
    """Yields the agent and the metrics after each update."""
    use_every_core()
    learner = PpoLearner([config])
    carries = learner.init_carries()
    for _ in range(math.ceil(config.steps / learner.steps_per_update)):
        carries, (metrics,) = learner.update(carries)
        yield learner.export_model(carries[0]), metrics


def train_to_target(options: Options, engine: str, seed: int) -> list[float]:
    """Returns a value for each of _COLUMNS. The seconds are infinite if the run ends short of the target."""
    jax.config.update("jax_enable_compilation_cache", False)
    config = read_config(options.train).with_overrides({"seed": seed})
    timeout = read_settings(find_vizdoom_config(config.world.source)).timeout
    window = math.ceil(CONFIG["window"] * timeout / config.agent.repeat / config.ppo.horizon)  # updates to average over
    train = train_in_jaxworld if engine == "jaxworld" else engine_learner.train_in_vizdoom

    # For each update: the seconds so far, and the number and the total return of the episodes that ended in it.
    seconds = []
    episodes = []
    total_returns = []
    reached = False
    start = time.perf_counter()
    with contextlib.closing(train(config)) as updates:
        while not reached and (update := next(updates, None)):
            agent, metrics = update
            seconds.append(time.perf_counter() - start)
            episodes.append(metrics["episodes"])
            total_returns.append(metrics["return"] * metrics["episodes"] if metrics["episodes"] else 0)
            reached = len(seconds) >= window and sum(total_returns[-window:]) >= options.mark * sum(episodes[-window:])

    steps_per_update = config.ppo.worlds * config.ppo.horizon
    rate = steps_per_update * (len(seconds) - 1) / (seconds[-1] - seconds[0])
    result = score(agent, config.world.source, engine="vizdoom", episodes=options.episodes, seed=CONFIG["score_seed"])
    return [seconds[-1] if reached else math.inf, seconds[0], steps_per_update * len(seconds), rate, result.mean_return]


def main(options: Options) -> None:
    """Prints a row for each simulator and seed, and the medians."""
    print("| trained in | seed |", " | ".join(_COLUMNS), "|\n|", "--- |" * (2 + len(_COLUMNS)))
    results: dict[str, list[list[float]]] = {"jaxworld": [], "ViZDoom": []}
    for seed in options.seeds:
        for engine, rows in results.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(train_to_target, options, engine, seed).result())
            print(f"| {engine} | {seed} |", " | ".join(map(format, rows[-1], _COLUMNS.values())), "|", flush=True)
    for engine, rows in results.items():
        print(f"| {engine} | median |", " | ".join(map(format, np.median(rows, axis=0), _COLUMNS.values())), "|")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
