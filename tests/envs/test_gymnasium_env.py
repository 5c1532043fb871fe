"""The Gymnasium environments, against Gymnasium's own checker and `SyncVectorEnv`, and against ViZDoom's wrapper."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import jaxworld as jw

gymnasium = pytest.importorskip("gymnasium")

ID = "jaxworld/World-v0"


@pytest.fixture(scope="module")
def options(corridor):
    return {"source": corridor, "frame_skip": 4, "game_variables": ["POSITION_X", "angle", "luck"]}


def test_gymnasiums_own_checker_passes(options):
    from gymnasium.utils.env_checker import check_env

    check_env(gymnasium.make(ID, render_mode="rgb_array", **options).unwrapped)


def test_an_episode_ends_with_its_reward_and_its_last_frame(options):
    env = gymnasium.make(ID, **options)
    first, _ = env.reset(seed=0)
    steps = [env.step(3)]  # in ViZDoom's order, the first button comes last
    while not steps[-1][2]:
        steps.append(env.step(3))
    observation, reward, _, truncated, _ = steps[-1]
    assert steps[0][1] == -4 and reward > 90 and not truncated
    assert (
        observation["gamevariables"][0] >= first["gamevariables"][0] + 160
        and (observation["screen"] != first["screen"]).any()
    )


@pytest.mark.parametrize(
    ("changes", "flags", "is_blank"),
    [
        ({}, (False, True), False),
        ({"endings": "vizdoom"}, (True, True), True),
        ({"treat_episode_timeout_as_truncation": False}, (True, False), False),
    ],
)
def test_a_timeout_is_reported_as_the_options_say(options, changes, flags, is_blank):
    env = gymnasium.make(ID, **options | changes)
    env.reset(seed=0)
    *earlier, (observation, _, terminated, truncated, _) = [env.step(0) for _ in range(16)]
    assert not any(step[2] or step[3] for step in earlier)
    assert (terminated, truncated) == flags
    assert [array.any() for array in observation.values()] == [not is_blank] * 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_env_agrees_with_a_sync_vector_env(options, mode):
    mode = gymnasium.vector.AutoresetMode(mode)
    native = gymnasium.make_vec(ID, 3, autoreset_mode=mode, **options)
    sync = gymnasium.make_vec(ID, 3, "sync", {"autoreset_mode": mode}, **options)
    assert not isinstance(native, gymnasium.vector.SyncVectorEnv)
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    ours = native.reset(seed=5)
    theirs = sync.reset(seed=5)
    endings = np.zeros(2, int)  # terminations and truncations
    for step in range(40):
        np.testing.assert_allclose(ours[0]["gamevariables"], theirs[0]["gamevariables"], atol=1e-2)
        assert np.mean(ours[0]["screen"] == theirs[0]["screen"]) > 0.98
        actions = np.array([3, step % 4, 0])
        ours = native.step(actions)
        theirs = sync.step(actions)
        np.testing.assert_array_equal(ours[1:4], theirs[1:4])
        assert ours[4].keys() == theirs[4].keys()
        endings += np.sum(ours[2:4], axis=1)
    assert endings.min() >= 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": None}, "needs a source"),
        ({"game_variables": ["HEALT"]}, "Did you mean 'HEALTH'"),
        ({"game_variables": "HEALTH"}, "must be a list"),
        ({"frame_skip": 0}, "frame_skip must be"),
        ({"skill": 3}, "already made"),
        ({"doom_skill": 3}, "already made, so doom_skill"),
        ({"screen_resolution": "RES_320X240"}, "already made, so screen_resolution"),
        ({"audio_buffer_enabled": True}, "simulates no sound.*pass audio_buffer_enabled=False"),
        ({"notifications_buffer_enabled": True}, "simulates no messages"),
        ({"depth_buffer_enabled": "yes"}, "keyword depth_buffer_enabled.*true or false"),
        ({"automap_buffer_enabled": True, "automap_mode": "OBJECT"}, "Did you mean 'OBJECTS'"),
        ({"endings": "atari"}, "endings"),
    ],
)
def test_bad_options_are_refused(options, changes, message):
    with pytest.raises(jw.JaxworldError, match=message):
        gymnasium.make(ID, **options | changes)


def test_bad_calls_are_refused(options):
    env = gymnasium.make(ID, **options).unwrapped
    with pytest.raises(jw.JaxworldError, match="reset first"):
        env.step(0)
    with pytest.raises(jw.JaxworldError, match="no level 7"):
        env.reset(options={"level": 7})
    env.reset()
    for action in (4, -1, 0.5, [0], "left"):
        with pytest.raises(jw.JaxworldError, match=r"Discrete\(4\)"):
            env.step(action)


def test_the_vector_env_resets_each_world_on_its_own_level(maze):
    envs = gymnasium.make_vec(ID, 3, source=maze)
    assert envs.reset(seed=0, options={"level": [8, 3, 5]})[1]["level"].tolist() == [8, 3, 5]
    _, info = envs.reset(options={"level": np.array([4, 7, 6]), "reset_mask": np.array([False, True, True])})
    assert info["level"][info["_level"]].tolist() == [7, 6]
    for level, message in (([3, 4], "a list of 3"), ([3, 4, 9], "no level 9")):
        with pytest.raises(jw.JaxworldError, match=message):
            envs.reset(options={"level": level})


def test_the_package_imports_without_gymnasium_and_starts_no_backend():
    code = (
        "import sys; sys.modules['gymnasium'] = None; import jax, jaxworld; jax.config.update('jax_num_cpu_devices', 3)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_in_mid_episode_continues_as_the_original_does(corridor, duplicate):
    single = gymnasium.make(ID, source=corridor)
    for env, action in ((single, 3), (gymnasium.make_vec(ID, 2, source=corridor), [3, 1])):
        env.reset(seed=0)
        for _ in range(10):
            env.step(action)
        copied = duplicate(env)
        np.testing.assert_equal([copied.step(action) for _ in range(60)], [env.step(action) for _ in range(60)])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_env_truncates_as_gymnasiums_time_limit_does(corridor, mode):
    options = {"source": corridor, "max_episode_steps": 3}
    ours = gymnasium.make_vec(ID, 2, autoreset_mode=mode, **options)
    theirs = gymnasium.make_vec(ID, 2, "sync", {"autoreset_mode": mode}, **options)
    for envs in (ours, theirs):
        envs.reset(seed=0)
    steps = [[envs.step(np.array([1, 3]))[:4] for _ in range(9)] for envs in (ours, theirs)]
    np.testing.assert_equal(*steps)
    assert steps[0][2][3].all()
