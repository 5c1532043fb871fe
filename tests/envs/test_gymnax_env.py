"""The gymnax environment, against gymnax's own `Environment.step` and through gymnax's wrappers."""

import copy
import importlib
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw

pytest.importorskip("gymnax")

from gymnax import wrappers
from gymnax.environments import environment, spaces

from jaxworld.envs import gymnax_env

KEY = jax.random.key(0)
IDLE = 0
FORWARD = 1


def player_xy(world, state):
    return state.entities.position[0, None, :2]


@pytest.fixture(autouse=True)
def standard_promotion():
    """gymnax's wrappers multiply floats by booleans."""
    with jax.numpy_dtype_promotion("standard"):
        yield


@pytest.fixture(scope="module")
def env(corridor):
    return gymnax_env.make(corridor, observe=player_xy)[0]


def play(env, step, action, params, steps=20):
    """Repeats one action, and returns each step's results without the state."""

    def take_step(state, key):
        observation, state, *rest = step(key, state, action, params)
        return state, (observation, *rest)

    return jax.lax.scan(take_step, env.reset(KEY, params)[1], jax.random.split(KEY, steps))[1]


def test_a_step_equals_gymnaxs_own_for_any_batched_parameters(env):
    """The corridor's timeout is 62 ticks, and running forward ends it in the eighth step."""
    assert isinstance(env, environment.Environment) and env.default_params.max_steps_in_episode == 16
    actions = jnp.array([IDLE, IDLE, IDLE, FORWARD, FORWARD])
    params = env.default_params.replace(
        max_steps_in_episode=jnp.array([16, 3, 18, 16, 8]), world={"outcome/living_reward": -jnp.arange(1.0, 6.0)}
    )

    def play_both(action, params):
        def base_step(*arguments):
            return environment.Environment.step(env, *arguments)

        return play(env, env.step, action, params), play(env, base_step, action, params)

    ours, theirs = jax.jit(jax.vmap(play_both))(actions, params)
    chex.assert_trees_all_equal(ours, theirs)
    _, reward, terminated, truncated, _ = ours
    last = np.argmax(terminated | truncated, axis=1)
    rows = np.arange(5)
    assert (last + 1).tolist() == [16, 3, 18, 8, 8]
    assert terminated[rows, last].tolist() == [False, False, False, True, True]
    assert truncated[rows, last].tolist() == [True, True, True, False, True]
    assert reward[rows, last][:3].tolist() == [-2, -8, -12]


def test_gymnaxs_wrappers_work_without_the_final_observation(corridor):
    env, params = gymnax_env.make(corridor, observe=player_xy, final_observation=False)
    env = wrappers.LogWrapper(wrappers.FlattenObservationWrapper(wrappers.StickyActionWrapper(env, 0.1)))
    observation, *_, info = play(env, env.step, IDLE, params)
    assert observation.shape[1:] == env.observation_space(params).shape == (2,)
    assert info["final_observation"].size == 0
    assert (info["returned_episode_returns"][-1], info["returned_episode_lengths"][-1]) == (-62, 16)


def test_a_level_in_the_parameters_holds_for_autoresets_too_and_the_legacy_step_has_five_values(maze):
    env, params = gymnax_env.make(maze, repeat=5, observe=player_xy, legacy_step=True)
    env = copy.deepcopy(env)  # as rejax does
    play_level = jax.vmap(lambda level: play(env, env.step, IDLE, params.replace(level=level), steps=6))
    _, _, done, info = play_level(jnp.array([4, 7]))
    assert done[0].tolist() == [False, True] * 3 and info["level"].tolist() == [[4] * 6, [7] * 6]


def test_the_spaces_are_gymnaxs_and_hold_their_samples_and_real_values(corridor):
    env, params = gymnax_env.make(corridor, observe=lambda world, state: {"pair": (state.tick, state.reward)})
    space = env.observation_space(params)
    observation, state = env.reset(KEY, params)
    assert isinstance(space.spaces["pair"].spaces[1], spaces.Box) and env.action_space(params).n == 4
    assert space.contains(observation) and space.contains(space.sample(KEY))
    assert spaces.gymnax_space_to_gym_space(space)["pair"][1].shape == (1,)
    assert jax.jit(env.state_space(params).contains)(state)
    chex.assert_trees_all_equal(env.get_obs(state), observation)


@pytest.mark.parametrize(
    ("action", "changes", "message"),
    [
        (4, {}, "no action 4"),
        (0, {"level": 1}, "no level 1"),
        (0, {"world": {"outcome/timeout": 5}}, "set params.max_steps_in_episode"),
        (0, {"world": {"movement/frction": 1}}, "movement/friction"),
    ],
)
def test_bad_steps_are_refused(env, action, changes, message):
    with pytest.raises(jw.JaxworldError, match=message):
        env.step(KEY, env.reset(KEY)[1], action, env.default_params.replace(**changes))


def test_without_gymnax_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, gymnax_env.__name__)
    monkeypatch.setitem(sys.modules, "gymnax.environments", None)
    with pytest.raises(ImportError, match="Install the `gymnax` extra"):
        importlib.import_module(gymnax_env.__name__)
