"""A bad value raises where it is known, and gives NaN where it is traced. JAX's modes either work or say why not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from tests.conftest import assert_same, run_as_a_user

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def world():
    return jw.make("maze", levels=range(200, 204), resolution=(8, 8))


@pytest.fixture(scope="module")
def state(world):
    return world.reset(KEY)


def test_a_level_out_of_range_never_becomes_another(world):
    reset = jax.vmap(world.reset, (None, 0))
    levels = jnp.array([201, 7, 204, -1])
    with pytest.raises(jw.JaxworldError, match="a level that maze lacks"):
        reset(KEY, levels)
    states = jax.jit(reset)(KEY, levels)
    assert states.level.tolist() == [201, -1, -1, -1]
    assert np.isnan(states.entities.position).all(axis=(1, 2)).tolist() == [False, True, True, True]


@pytest.mark.parametrize("backend", ["kernels", "accelerator"])
def test_an_action_out_of_range_never_becomes_another(world_from, backend):
    # Without random placement and movement, which would take XLA most of the time to compile.
    world = world_from('terrain.grid = "@."', resolution=(8, 8)).without_stage("movement")
    state = world.reset(KEY)
    env = jw.Env(world)
    actions = jnp.array([6, 7, -1])
    step = jax.vmap(env.step, (None, None, 0))
    with pytest.raises(jw.JaxworldError, match="action that does not exist"):
        step(KEY, state, actions)
    with jw.use_backend(backend):
        _, after, rewards, *_ = jax.jit(step)(KEY, state, actions)
    assert np.isnan(rewards).tolist() == np.isnan(after.entities.yaw[:, 0]).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "use",
    [
        lambda world, state, index: world.render(state, index).depth,
        lambda world, state, index: world.place(state, x=96, y=96, yaw=0, entity=index).entities.position,
        lambda world, state, index: world.neighbourhood(state, index).distance,
    ],
    ids=["render", "place", "neighbourhood"],
)
def test_a_traced_slot_out_of_range_gives_nan(world, state, use):
    traced = jax.jit(use)
    assert [bool(np.isnan(traced(world, state, index)).all()) for index in (0, 9, -1)] == [False, True, True]


@pytest.mark.parametrize("name", ["movement/friction", "outcome/timeout"])
def test_a_parameter_that_is_nan_is_refused_or_shows(world, state, name):
    def reward(value):
        return world.with_params({name: value}).step(state, jw.Action()).reward[0]

    for call in (lambda: reward(np.nan), lambda: jax.vmap(reward)(jnp.array([1, np.nan]))):
        with pytest.raises(jw.JaxworldError, match=f"{name}.* is NaN"):
            call()
    assert np.isnan(jax.jit(jax.vmap(reward))(jnp.array([1, np.nan]))).tolist() == [False, True]


def test_raw_uint32_keys_work_everywhere(world, state):
    raw = jax.random.PRNGKey(0)
    assert_same(world.reset(raw), state)
    assert_same(world.step(state.replace(key=raw), jw.Action()), world.step(state.replace(key=KEY), jw.Action()))
    with pytest.raises(jw.JaxworldError, match=r"state\.key must be a key"):
        world.step(state.replace(key=3), jw.Action())


def test_a_world_and_a_state_of_another_precision_are_refused(world, state):
    with jax.enable_x64():
        with pytest.raises(jw.JaxworldError, match="Set jax_enable_x64 before"):
            world.reset(KEY)
        with pytest.raises(jw.JaxworldError, match="this state is in float32"):
            jw.make("maze", levels=range(200, 204)).step(state, jw.Action())


def test_a_forked_worker_fails_at_once_with_the_remedy(tmp_path):
    script = """
import multiprocessing, warnings
import gymnasium, numpy as np, pytest
import jaxworld as jw

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jw.Recorder("walks").add({"reward": np.zeros((3, 1))})
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(jw.JaxworldError, match="spawn"):
        pool.apply_async(jw.Recorder, ["walks"]).get(100)
    options = {"vectorization_mode": "async", "vector_kwargs": {"context": "fork"}, "resolution": (8, 8)}
    envs = gymnasium.make_vec("jaxworld/Maze-v0", 1, **options)
    with pytest.raises(jw.JaxworldError, match="spawn"):
        envs.reset_async()
        envs.reset_wait(100)
"""
    run_as_a_user(script, tmp_path)
