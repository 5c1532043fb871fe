"""`World`'s methods, and what the core does around each stage."""

import subprocess
import sys
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxworld as jw
from tests.conftest import assert_same

FORWARD = jw.Action(forward=1.0)
HALL = '''
[terrain]
grid = """
@.......#
@.......#
"""
legend."_" = { floor = 16 }
'''


@struct.dataclass
class Drift:
    """Moves the player by position alone, as a learned stage would, and remembers its draws."""

    speed: jax.Array
    period: int = struct.field(pytree_node=False, default=1)
    writes: ClassVar = ("entities.position", "memory.drift")

    def init(self, world, state):
        return {"calls": 0, "draw": 0.0}

    def __call__(self, world, state, action, key):
        entities = state.entities.replace(position=state.entities.position.at[0, 0].add(self.speed))
        memory = {"calls": state.memory["drift"]["calls"] + 1, "draw": jax.random.uniform(key)}
        return state.replace(entities=entities, memory=state.memory | {"drift": memory})


@pytest.fixture(scope="module")
def hall(world_from):
    return world_from(HALL.replace("@.......#", "@...____#"), resolution=(12, 16))


@pytest.fixture(scope="module")
def start(hall):
    return hall.reset(jax.random.key(0))


def run(world, state, action, ticks):
    for _ in range(ticks):
        state = world.step(state, action)
    return state


def test_importing_creates_no_device_array():
    code = "import jax, jaxworld; assert not jax.live_arrays()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_new_parameters_take_effect_without_tracing_again(hall, start):
    @jax.jit
    @chex.assert_max_traces(n=1)
    def step(world, state):
        return world.step(state, FORWARD)

    default = step(hall, start)
    strong = step(hall.with_params({"Movement/Thrust": 2.0}), default)
    assert float(default.entities.velocity[0, 0]) == pytest.approx(0.78125 * 0.90625)
    assert float(strong.entities.velocity[0, 0]) == pytest.approx((0.78125 * 0.90625 + 2) * 0.90625)


def test_gradients_reach_parameters_and_a_zero_action(hall, start):
    def distance(friction, forward):
        world = hall.with_params({"movement/friction": friction})
        state, _ = jax.lax.scan(lambda state, _: (world.step(state, jw.Action(forward=forward)), None), start, length=3)
        return state.entities.position[0, 0]

    gradient = jax.jit(jax.grad(distance, (0, 1)))
    # Three ticks go thrust * forward * (3 + 2 * friction + friction ** 2).
    np.testing.assert_allclose(gradient(0.5, 1.0), (0.78125 * 3, 0.78125 * 4.25), rtol=1e-5)
    np.testing.assert_allclose(gradient(0.5, 0.0), (0, 0.78125 * 4.25), rtol=1e-5)


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_an_ended_state_stays_as_it_is_with_zero_reward(hall, start, end):
    ended = run(hall, start, FORWARD, 5).replace(**{end: jnp.array(True)})
    rewarding = hall.with_params({"outcome/living_reward": 1})
    assert_same(rewarding.step(ended.replace(reward=jnp.ones(1)), jw.Action(forward=1.0, turn=1.0)), ended)


def test_the_timeout_truncates_and_does_not_terminate(hall, start):
    world = hall.with_params({"outcome/timeout": 3})
    assert not run(world, start, FORWARD, 2).ended
    last = run(world, start, FORWARD, 5)
    assert (last.tick, last.truncated, last.terminated) == (3, True, False)


def test_the_core_derives_the_floor_after_a_stage_that_moves_a_body(hall, start):
    world = hall.with_stage("movement", Drift(jnp.array(300.0))).without_stage("movement")
    world = world.with_stage("drift", Drift(jnp.array(300.0)), after="control")
    moved = world.step(world.adopt(start), jw.Action())
    assert list(world.stages) == ["control", "drift", "outcome"]
    assert (start.entities.floor[0], moved.entities.floor[0]) == (0, 16)
    assert world.params["drift/speed"] == 300
    assert world.fingerprint != hall.fingerprint


def test_a_stage_runs_at_its_period_with_fresh_randomness(hall, start):
    world = hall.without_stage("movement").with_stage("drift", Drift(jnp.array(1.0), period=3))
    first = world.step(world.adopt(start), jw.Action())
    later = run(world, first, jw.Action(), 6)
    assert later.memory["drift"]["calls"] == 3
    assert later.memory["drift"]["draw"] != first.memory["drift"]["draw"]
    other = world.step(world.adopt(start).replace(key=jax.random.key(5)), jw.Action())
    assert other.memory["drift"]["draw"] != first.memory["drift"]["draw"]
    assert world.adopt(later).memory["drift"]["calls"] == 3


def test_two_players_have_their_own_actions_and_block_each_other(world_from):
    world = world_from(HALL, players=2, resolution=(24, 32))
    state = world.place(world.reset(jax.random.key(0)), x=200, y=96, yaw=np.pi, entity=1)
    assert state.entities.id[1] in world.render(state, 0).instance.ravel()
    assert state.entities.id[0] in world.render(state, 1).instance.ravel()
    x = run(world, state, jw.Action(forward=jnp.array([1.0, 0.0])), 60).entities.position[:, 0]
    assert x[1] == 200
    assert 200 - 33 < x[0] <= 200 - 32


def test_the_neighbourhood_measures_walls_and_steps(hall, start):
    around = hall.neighbourhood(hall.place(start, x=100, y=40, yaw=0))
    ahead, left, behind, right = np.asarray(around.distance[:, ::8]).T
    np.testing.assert_allclose(ahead, [156, 256, 256], atol=0.01)
    np.testing.assert_allclose([left, behind, right], np.repeat([[88], [100], [40]], 3, axis=1), atol=0.01)
    assert (around.floor, around.ceiling) == (0, 128)


def test_outside_the_level_is_solid_and_black(hall, start):
    outside = run(hall, hall.place(start, x=-5e4, y=9e4, yaw=1), jw.Action(forward=1.0, turn=float("nan")), 3)
    assert outside.entities.position[0].tolist() == [-5e4, 9e4, 0]
    frame = hall.render(outside)
    assert not frame.rgb.any()
    assert not frame.depth.any()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda world, state: world.step(state, jw.Action(forward=jnp.ones(3))), r"Action.forward has shape \(3,\)"),
        (lambda world, state: world.step(state, [1, 0]), "takes a jw.Action"),
        (lambda world, state: world.step(jax.tree.map(lambda x: x[None], state), FORWARD), "not a batch"),
        (lambda world, state: jw.make("maze").step(state, FORWARD), "from another world"),
        (lambda world, state: world.render(state, player=1), "no player 1"),
        (lambda world, state: world.reset(0), "expected one key"),
        (lambda world, state: world.reset(state.key, level=4), "no level 4"),
        (lambda world, state: world.place(state, x=[1, 2], y=0, yaw=0), "one number as x"),
        (lambda world, state: world.with_params({"movement/fricton": 1}), "Did you mean 'movement/friction'"),
        (lambda world, state: world.with_params({"movement/friction": [1, 2]}), r"has shape \(\)"),
        (lambda world, state: world.without_stage("movment"), "Did you mean 'movement'"),
        (lambda world, state: world.with_stage("mine", lambda *_: state), "callable pytree"),
        (lambda world, state: world.with_stage("drift", Drift(1.0)).step(state, FORWARD), "world.adopt"),
    ],
)
def test_mistakes_are_named(hall, start, mistake, message):
    with pytest.raises(jw.JaxworldError, match=message):
        mistake(hall, start)
