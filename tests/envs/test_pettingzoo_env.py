"""The PettingZoo environment, in a race between two players."""

import pickle

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import score

pytest.importorskip("pettingzoo")

from pettingzoo.test import parallel_api_test, parallel_seed_test

from jaxworld.envs.pettingzoo_env import parallel_env

OPTIONS = {"frame_skip": 4, "game_variables": ["POSITION_X", "ANGLE"], "render_mode": "rgb_array"}


def test_pettingzoos_own_checks_pass(race, recwarn):
    parallel_api_test(parallel_env(race, **OPTIONS))
    parallel_seed_test(lambda: parallel_env(race, **OPTIONS))
    assert [str(warning.message) for warning in recwarn] == ["reset ignores options. Its only option is level."]


@pytest.mark.parametrize(("runner", "idler"), [("player_0", "player_1"), ("player_1", "player_0")])
def test_each_player_has_its_own_action_view_and_reward(race, runner, idler):
    env = parallel_env(race, **OPTIONS)
    first, _ = env.reset(seed=0)
    while env.agents:
        observations, rewards, terminated, truncated, _ = env.step({runner: 1, idler: 0})
    assert rewards == {runner: 1, idler: 0} and all(terminated.values()) and not any(truncated.values())
    moved = {name: observations[name]["gamevariables"][0] - first[name]["gamevariables"][0] for name in observations}
    assert moved[runner] > 0 == moved[idler] and env.observation_space(runner).contains(observations[runner])
    changed = {
        name: np.abs(observations[name]["screen"].astype(int) - first[name]["screen"]).mean() for name in observations
    }
    assert changed[runner] > 2 * changed[idler]
    np.testing.assert_array_equal(env.render()[:, 16:], observations["player_1"]["screen"])


def test_episodes_differ_unless_their_seeds_are_equal(race):
    env = pickle.loads(pickle.dumps(parallel_env(race, **OPTIONS)))
    angles = []
    for seed in (0, None, 1, 0):
        env.reset(seed=seed)
        angles.append(env.step(dict.fromkeys(env.agents, 0))[0]["player_1"]["gamevariables"][1])
    assert angles[0] == angles[3] and len(set(angles)) == 3


def test_bad_calls_are_refused(race):
    env = parallel_env(race, **OPTIONS)
    idle = {"player_0": 0, "player_1": 0}
    with pytest.raises(jw.JaxworldError, match="call reset first"):
        env.step(idle)
    env.reset()
    for actions, message in [
        ({"player_0": 0}, "an action for each of player_0, player_1"),
        ([0, 0], "takes a dict"),
        (idle | {"player_1": 2}, r"player_1: step takes an action in Discrete\(2\)"),
    ]:
        with pytest.raises(jw.JaxworldError, match=message):
            env.step(actions)
    with pytest.raises(jw.JaxworldError, match="no player 'player_2'"):
        env.action_space("player_2")
    while env.agents:
        truncated = env.step(idle)[3]
    assert all(truncated.values())
    with pytest.raises(jw.JaxworldError, match="has ended"):
        env.step(idle)


def test_single_player_interfaces_point_to_the_multiplayer_ones(race):
    import gymnasium

    for use in (jw.Env, lambda world: score("random", world), lambda w: gymnasium.make("jaxworld/World-v0", source=w)):
        with pytest.raises(jw.JaxworldError, match=r"has 2 players.*players=1.*parallel_env"):
            use(race)


def test_the_duels_gymnasium_id_plays_against_the_bot():
    import gymnasium

    pytest.importorskip("vizdoom")
    world = gymnasium.make("jaxworld/DoomDuel-v0").unwrapped.world
    assert (world.players, world.seats) == (1, 2)
