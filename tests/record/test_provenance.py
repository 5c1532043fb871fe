"""A recording holds the episodes of one writer and one world, says which, and names no folder."""

import json
import shutil

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.evaluate import score
from jaxworld.record import record
from jaxworld.worlds.recorded import make_recorded_world

pytestmark = pytest.mark.filterwarnings("ignore::jaxworld.JaxworldWarning")

ROOM = 'terrain.grid = "@.@"\nepisode = { combat = false, living_reward = 1 }\n'
SHORT = {"steps": 12, "channels": "state"}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "alice").mkdir()
    (tmp_path / "alice" / "room.toml").write_text(ROOM)
    return tmp_path / "alice" / "room.toml"


def test_other_parameters_another_view_or_other_weights_are_refused(source, tmp_path):
    world = jw.make(source)
    record(world, tmp_path / "a", episodes=1, **SHORT)
    with pytest.raises(jw.JaxworldError, match=r"params\.movement/thrust = 0\.78125, not 0\.0"):
        record(world.with_params({"movement/thrust": 0}), tmp_path / "a", episodes=2, **SHORT)
    with pytest.raises(jw.JaxworldError, match=r"options\.greyscale"):
        record(jw.make(source, greyscale=True), tmp_path / "a", episodes=2, **SHORT)
    agent = jw.pretrained("agents/my_way_home")
    record(world, tmp_path / "b", episodes=1, player=agent, **SHORT)
    trained = agent.replace(weights=jax.tree.map(lambda weight: weight * 2, agent.weights))
    with pytest.raises(jw.JaxworldError, match="player_digest"):
        record(world, tmp_path / "b", episodes=2, player=trained, **SHORT)


@pytest.mark.parametrize("intruder", ["record", "Recorder"])
def test_a_second_writer_is_refused_and_the_first_goes_on(source, tmp_path, intruder):
    def intrude(done, total):
        if done == 1:
            with pytest.raises(jw.JaxworldError, match="another process is recording there"):
                if intruder == "record":
                    record(source, out, episodes=2, **SHORT)
                jw.Recorder(out).add(jw.Recording(out).episode(0))

    out = tmp_path / "shared"
    keys = [episode["state/key"][0].tolist() for episode in record(source, out, episodes=3, report=intrude, **SHORT)]
    assert keys == [episode["state/key"][0].tolist() for episode in record(source, tmp_path / "b", episodes=3, **SHORT)]


def test_it_names_no_folder_and_still_finds_its_world(source, tmp_path):
    recording = record(source, tmp_path / "walks", episodes=1, **SHORT)
    assert not any(b"alice" in file.read_bytes() for file in (tmp_path / "walks").rglob("*") if file.is_file())
    assert make_recorded_world(recording.about, recording.name).fingerprint == recording.about["fingerprint"]
    assert jw.make(recording.about["source"]).fingerprint == recording.about["fingerprint"]
    shutil.move(source, tmp_path / "elsewhere.toml")
    with pytest.raises(jw.JaxworldError, match=r"room\.toml, which is not here"):
        make_recorded_world(recording.about, recording.name)
    (tmp_path / "room.toml").write_text(ROOM.replace("= 1", "= 2"))
    with pytest.raises(jw.JaxworldError, match="is not the world that this was recorded in"):
        make_recorded_world(recording.about, recording.name)
    (tmp_path / "room.toml").write_text(ROOM)
    assert make_recorded_world(recording.about, recording.name).fingerprint == recording.about["fingerprint"]


def test_a_world_that_is_already_made_is_noted_with_its_options(tmp_path):
    world = jw.make("maze", levels=[5, 9])
    recording = record(world, tmp_path, episodes=1, **SHORT)
    assert jw.make(recording.about["source"], **recording.about["options"]).fingerprint == world.fingerprint


def test_what_vizdoom_played_is_not_labelled_with_rules_that_it_did_not(tmp_path):
    (path := tmp_path / "rich.toml").write_text('extends = "doom/basic"\nrules = [{ then = "reward(1000)" }]')
    assert score("random", path, engine="vizdoom", episodes=1).world == "doom/basic"
    recording = record(path, tmp_path / "walks", engine="vizdoom", episodes=1, **SHORT)
    assert (recording.about["source"], recording.about["state_of"]) == ("doom/basic", "rich.toml")
    assert make_recorded_world(recording.about, recording.name).fingerprint == jw.make(path).fingerprint


def test_info_shows_how_often_each_button_was_pressed_and_each_players_return(tmp_path, capsys):
    forward = np.float32([[1, 0], [1, -1], [0, 0], [1, 0]])
    reward = np.float32([[0, 0], [1, 5], [1, 5], [1, 5]])
    jw.Recorder(tmp_path).add({"action/forward": forward, "action/jump": 0 * forward, "reward": reward})
    assert main(["info", str(tmp_path), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["pressed"] == {"move_forward": 3 / 8, "move_backward": 1 / 8}
    assert [spread["mean"] for spread in facts["returns"]] == [3, 15]
    assert main(["info", str(tmp_path)]) == 0
    assert "move_forward 37.5%, move_backward 12.5%" in capsys.readouterr().out


def test_a_files_escape_codes_do_not_reach_the_terminal(source, capsys):
    source.write_text('description = "\\u001b[31mred"\n' + ROOM)
    assert main(["info", str(source)]) == 0
    assert main(["info", "\x1b[2J.toml"]) == 2
    out, err = capsys.readouterr()
    assert "\\x1b[31mred" in out and "\x1b" not in out + err
