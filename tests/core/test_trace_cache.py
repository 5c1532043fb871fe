"""`jax.clear_caches()` stands for a new process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxworld as jw
from jaxworld.core import stepping, trace_cache
from jaxworld.core.sketching import is_complete, sketching

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def world():
    return jw.make("maze", levels=1).without_stage("movement")


@pytest.fixture
def stored(monkeypatch, tmp_path):
    monkeypatch.setattr(trace_cache, "_FOLDER", tmp_path)
    return lambda: list(tmp_path.iterdir())


def rewards(world, gains):
    jax.clear_caches()
    states = jax.tree.map(lambda field: field[None], world.reset(KEY))

    def record(world, state):
        return state.reward[0] * gains

    return np.asarray(jw.rollout(world, states, jw.Action(), KEY, steps=1, auto_reset=False, record=record)[1])[0, 0]


def test_a_stored_trace_serves_only_the_same_program(world, stored, monkeypatch):
    paid, gains = world.with_params({"outcome/living_reward": 2}), np.arange(3000.0)
    np.testing.assert_array_equal(rewards(paid, gains), 2 * gains)
    (path,) = stored()
    with monkeypatch.context() as patch:
        patch.setattr(stepping, "call_stage", lambda *_: pytest.fail("it traced a stage"))
        np.testing.assert_array_equal(rewards(world.with_params({"outcome/living_reward": 3}), gains), 3 * gains)

    path.write_bytes(path.read_bytes()[:-9])
    np.testing.assert_array_equal(rewards(paid, gains), 2 * gains)
    gains[1500] = -1
    np.testing.assert_array_equal(rewards(paid, gains), 2 * gains)
    assert not rewards(paid.without_stage("outcome"), gains).any()
    assert len(stored()) == 3


def test_a_sketch_is_open_with_a_user_s_stage_or_a_derivative(world):
    class Idle(struct.PyTreeNode):
        writes = ()

        def __call__(self, world, state, action, key):
            return state

    def turn(world, yaw):
        return world.step(state, jw.Action(yaw=yaw)).entities.yaw[0]

    state = world.reset(KEY)
    cases = (turn, world), (turn, world.with_stage("idle", Idle())), (jax.grad(turn, 1), world)
    with sketching():
        sketches = [jax.make_jaxpr(function)(one, jnp.zeros(())) for function, one in cases]
    assert list(map(is_complete, sketches)) == [True, False, False]


@pytest.mark.parametrize("name", ["doom/defend_the_line", "freedoom2/MAP01", "blocks"])
def test_our_own_worlds_can_be_stored_and_their_frames_are_as_sketched(name):
    pytest.importorskip("vizdoom")
    world = jw.make(name, resolution=(8, 12))
    state = jax.eval_shape(world.reset, KEY)
    for smooth in (False, True):
        look = jax.jit(lambda world, state, smooth=smooth: world.render(state, smooth=smooth))
        with sketching():
            sketch = look.trace(world, state)
        assert is_complete(sketch.jaxpr)
        if name == "blocks":
            assert sketch.out_info == look.eval_shape(world, state)
