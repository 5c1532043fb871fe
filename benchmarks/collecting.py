"""Measures `jw.collect` against `jw.rollout`, and what `final_observation` costs a loop that keeps `info`.

Speeds are in steps for each second of the process's CPU time. The loops take turns.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxworld as jw
from batches import warmed_up_batch
from jaxworld.backend.resources import tree_bytes
from published import read_experiment

CONFIG = read_experiment("collecting")
KEY = jax.random.key(2)
_SETTLING_STEPS = 16


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/collecting.toml."""

    world: str = CONFIG["world"]
    resolution: tuple[int, int] = tuple(CONFIG["resolution"])
    batch: int = CONFIG["batch"]
    steps: int = CONFIG["steps"]
    repeat: int = CONFIG["repeat"]
    rounds: int = CONFIG["rounds"]


class PixelAgent:
    """Turns by what it sees. It has no network, which would hide the cost of a second frame."""

    def start(self) -> jax.Array:
        return jnp.zeros(())

    def act(self, frame: jax.Array, carry: jax.Array, key: jax.Array) -> tuple[jw.Action, jax.Array]:
        carry = 0.5 * carry + frame[::8, ::8].mean() / 255
        return jw.Action(turn=carry, attack=jax.random.uniform(key)), carry


def frame_and_reward(world: jw.World, state: jw.State) -> Any:
    return world.render(state).rgb, state.reward


def position(world: jw.World, state: jw.State) -> jax.Array:
    return state.entities.position[0]


def rollout_loops(world: jw.World, states: jw.State, options: Options) -> dict[str, Callable[[], Any]]:
    """Returns pairs of a rollout and a collection that render the same number of frames."""

    def run(function: Callable[..., Any], policy: Any, **keywords: Any) -> Callable[[], Any]:
        return lambda: function(world, states, policy, KEY, steps=options.steps, repeat=options.repeat, **keywords)

    agent = PixelAgent()
    return {
        "rollout, no frames": run(jw.rollout, jw.random_policy, record=position),
        "collect, no frames": run(jw.collect, jw.random_policy, observe=position),
        "rollout, frames": run(jw.rollout, jw.random_policy, record=frame_and_reward),
        "collect, frames": run(jw.collect, jw.random_policy),
        "rollout, an agent, no frames kept": run(jw.rollout, agent),
        "collect, an agent and its frames": run(jw.collect, agent),
    }


def env_loop(env: jw.Env, states: jw.State, options: Options) -> Callable[[], Any]:
    """Returns a loop that keeps each step's reward, ending and `info`, as purejaxrl does, and reads each frame."""

    def step(state: jw.State, key: jax.Array) -> tuple[jw.State, Any]:
        observation, state, reward, done, info = env.step(key, state, env.action_space().sample(key))
        return state, (observation[::8, ::8].mean(), reward, done, info)

    keys = jax.random.split(KEY, (options.steps, options.batch))
    loop = jax.jit(lambda states: jax.lax.scan(jax.vmap(step), states, keys))
    return lambda: loop(states)


def main(options: Options) -> None:
    """Prints each loop's speed, as the mean and the standard deviation over the rounds, and the size of its result."""
    world = jw.make(options.world, resolution=options.resolution)
    states = warmed_up_batch(world, options.batch, _SETTLING_STEPS, options.repeat)
    loops = rollout_loops(world, states, options)
    for has_final in (True, False):
        env = jw.Env(world, options.repeat, final_observation=has_final)
        loops[f"Env, final_observation={has_final}"] = env_loop(env, states, options)

    sizes = {name: tree_bytes(tuple(jax.block_until_ready(loop()))) for name, loop in loops.items()}  # compiles
    rates: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(options.rounds):
        for name, loop in loops.items():
            start = time.process_time()
            jax.block_until_ready(loop())
            rates[name].append(options.steps * options.batch / (time.process_time() - start))

    print("| Loop | Steps a CPU second | Result, MB |\n|", "--- |" * 3)
    for name, rate in rates.items():
        print(f"| {name} | {np.mean(rate):,.0f} ± {np.std(rate, ddof=1):,.0f} | {sizes[name] / 1e6:.1f} |")


if __name__ == "__main__":
    main(tyro.cli(Options))
