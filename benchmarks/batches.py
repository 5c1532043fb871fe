"""The worlds, batches and loops that the speed benchmarks share. It uses only names that the last release had."""

from typing import Any

import jax
import jax.numpy as jnp

import jaxworld as jw

MONSTERS_SUFFIX = "+monsters"
STEPS_PER_CALL = 16


def frame_sum(world: jw.World, state: jw.State) -> jax.Array:
    """Renders a frame and sums it, so that every pixel is computed and none needs to be kept."""
    return jnp.sum(world.render(state).rgb, dtype=jnp.uint32)


def make_world(name: str, resolution: tuple[int, int] = (64, 64)) -> jw.World:
    """Makes a world. A task keeps its monsters, and a map has them only if its name ends in "+monsters"."""
    return jw.make(
        name.removesuffix(MONSTERS_SUFFIX),
        resolution=resolution,
        monsters=name.startswith("doom/") or name.endswith(MONSTERS_SUFFIX),
    )


def reset_batch(world: jw.World, batch: int) -> jw.State:
    """Returns a batch of first states."""
    return jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))


def warmed_up_batch(world: jw.World, batch: int, steps: int, repeat: int) -> jw.State:
    """Returns a batch of states after some random steps, so that the players have left the start."""
    states = reset_batch(world, batch)
    for key in jax.random.split(jax.random.key(1), steps // STEPS_PER_CALL):
        states, _ = jw.rollout(world, states, jw.random_policy, key, steps=STEPS_PER_CALL, repeat=repeat)
    return states


def scan_env_steps(env: jw.Env, states: jw.State, key: jax.Array, steps: int, checksum: str) -> tuple[jw.State, Any]:
    """Takes random steps in the loop that a user of gymnax would write. Observations are summed in dtype `checksum`."""

    def step(state: jw.State, key: jax.Array) -> tuple[jw.State, Any]:
        observation, state, reward, done, _ = env.step(key, state, jw.random_policy(env.world, state, key))
        return state, (jnp.sum(observation, dtype=checksum), reward, done)

    return jax.lax.scan(jax.vmap(step), states, jax.random.split(key, (steps, len(states.tick))))
