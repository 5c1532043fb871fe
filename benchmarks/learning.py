"""The wall time for one learner to reach a mark, training here and in ViZDoom, on the same cores in turn.

Each run is a new process with no compilation cache. The agent that reached the mark is then scored in ViZDoom.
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
from jaxworld.train.config import Config, read_config
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.vizdoom.tasks import read_settings
from jaxworld.worlds.task_files import find_config
from published import EXPERIMENTS, read_published

PUBLISHED = read_published("learning")
_COLUMNS = {"seconds": ".0f", "of which starting": ".0f", "steps": ",.0f", "steps a second": ",.0f", "score": ".3g"}


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learning.toml."""

    train: Path = EXPERIMENTS / PUBLISHED["train"]
    mark: float = PUBLISHED["mark"]
    seeds: tuple[int, ...] = tuple(PUBLISHED["seeds"])
    episodes: int = PUBLISHED["episodes"]


def own_updates(config: Config) -> Iterator[tuple[Agent, dict[str, float]]]:
    use_every_core()
    learner = PpoLearner([config])
    carries = learner.start()
    for _ in range(math.ceil(config.steps / learner.steps_an_update)):
        carries, (metrics,) = learner.advance(carries)
        yield learner.product(carries[0]), metrics


def race(options: Options, engine: str, seed: int) -> list[float]:
    """A figure for each column. The seconds are infinite if the run ends short of the mark."""
    jax.config.update("jax_enable_compilation_cache", False)
    config = read_config(options.train).changed({"seed": seed})
    timeout = read_settings(find_config(config.world.source)).timeout
    window = math.ceil(PUBLISHED["window"] * timeout / config.agent.repeat / config.ppo.horizon)
    start, times, earned, episodes, reached = time.perf_counter(), [], [], [], False
    with contextlib.closing((own_updates if engine == "jaxworld" else engine_learner.updates)(config)) as updates:
        while not reached and (update := next(updates, None)):
            agent, metrics = update
            times.append(time.perf_counter() - start)
            episodes.append(metrics["episodes"])
            earned.append(metrics["return"] * episodes[-1] if episodes[-1] else 0)
            reached = len(times) >= window and sum(earned[-window:]) >= options.mark * sum(episodes[-window:])
    size = config.ppo.worlds * config.ppo.horizon
    real = score(agent, config.world.source, engine="vizdoom", episodes=options.episodes, seed=PUBLISHED["score_seed"])
    rate = size * (len(times) - 1) / (times[-1] - times[0])
    return [times[-1] if reached else math.inf, times[0], size * len(times), rate, real.mean_return]


def main(options: Options) -> None:
    print("| trained in | seed |", " | ".join(_COLUMNS), "|\n|", "--- |" * (2 + len(_COLUMNS)))
    results: dict[str, list[list[float]]] = {"jaxworld": [], "ViZDoom": []}
    for seed in options.seeds:
        for engine, rows in results.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(race, options, engine, seed).result())
            print(f"| {engine} | {seed} |", " | ".join(map(format, rows[-1], _COLUMNS.values())), "|", flush=True)
    for engine, rows in results.items():
        print(f"| {engine} | median |", " | ".join(map(format, np.median(rows, axis=0), _COLUMNS.values())), "|")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
