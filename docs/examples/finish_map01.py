"""Keys alone take a player through Freedoom2 MAP01: four doors, up and down the lift, and the exit switch.

python docs/examples/finish_map01.py
"""

import jax
import jax.numpy as jnp

import jaxworld as jw

ROUTE = jnp.array([
    (640, -160), (790, -160), (780, 200), (1088, 250), (1088, 400), (1088, 530), (1088, 640), (1088, 780),  # the lift
    (1088, 620), (1088, 500), (1088, 250), (1380, 220), (1400, -80), (1740, -80), (1770, -160), (1950, -160),
    (1950, -740), (1850, -840), (1680, -850), (1300, -1024), (720, -1024), (520, -1024), (500, -830), (216, -800),
    (216, -600),
], float)  # fmt: skip


class Runner:
    """An agent that heads for one waypoint after another, and taps `use` while it pushes against something."""

    def start(self):
        return jnp.int32(0)

    def observe(self, world, state):
        return state

    def act(self, state, waypoint, key):
        position, velocity, yaw = state.entities.position[0], state.entities.velocity[0], state.entities.yaw[0]
        dx, dy = ROUTE[waypoint] - position[:2]
        error = (jnp.arctan2(dy, dx) - yaw + jnp.pi) % (2 * jnp.pi) - jnp.pi
        ahead, blocked = jnp.abs(error) < 0.3, jnp.hypot(velocity[0], velocity[1]) < 1
        action = jw.Action(
            forward=ahead * 1.0,
            turn=jnp.sign(error) * (jnp.abs(error) > 0.04),
            use=(ahead & blocked & (state.tick % 16 == 0)) * 1.0,
        )
        return action, jnp.minimum(waypoint + (jnp.hypot(dx, dy) < 24), len(ROUTE) - 1)


def watch(world, state):
    return state.entities.position[0], state.terminated, state.reward[0]


def run(world):
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 1))
    return jw.rollout(world, states, Runner(), jax.random.key(0), steps=2100, auto_reset=False, record=watch)


if __name__ == "__main__":
    last, (_, _, rewards) = run(jw.make("freedoom2/MAP01", monsters=False))
    print(f"left the level at tick {last.tick[0]}" if rewards.sum() else f"stuck at {last.entities.position[0, 0]}")
