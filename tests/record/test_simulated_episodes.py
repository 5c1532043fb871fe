"""Recordings of jaxworld's own worlds."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.record import record
from jaxworld.record.config import RecordingConfig
from jaxworld.record.players import random_inputs
from jaxworld.storage.recordings.states import actions_of, states_of

HALL = """
[terrain]
grid = "@.k."
legend.k = { kind = "lamp" }

[kinds.lamp]
category = "decoration"

[episode]
buttons = ["move_forward", "turn_left"]
timeout = 41
living_reward = 0.5
"""
OPTIONS = {"resolution": (12, 16), "repeat": 2, "steps": 30, "seed": 5}


@pytest.fixture(scope="module")
def hall(tmp_path_factory):
    path = tmp_path_factory.mktemp("hall") / "hall.toml"
    path.write_text(HALL)
    return path


@pytest.fixture(scope="module")
def recording(hall):
    return record(hall, hall.parent / "whole", episodes=10, **OPTIONS)


def test_replaying_the_actions_gives_the_states_rewards_and_frames(recording):
    world = jw.make(recording.about["source"], **recording.about["options"])
    episode = max(recording, key=lambda episode: episode["action/forward"].sum())
    assert world.fingerprint == recording.about["fingerprint"]
    state = states_of({name: field[0] for name, field in episode.items()}, world.reset(jax.random.key(0)))
    for row in range(len(episode["reward"])):
        np.testing.assert_allclose(state.entities.position, episode["state/entities/position"][row], atol=0.01)
        for _ in range(2):
            last = state
            state = world.step(state, actions_of({name: field[row] for name, field in episode.items()}))
    assert np.ptp(episode["state/entities/position"][:, 0, 0]) > 10
    assert np.mean(world.render(last).rgb == episode["rgb"][-1]) > 0.95
    np.testing.assert_allclose(
        episode["camera"][-1], [*world.renderer.camera(last, 0)[:4], *last.entities.pitch[:1]], atol=0.01
    )
    assert episode["reward"][:, 0].tolist() == [0] + [1] * 20 + [0.5]
    assert episode["state/truncated"][-1] and not episode["is_terminal"].any()


def test_a_stopped_recording_resumes_with_the_same_episodes(hall, recording, tmp_path):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        record(hall, tmp_path, episodes=10, report=stop, **OPTIONS)
    assert len(jw.Recording(tmp_path)) == 3
    with pytest.raises(jw.JaxworldError, match="seed = 5, not 6"):
        record(hall, tmp_path, episodes=10, **OPTIONS | {"seed": 6})
    np.testing.assert_equal(list(record(hall, tmp_path, episodes=10, **OPTIONS)), list(recording))
    assert len({episode["action/yaw"].tobytes() for episode in recording}) > 5


def test_the_index_names_the_keys_of_a_random_player_and_leaves_the_mouse_out(recording):
    assert recording.actions == ((), ("turn_left",), ("move_forward",), ("move_forward", "turn_left"))
    assert recording.about["unindexed_actions"] == ["yaw", "pitch"]
    for episode in recording:
        expected = 2 * episode["action/forward"] + episode["action/turn"]
        expected[-1] = -1
        np.testing.assert_array_equal(episode["action_index"], expected.astype(np.int32), strict=True)


def test_a_caption_names_a_thing_when_the_frame_shows_it(recording):
    assert recording.episode(0)["caption"][0] == "The player stands, with 100 health. It sees a lamp close ahead."
    named = np.concatenate([["lamp" in caption for caption in episode["caption"]] for episode in recording])
    shown = np.concatenate([(episode["instance"] > 1).any(axis=(1, 2)) for episode in recording])
    assert 0.1 < named.mean() < 0.9 and np.mean(named == shown) > 0.7


class CountingAgent:
    """JAX cannot trace it."""

    actions = (("move_forward",), ("turn_left",), ())

    def start(self):
        return 0

    def act(self, frame, carry, key):
        return jw.Action(forward=float(int(carry) < 3)), int(carry) + 1


def test_an_agent_in_plain_python_starts_anywhere_with_only_the_chosen_channels(hall, tmp_path):
    options = OPTIONS | {"steps": 5, "channels": "Camera", "random_starts": True}
    first, second = record(hall, tmp_path, player=CountingAgent(), episodes=2, **options)
    assert first["action/forward"][:, 0].tolist() == [1, 1, 1, 0, 0, 0]
    assert first["action_index"][:, 0].tolist() == [0, 0, 0, 2, 2, -1]
    assert {name.partition("/")[0] for name in first} >= {"action", "reward", "camera"}
    assert not any(name.startswith(("state", "rgb")) for name in first)
    assert (first["camera"][0, [0, 3]] != second["camera"][0, [0, 3]]).all()


def test_random_controls_are_even_independent_and_held_for_random_times():
    buttons = ("move_forward", "move_backward", "move_left", "move_right", "attack")
    inputs = random_inputs(RecordingConfig("random", buttons, True, (), 200_000, 1, 0, False), np.random.default_rng(0))
    np.testing.assert_allclose(inputs[:, :5].mean(axis=0), [1 / 3] * 4 + [1 / 2], atol=0.02)
    controls = np.stack([inputs[:, 0] - inputs[:, 1], inputs[:, 2] - inputs[:, 3], *inputs[:, 4:].T])
    assert np.abs(np.corrcoef(controls) - np.eye(5)).max() < 0.04
    assert abs(inputs[:, 5].mean()) < 0.05 * inputs[:, 5].std()
    assert 0.2 < np.abs(np.cumsum(inputs[:, 6])).max() < 0.7
    assert np.ptp(np.diff(np.flatnonzero(np.diff(controls[0])))) > 35
    assert 0.02 < np.mean(np.diff(controls[0]) != 0) < 0.06
