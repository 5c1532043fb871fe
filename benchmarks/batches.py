"""The worlds, batches and loops that the speed benchmarks share."""

from typing import Any

import jax
import jax.numpy as jnp

import jaxworld as jw

MONSTERS = "+monsters"
STEPS_A_CALL = 16


def frame_sum(world: jw.World, state: jw.State) -> jax.Array:
    return jnp.sum(world.render(state).rgb, dtype=jnp.uint32)


def make_world(name: str, resolution: tuple[int, int] = (64, 64)) -> jw.World:
    """A map has its monsters only if its name ends in "+monsters"."""
    return jw.make(
        name.removesuffix(MONSTERS),
        resolution=resolution,
        monsters=name.startswith("doom/") or name.endswith(MONSTERS),
    )


def started(world: jw.World, batch: int) -> jw.State:
    return jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))


def settled(world: jw.World, batch: int, steps: int, repeat: int) -> jw.State:
    """A batch whose players have left the start."""
    states = started(world, batch)
    for key in jax.random.split(jax.random.key(1), steps // STEPS_A_CALL):
        states, _ = jw.rollout(world, states, jw.random_policy, key, steps=STEPS_A_CALL, repeat=repeat)
    return states


def own_loop(env: jw.Env, states: jw.State, key: jax.Array, steps: int, checksum: str) -> tuple[jw.State, Any]:
    """As a user of gymnax would write it."""

    def step(state: jw.State, key: jax.Array) -> tuple[jw.State, Any]:
        observation, state, reward, done, _ = env.step(key, state, jw.random_policy(env.world, state, key))
        return state, (jnp.sum(observation, dtype=checksum), reward, done)

    return jax.lax.scan(jax.vmap(step), states, jax.random.split(key, (steps, len(states.tick))))
