"""The time of a backward pass over a forward one's, and the most memory used, each in a new process.

The loss is the mean of the player's place, or of a smooth frame, over a rollout. Its gradient is by the actions, the
first positions and the movement's parameters. A backward pass is the time of `jax.grad` less the forward pass in it.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from footprint import peak_gigabytes
from published import plotting, read_published

PUBLISHED = read_published("gradients/cost")
_SPELL = 16  # ticks for which random keys are held


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/cost.toml."""

    rounds: int = PUBLISHED["rounds"]
    plot: Path | None = None


def measure(rounds: int, world: str, worlds: int, ticks: int, resolution: Any = None) -> tuple[np.ndarray, float]:
    """The seconds of the forward pass and of the gradient in each round, and the peak in GB."""
    made = jw.make(world, monsters=world.startswith("doom/"), resolution=resolution)
    states = jax.vmap(made.reset)(jax.random.split(jax.random.key(0), worlds))
    keys = jax.random.uniform(jax.random.key(1), (3, ticks // _SPELL + 1, worlds), minval=-1).repeat(_SPELL, 1)[
        :, :ticks
    ]
    params = {name: value for name, value in made.params.items() if name.startswith("movement/")}

    def look(world: jw.World, state: jw.State) -> jax.Array:
        return (world.render(state, smooth=True).rgb if resolution else state.entities.position[0]).mean()

    def loss(inputs: tuple[Any, ...], world: jw.World, states: jw.State) -> jax.Array:
        keys, position, params = inputs
        action = jw.Action(forward=keys[0], strafe=keys[1], turn=keys[2], attack=1.0)
        states = states.replace(entities=states.entities.replace(position=position))
        return jw.rollout(world.with_params(params), states, action, jax.random.key(2), steps=ticks, record=look)[
            1
        ].mean()

    def seconds(program: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(program((keys, states.entities.position, params), made, states))
        return time.perf_counter() - start

    programs = jax.jit(loss), jax.jit(jax.value_and_grad(loss))
    return np.array([list(map(seconds, programs)) for _ in range(1 + rounds)])[1:], peak_gigabytes()


def main(options: Options) -> None:
    print(f"Mean ± standard deviation of {options.rounds} rounds, jax {jax.__version__}.\n")
    print("| run | forward, s | with the gradient, s | backward / forward | peak, GB |\n|", "--- |" * 5)
    with plotting(options.plot, 2) as (left, right):
        for run in PUBLISHED["runs"]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                times, peak = pool.submit(measure, options.rounds, **run).result()
            ratios = times[:, 1] / times[:, 0] - 1
            name = (
                f"{run['world'].split('/')[1]}, {run['worlds']} x {run['ticks']:,}{', frames' * ('resolution' in run)}"
            )
            cells = [f"{column.mean():.2f} ± {column.std():.2f}" for column in (*times.T, ratios)]
            print(f"| {name} |", " | ".join(cells), f"| {peak:.2f} |", flush=True)
            left.barh(name, ratios.mean(), xerr=ratios.std(), color="C0")
            right.barh(name, peak, color="C0")
        left.set(xlabel="backward / forward")
        right.set(xlabel="peak memory, GB", yticks=[])


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
