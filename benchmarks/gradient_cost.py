"""Measures the time of a backward pass relative to a forward one, and the peak memory, each in a new process.

The loss is the mean of the player's position, or of a smooth frame, over a rollout. Its gradient is with respect to
the actions, the first positions and the movement's parameters. A backward pass is the time of `jax.grad` less the
forward pass in it.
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
from published import plotting, read_experiment

CONFIG = read_experiment("gradients/cost")
_HOLD_TICKS = 16  # for which random keys are held


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/cost.toml."""

    rounds: int = CONFIG["rounds"]
    plot: Path | None = None


def measure(rounds: int, run: dict[str, Any]) -> tuple[np.ndarray, float]:
    """Returns the seconds of the forward pass and of the gradient, `[rounds, 2]`, and the peak memory in GB."""
    ticks = run["ticks"]
    resolution = run.get("resolution")
    world = jw.make(run["world"], monsters=run["world"].startswith("doom/"), resolution=resolution)
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), run["worlds"]))
    holds = jax.random.uniform(jax.random.key(1), (3, ticks // _HOLD_TICKS + 1, run["worlds"]), minval=-1)
    controls = holds.repeat(_HOLD_TICKS, axis=1)[:, :ticks]
    params = {name: value for name, value in world.params.items() if name.startswith("movement/")}

    def step_loss(world: jw.World, state: jw.State) -> jax.Array:
        return (world.render(state, smooth=True).rgb if resolution else state.entities.position[0]).mean()

    def loss(inputs: tuple[Any, ...], world: jw.World, states: jw.State) -> jax.Array:
        controls, position, params = inputs
        actions = jw.Action(forward=controls[0], strafe=controls[1], turn=controls[2], attack=1.0)
        states = states.replace(entities=states.entities.replace(position=position))
        world = world.with_params(params)
        _, losses = jw.rollout(world, states, actions, jax.random.key(2), steps=ticks, record=step_loss)
        return losses.mean()

    def time_call(program: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(program((controls, states.entities.position, params), world, states))
        return time.perf_counter() - start

    programs = (jax.jit(loss), jax.jit(jax.value_and_grad(loss)))
    for program in programs:
        time_call(program)  # compiles
    return np.array([[time_call(program) for program in programs] for _ in range(rounds)]), peak_gigabytes()


def main(options: Options) -> None:
    """Prints a row for each run."""
    print(f"Mean ± standard deviation of {options.rounds} rounds, jax {jax.__version__}.\n")
    print("| run | forward, s | with the gradient, s | backward / forward | peak, GB |\n|", "--- |" * 5)
    with plotting(options.plot, 2) as (left, right):
        for run in CONFIG["runs"]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak = pool.submit(measure, options.rounds, run).result()
            forward, with_gradient = seconds.T
            ratios = with_gradient / forward - 1
            name = f"{run['world'].split('/')[1]}, {run['worlds']} x {run['ticks']:,}"
            if "resolution" in run:
                name += ", frames"
            cells = [f"{column.mean():.2f} ± {column.std():.2f}" for column in (forward, with_gradient, ratios)]
            print(f"| {name} |", " | ".join(cells), f"| {peak:.2f} |", flush=True)
            left.barh(name, ratios.mean(), xerr=ratios.std(), color="C0")
            right.barh(name, peak, color="C0")
        left.set(xlabel="backward / forward")
        right.set(xlabel="peak memory, GB", yticks=[])


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
