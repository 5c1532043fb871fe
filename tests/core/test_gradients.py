"""Gradients through rollouts, against finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.rollouts.rollout import scan_in_blocks

# The player starts at (96, 96) in a room from 0 to 384 by 0 to 192, whose east end is a step higher.
ROOM = '''
[terrain]
grid = """
....^^
....^^
....^^
"""
legend."^" = { floor = 16 }

[episode]
combat = false
timeout = 80

[kinds.post]
solid = true
radius = 16
height = 64
slots = 2

[[spawns]]
kind = "player"
at = [96, 96]

[[spawns]]
kind = "post"
at = [40, 96]
'''
TICKS = 67  # a prime above one block, so that the last block is partly empty
# By world: x, y, yaw, and the key held forwards.
STARTS = {
    "free, then up the step": (100.3, 96.2, 0.03, 0.6),
    "sliding along a wall": (100.3, 30.2, -0.4, 0.5),
    "sliding past a body": (90.3, 90.2, 3.0, 0.3),
    "at rest": (100.0, 96.0, 0.0, 0.0),
    "into a corner": (40.0, 40.0, -0.75 * np.pi, 1.0),
}


class Wind(struct.PyTreeNode):
    weights: jax.Array
    writes = ("entities.velocity",)

    def __call__(self, world, state, action, key):
        velocity = state.entities.velocity
        return state.replace(
            entities=state.entities.replace(velocity=velocity.at[0, :2].add(jnp.tanh(self.weights @ velocity[0, :2])))
        )


@pytest.fixture(scope="module")
def objective(world_from):
    """Returns a function that gives a weighted final position and its gradient in float64, and its default inputs."""
    with jax.enable_x64():
        world = world_from(ROOM).with_stage("wind", Wind(jnp.array([[0.002, 0.001], [-0.001, 0.003]])), after="control")
        starts = np.array(list(STARTS.values()))
        inputs = {name: world.params[name] for name in ("movement/friction", "movement/thrust", "wind/weights")}
        inputs |= {"terrain/heights": world.params["terrain/heights"], "outcome/timeout": jnp.array(80.0)}
        inputs |= {"pose": starts[:, :3], "keys": np.tile(starts[:, 3], (TICKS, 1))}

    def final_positions(inputs):
        tuned = world.with_params({name: value for name, value in inputs.items() if "/" in name})
        first = tuned.reset(jax.random.key(0))
        states = jax.vmap(lambda pose: tuned.place(first, x=pose[0], y=pose[1], yaw=pose[2]))(inputs["pose"])
        last, _ = jw.rollout(tuned, states, jw.Action(forward=inputs["keys"]), first.key, steps=TICKS, auto_reset=False)
        return last.entities.position[:, 0]

    @jax.jit
    def value_and_gradient(inputs, weights):
        positions, pullback = jax.vjp(final_positions, inputs)
        return positions, pullback(weights)[0]

    def run(inputs, case, axes=(1.0, -0.7, 0.5)):
        weights = np.outer(np.array(list(STARTS)) == case, axes)
        with jax.enable_x64():
            positions, gradient = jax.device_get(value_and_gradient(inputs, weights))
        return np.sum(positions * weights), gradient

    return run, jax.device_get(inputs)


@pytest.mark.parametrize("case", list(STARTS)[:3])
@pytest.mark.parametrize(
    "name", ["keys", "pose", "movement/friction", "movement/thrust", "wind/weights", "terrain/heights"]
)
def test_a_gradient_agrees_with_central_differences(objective, case, name):
    run, inputs = objective
    direction = np.random.default_rng(0).normal(size=inputs[name].shape)
    step = 1e-7
    ahead, behind = (run(inputs | {name: inputs[name] + sign * step * direction}, case)[0] for sign in (1, -1))
    assert abs(ahead - behind) > 1e-3 * step
    assert np.sum(run(inputs, case)[1][name] * direction) == pytest.approx((ahead - behind) / (2 * step), rel=0.01)


def test_at_rest_the_stop_rule_passes_the_whole_gradient(objective):
    run, inputs = objective
    _, gradient = run(inputs | {"wind/weights": np.zeros((2, 2))}, "at rest", (1.0, 0.0, 0.0))
    distance_per_thrust = (1 - 0.90625 ** np.arange(TICKS, 0, -1)) / (1 - 0.90625)
    np.testing.assert_allclose(gradient["keys"][:, 3], 0.78125 * distance_per_thrust, rtol=1e-6)


@pytest.mark.parametrize("case", STARTS)
def test_gradients_are_finite_and_stop_at_an_episodes_end(objective, case):
    run, inputs = objective
    _, gradient = run(inputs | {"outcome/timeout": np.float64(50)}, case)
    assert all(np.isfinite(field).all() for field in gradient.values())
    assert not gradient["keys"][50:].any()


@pytest.mark.parametrize("steps", [0, 5, 67, 100])
@standard_promotion()
def test_a_scan_in_blocks_is_a_scan(steps):
    def advance(carry, step):
        return jnp.sin(carry) + 0.1 * step, carry

    def total(scan):
        return jax.value_and_grad(lambda first: sum(map(jnp.sum, scan(first))))(jnp.float32(0.3))

    expected = total(lambda first: jax.lax.scan(advance, first, jnp.arange(steps)))
    np.testing.assert_allclose(total(lambda first: scan_in_blocks(advance, first, steps)), expected, rtol=1e-5)


def test_a_backward_pass_keeps_about_the_root_of_the_steps(world_from):
    world = world_from(ROOM).without_stage("movement")
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 2))

    def residual_size(steps):
        def yaw(turn):
            return jw.rollout(world, states, jw.Action(turn=turn), states.key[0], steps=steps)[0].entities.yaw

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(lambda turn: jax.vjp(yaw, turn)[1], 0.5)))

    assert residual_size(2500) < 6 * residual_size(100)
