"""Times ViZDoom's tasks with their own ACS beside their hand-written ports, in alternating rounds.

A step is `env.step` with random buttons and auto-reset, in a user's own `jit(scan(vmap(...)))`.
"""

import functools
import itertools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import tyro

import jaxworld as jw
from batches import STEPS_PER_CALL, reset_batch, scan_env_steps
from published import read_experiment

CONFIG = read_experiment("scripts")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scripts.toml."""

    tasks: tuple[str, ...] = tuple(CONFIG["tasks"])
    observations: tuple[str, ...] = tuple(CONFIG["observations"])
    """"state" for none, or "pixels" for a 64x64 frame in each step."""
    seconds: float = CONFIG["seconds"]
    rounds: int = CONFIG["rounds"]


def _observe_tick(world: jw.World, state: jw.State) -> jax.Array:
    return state.tick


def _make_timer(source: str, observation: str, seconds: float) -> Callable[[], float]:
    """Returns a function that steps a warmed-up batch for some time, and returns the steps a second."""
    world = jw.make(source, resolution=(64, 64))
    env = jw.Env(world, CONFIG["repeat"], **({"observe": _observe_tick} if observation == "state" else {}))
    states = reset_batch(world, CONFIG["batch"])
    loop = jax.jit(functools.partial(scan_env_steps, steps=STEPS_PER_CALL, checksum="uint8"), donate_argnums=1)
    seeds = itertools.count()

    def call() -> None:
        nonlocal states
        states, _ = jax.block_until_ready(loop(env, states, jax.random.key(next(seeds))))

    def measure() -> float:
        calls = 0
        start = time.perf_counter()
        while time.perf_counter() - start < seconds:
            call()
            calls += 1
        return calls * STEPS_PER_CALL * CONFIG["batch"] / (time.perf_counter() - start)

    for _ in range(CONFIG["settle"] // STEPS_PER_CALL):
        call()
    return measure


def main(options: Options) -> None:
    """Prints a row for each task and observation, with means ± standard deviations over the rounds."""
    warnings.simplefilter("ignore", jw.JaxworldWarning)
    print("| Task | Observation | Port, steps a second | Scripts | Share |\n|", "--- |" * 5, flush=True)
    for task, observation in itertools.product(options.tasks, options.observations):
        timers = [_make_timer(name, observation, options.seconds) for name in (f"doom/{task}", f"vizdoom:{task}.cfg")]
        port, scripts = np.array([[timer() for timer in timers] for _ in range(options.rounds)]).T
        rates = " | ".join(f"{rate.mean():,.0f} ± {rate.std():,.0f}" for rate in (port, scripts))
        share = scripts / port
        print(f"| `{task}` | {observation} | {rates} | {share.mean():.0%} ± {share.std():.0%} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
