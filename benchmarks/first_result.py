"""One process of startup.py, which prints its seconds as JSON. It uses only names that the last release had."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxworld as jw


def frame_sum(world: jw.World, state: jw.State) -> jax.Array:
    """Renders a frame and sums it."""
    return jnp.sum(world.render(state).rgb, dtype=jnp.uint32)


def main(name: str, batch: int, cases: list[str]) -> None:
    """Times each case in turn: a "rollout", the same with another "batch" size, or a user's own "program"."""

    def make_and_reset(batch: int) -> tuple[jw.World, jw.State]:
        world = jw.make(name, resolution=(64, 64), monsters=True)
        return world, jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))

    def roll_out(batch: int) -> Any:
        world, states = make_and_reset(batch)
        return jw.rollout(world, states, jw.random_policy, jax.random.key(1), steps=2, repeat=4, record=frame_sum)

    def scan_env_steps() -> Any:
        world, states = make_and_reset(batch)

        @jax.jit
        def play(env: jw.Env, states: jw.State, keys: jax.Array) -> Any:
            def step(state: jw.State, key: jax.Array) -> tuple[jw.State, jax.Array]:
                observation, state, *_ = env.step(key, state, jax.random.randint(key, (), 0, env.num_actions))
                return state, jnp.sum(observation, dtype=jnp.uint32)

            return jax.lax.scan(jax.vmap(step), states, keys)

        return play(jw.Env(world), states, jax.random.split(jax.random.key(1), (2, batch)))

    programs: dict[str, Callable[[], Any]] = {
        "rollout": lambda: roll_out(batch),
        "batch": lambda: roll_out(batch + 1),
        "program": scan_env_steps,
    }
    seconds = []
    for case in cases:
        start = time.perf_counter()
        jax.block_until_ready(programs[case]())
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
