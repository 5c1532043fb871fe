"""`jw.Env`: action repeat, autoreset, parameters, spaces and errors."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from tests.conftest import as_numpy

KEY = jax.random.key(0)
ACTIONS = ["none", "Move_Forward", "move_forward+turn_left"]


def player_xy(world, state):
    return state.entities.position[0, :2]


@pytest.fixture(scope="module")
def env(corridor):
    return jw.Env(corridor, observe=player_xy, actions=ACTIONS)


def run_episode(env, action, params=None):
    """Repeats one action for a whole episode, and returns the result of each step."""
    _, state = env.reset(KEY, params)
    steps = []
    done = False
    while not done:
        steps.append(env.step(KEY, state, action, params))
        _, state, _, done, _ = steps[-1]
    return steps


def test_a_step_repeats_its_action_for_four_ticks(env, corridor):
    observation, state = env.reset(KEY)
    expected = corridor.reset(KEY)
    chex.assert_trees_all_equal(state, expected)
    for _ in range(4):
        expected = corridor.step(expected, jw.Action(forward=1.0, turn=1.0))
    observation, state, reward, done, info = env.step(KEY, state, 2)
    np.testing.assert_allclose(observation, player_xy(corridor, expected), atol=1e-3)
    assert (reward, done, state.tick, info["level"]) == (-4, False, 4, 0)
    chex.assert_trees_all_equal(info["final_observation"], observation)


def test_info_has_the_final_observation_and_why_the_episode_ended(env):
    start = env.reset(KEY)[0]
    observation, state, reward, _, info = run_episode(env, 1)[-1]
    assert info["terminated"] and not info["truncated"] and reward > 90
    assert info["final_observation"][0] >= start[0] + 160
    assert state.tick == 0 and (observation == start).all()

    _, _, reward, _, info = run_episode(env, 0)[-1]
    assert info["truncated"] and not info["terminated"] and reward == -2


def test_episodes_differ_even_under_one_key(env):
    _, state = env.reset(KEY)
    lucks = set()
    for _ in range(4 * 16):
        state = env.step(KEY, state, 0)[1]
        lucks.add(float(state.variables["luck"]))
    assert len(lucks - {0.0}) == 4


def test_params_change_the_world_without_tracing_again(corridor, env):
    assert len(run_episode(env, 0, {"outcome/timeout": 8})) == 2
    assert len(run_episode(env, 0, env.default_params)) == 16

    @jax.jit
    @chex.assert_max_traces(1)
    def read_timeout(env):
        return env.world.params["outcome/timeout"]

    assert read_timeout(env) == 62
    assert read_timeout(jw.Env(corridor.with_params({"outcome/timeout": 5}), observe=player_xy, actions=ACTIONS)) == 5


def test_in_a_batch_only_the_worlds_that_ended_are_reset(env):
    unbatched = run_episode(env, 1)
    states = jax.tree.map(lambda *fields: jnp.stack(fields), unbatched[0][1], unbatched[-2][1])
    batched = jax.vmap(env.step, in_axes=(None, 0, None))(KEY, states, 1)
    for index, expected in enumerate((unbatched[1], unbatched[-1])):
        actual = jax.tree.map(lambda leaf, index=index: leaf[index], batched)
        chex.assert_trees_all_close(as_numpy(actual), as_numpy(expected), rtol=1e-7, atol=1e-3)


@pytest.mark.parametrize(("has_final", "ticks"), [(True, [0, 0, 4, 8, 12]), (False, [0, 0, 4, 8])])
def test_a_step_observes_once_unless_it_gives_a_final_observation(corridor, has_final, ticks):
    calls = []

    def log_tick(tick):
        calls.append(int(tick))
        return tick

    def observe(world, state):
        return jax.pure_callback(log_tick, jax.typeof(state.tick), state.tick)

    world = corridor.without_stage("movement").with_params({"outcome/timeout": 12})
    steps = jax.block_until_ready(run_episode(jw.Env(world, observe=observe, final_observation=has_final), 0))
    assert sorted(calls) == ticks
    assert ("final_observation" in steps[-1][4]) == has_final


def test_actions_can_be_given_as_action_objects(corridor, env):
    analogue = jw.Env(corridor, observe=player_xy, actions=[jw.Action(), jw.Action(forward=0.5, yaw=0.1)])
    state = env.reset(KEY)[1]
    assert analogue.num_actions == 2 and analogue.actions[1].forward == 0.5
    assert analogue.step(KEY, state, 1)[1].entities.yaw[0] == pytest.approx(0.4, abs=1e-3)
    assert jw.Env(corridor, actions=env.actions).actions == env.actions


@pytest.mark.parametrize(
    ("observe", "shape", "dtype"), [(None, (12, 16, 3), np.uint8), ("Depth", (12, 16), np.float32)]
)
def test_spaces_describe_the_observations(corridor, observe, shape, dtype):
    env = jw.Env(corridor, observe=observe)
    space = env.observation_space(env.default_params)
    assert (space.shape, space.dtype) == (shape, dtype)
    assert space.contains(np.zeros(shape, dtype)) and not space.contains(np.zeros(3, dtype))
    assert set(jax.vmap(env.action_space().sample)(jax.random.split(KEY, 99)).tolist()) == {0, 1, 2, 3}


def test_state_observations_are_one_vector(corridor):
    space = jw.Env(corridor, observe="state").observation_space()
    assert len(space.shape) == 1 and space.dtype == np.float32


def test_a_space_of_a_pytree_is_sampled_and_read_like_the_observation(corridor):
    def observe(world, state):
        return {"xy": player_xy(world, state), "more": (state.tick, jnp.zeros(500, jnp.uint8), state.ended)}

    space = jw.Env(corridor, observe=observe).observation_space()
    sample = jax.jit(space.sample)(KEY)
    chex.assert_trees_all_equal_shapes_and_dtypes(sample, observe(corridor, corridor.reset(KEY)))
    assert space.contains(sample) and np.isfinite(sample["xy"]).all()
    assert sample["more"][1].min() < 9 and sample["more"][1].max() > 246
    assert space["xy"].shape == (2,) and set(space.keys()) == {"xy", "more"}
    assert not space.contains(sample | {"xy": np.zeros(3)}) and not space.contains(sample["xy"])
    assert not space["more"][1].contains(np.full(500, 256))


def test_levels_are_chosen_at_a_reset_and_for_the_next_episode(maze):
    env = jw.Env(maze, repeat=5, observe=player_xy)
    keys = jax.random.split(KEY, 6)
    levels = jnp.arange(3, 9)
    _, states = jax.vmap(env.reset)(keys, None, levels)
    chex.assert_trees_all_equal(states, jax.vmap(maze.reset)(keys, levels))

    def step(states, next_levels):
        return jax.vmap(env.step)(keys, states, jnp.zeros(6, int), None, next_levels)

    states = step(states, levels[::-1])[1]
    np.testing.assert_array_equal(states.level, levels)
    _, next_states, _, done, info = step(states, levels[::-1])
    assert done.all()
    np.testing.assert_array_equal([info["level"], next_states.level], [levels, levels[::-1]])

    with pytest.raises(jw.JaxworldError, match="a level that maze lacks"):
        step(states, levels - 1)
    with pytest.raises(jw.JaxworldError, match="no level 2"):
        env.reset(KEY, level=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": "pixel"}, "Did you mean 'pixels'"),
        ({"observe": 3}, "observe must be"),
        ({"observe": lambda world, state: state.helth}, "observe <lambda> failed at .*AttributeError: .*helth"),
        ({"observe": lambda world, state: "imp"}, "observe <lambda>: it must return an array"),
        ({"final_observation": "no"}, "must be True or False"),
        ({"repeat": 0}, "repeat must be"),
        ({"actions": ["none", "move_forwrd"]}, "Did you mean 'move_forward'"),
        ({"actions": "move_forward"}, "must be a list"),
        ({"actions": []}, "must be a list"),
        ({"actions": ["none", jw.Action()]}, "must be a list"),
    ],
)
def test_bad_options_are_refused(corridor, options, message):
    with pytest.raises(jw.JaxworldError, match=message):
        jw.Env(corridor, **options)


@pytest.mark.parametrize(
    ("action", "params", "message"),
    [
        (3, None, "no action 3"),
        (1.0, None, "whole number"),
        (np.zeros(2, int), None, "jax.vmap"),
        (0, {"outcome/timout": 1}, "outcome/timeout"),
        (0, 5, "must be a dict"),
    ],
)
def test_bad_steps_are_refused(env, action, params, message):
    with pytest.raises(jw.JaxworldError, match=message):
        env.step(KEY, env.reset(KEY)[1], action, params)
