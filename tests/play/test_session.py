"""A running game, driven by the page's messages and compared with the world's own functions."""

import shutil
import time

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.learned.agent.agent import Agent
from jaxworld.play import recorder
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.storage.pretrained import PRETRAINED_DIR
from jaxworld.storage.recordings.states import actions_of, states_of
from jaxworld.worlds.recorded import make_recorded_world
from tests.conftest import assert_same
from tests.play.room import RESOLUTION, ROOM, Client, room_game_loop


@pytest.fixture
def client(tmp_path):
    """Paused at tick 0. Only the first one compiles."""
    game_loop, path = room_game_loop(tmp_path)
    client = Client(game_loop)
    client.send("pause", on=True)
    with game_loop:
        client.wait_until(lambda: client.frame and client.fields and client.status["ready"])
        client.path = path
        client.folder = tmp_path
        yield client


def save_and_load(client, name=""):
    """Has the page save the current state, and returns what was saved."""
    return jw.load(client.folder / client.notice("save", name=name).removeprefix("Saved "))


def test_a_recording_is_cut_at_each_jump_and_replays_to_the_same_state(client, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recorder, "MAX_EPISODE_TICKS", 4)
    monkeypatch.setenv("XDG_CACHE_HOME", str(client.path))  # no folder, so the other tests get no cache
    client.send("record", name="my walk")
    client.steps(5, "move_forward", "move_left")
    client.send("seek", ticks=-3)
    client.steps(2, "turn_right")
    client.send("stop")
    client.wait_until(lambda: "recordings/my walk has 3 episodes" in client.notices)

    recording = jw.Recording(tmp_path / "recordings" / "my walk")
    assert recording.lengths.tolist() == [5, 2, 3]  # cut at the limit, at the rewind and at the stop
    first, _, last = recording
    assert (first["action/forward"][:, 0].tolist(), first["action/strafe"][0, 0]) == ([1, 1, 1, 1, 0], -1)
    assert (last["state/tick"].tolist(), last["action/turn"][:, 0].tolist()) == ([2, 3, 4], [-1, -1, 0])
    assert first["rgb"].shape == (5, 120, 160, 3)
    assert (first["rgb"][0] != first["rgb"][4]).any()

    assert make_recorded_world(recording.about, "my walk").fingerprint == recording.about["fingerprint"]
    compiled = CompiledWorld(jw.make(client.path, resolution=RESOLUTION))
    final = save_and_load(client)
    state = compiled.import_state(states_of({name: field[0] for name, field in last.items()}, final))
    for row in range(2):
        state = compiled.step(state, actions_of({name: field[row] for name, field in last.items()}))
    assert_same(compiled.export_state(state), final)
    assert main(["info", str(tmp_path / "recordings" / "my walk"), "--check"]) == 0
    assert "person" in capsys.readouterr().out
    assert "already exists" in client.notice("record", name="my walk")


def test_rewinding_and_loading_bring_a_state_back_exactly(client):
    client.steps(3, "move_forward")
    early = save_and_load(client, "early")
    picture = client.pixels
    client.steps(4, "move_forward", "turn_left")
    late = save_and_load(client)
    assert (client.pixels != picture).any()

    client.send("seek", ticks=-4)
    client.wait_until(lambda: client.frame["tick"] == 3)
    assert (client.frame["behind"], client.frame["ahead"], client.frame["return"]) == (3, 4, "1.5")
    np.testing.assert_array_equal(client.pixels, picture)
    client.send("seek", ticks=1000)
    assert_same(save_and_load(client), late)
    assert client.notice("load", name="early") == "Loaded saves/early"
    assert_same(save_and_load(client), early)
    assert "already exists" in client.notice("save", name="early")
    assert client.notice("save", name="early", overwrite=True) == "Saved saves/early"


def test_a_save_of_anything_else_is_refused_and_changes_nothing(client, tmp_path):
    before = save_and_load(client)
    jw.save(tmp_path / "saves" / "other", before.replace(fingerprint="0123"))
    jw.save(tmp_path / "saves" / "list", [1, 2])
    jw.save(tmp_path / "saves" / "odd", before.replace(variables={}))
    for name, cause in {"other": "another world", "list": "not list", "odd": "luck", "none": "no such"}.items():
        assert cause in client.notice("load", name=name)
    assert_same(save_and_load(client), before)


def test_an_edit_changes_its_field_alone_and_a_bad_one_nothing(client):
    before = save_and_load(client)
    x, y, _ = before.entities.position[0].tolist()
    for field, value in {"entity/yaw °": 90, "entity/x": x + 40, "variables/luck": 7, "entity/health": 12}.items():
        client.send("edit", slot=0, field=field, value=value)
    for field, value, cause in [
        ("entity/x", 9000, "no room"),
        ("entity/velocity x", 31, "from -30 to 30"),
        ("world/tick", 0.5, "whole number"),
        ("entity/active", 0, "unknown field"),
    ]:
        assert cause in client.notice("edit", slot=0, field=field, value=value)
    assert "no entity slot" in client.notice("edit", slot=999, field="entity/x", value=0)
    after = save_and_load(client)
    assert after.entities.position[0].tolist() == [x + 40, y, 0]
    assert (after.entities.yaw[0], after.variables["luck"], after.entities.health[0]) == (np.float32(np.pi / 2), 7, 12)
    assert_same(after.entities.in_range(range(1, 2)), before.entities.in_range(range(1, 2)))


def test_only_the_tasks_keys_disables_the_other_keys(client):
    start = dict(client.fields)
    client.send("task_buttons", on=True)
    client.steps(3, "move_left", "turn_left")
    assert [client.fields[name] == start[name] for name in ("entity/x", "entity/y", "entity/yaw °")] == [True] * 3
    client.steps(3, "move_forward")
    assert (client.fields["entity/x"], client.fields["entity/y"]) != (start["entity/x"], start["entity/y"])


def test_an_agent_from_the_folder_plays_and_one_that_does_not_fit_is_refused(client, tmp_path):
    agent = Agent({}, (4, 4, 3), (("move_forward",),), 2, (), (4,), False)
    frames, memory = np.zeros((1, 1, 4, 4, 3), np.uint8), agent.start()[None]
    weights = jax.eval_shape(agent.network.init, jax.random.key(0), frames, memory, np.zeros((1, 1), bool))["params"]
    jw.save(
        tmp_path / "runs/a/final", agent.replace(weights=jax.tree.map(lambda w: np.zeros(w.shape, w.dtype), weights))
    )
    save_and_load(client)  # after which the folder is searched again
    client.wait_until(lambda: "./runs/a/final" in client.status["agents"])
    assert "agents/basic presses" in client.notice("agent", player=0, agent="agents/basic")
    assert "unknown agent" in client.notice("agent", player=0, agent=str(tmp_path / "runs/a/final"))
    client.send("agent", player=0, agent="./runs/a/final")
    client.wait_until(lambda: client.status["players"][0]["agent"] == "./runs/a/final" and not client.status["busy"])
    client.steps(4)
    watched = save_and_load(client)
    client.send("agent", player=0, agent=None)
    client.send("seek", ticks=-4)
    client.steps(4, "move_forward")
    assert_same(save_and_load(client), watched)

    client.send("agent", player=0, agent="./runs/a/final")
    client.send("edit", slot=0, field="world/truncated", value=1)
    client.wait_until(lambda: client.frame["ended"])
    client.send("pause", on=False)
    client.wait_until(lambda: not client.frame["ended"])  # an agent starts the next episode by itself


def test_a_stage_switches_to_a_network_and_back_on_the_same_state(client, tmp_path):
    def switch(choice):
        client.send("stages", choices={"movement": choice})
        client.wait_until(lambda: {s["name"]: s["choice"] for s in client.status["stages"]}["movement"] == choice)

    shutil.copytree(PRETRAINED_DIR / "doom" / "movement", tmp_path / "mine")
    client.steps(6, "move_forward")
    rule_based = save_and_load(client)
    client.wait_until(lambda: any("./mine" in stage["choices"] for stage in client.status["stages"]))
    switch("./mine")
    client.send("seek", ticks=-6)
    client.steps(6, "move_forward")
    learned = save_and_load(client)
    assert (list(rule_based.memory), list(learned.memory)) == ([], ["movement"])
    np.testing.assert_allclose(learned.entities.position, rule_based.entities.position, atol=1)
    switch("rule")
    client.send("seek", ticks=-6)
    client.steps(6, "move_forward")
    assert_same(save_and_load(client), rule_based)
    assert "unknown choice" in client.notice("stages", choices={"control": "doom/movement"})


def test_the_neural_view_keeps_its_carry_until_the_game_jumps(client):
    client.send("view", view="neural")
    client.wait_until(lambda: client.frame["view"] == "neural")
    assert (client.pixels.shape, client.pixels[0, 0, 0]) == ((8, 8, 3), 1)
    assert jw.Semantic.WALL in client.pixels[..., 1]
    client.steps(1)
    assert client.pixels[0, 0, 0] == 2
    client.send("seek", ticks=-1)
    client.wait_until(lambda: client.frame["tick"] == 0)
    assert client.pixels[0, 0, 0] == 1


def test_a_saved_file_is_loaded_again_with_the_player_in_place(client):
    client.steps(5, "move_forward", "turn_left")
    pose = [client.fields[f"entity/{name}"] for name in ("x", "y", "yaw °")]
    client.path.write_text(ROOM.replace("living_reward", "living_rewrd"))
    client.wait_until(lambda: client.status["problem"])
    assert "line 20" in client.status["problem"]
    client.steps(1)
    assert client.frame["return"] == "3"
    client.send("seek", ticks=-1)

    client.path.write_text(ROOM.replace("0.5", "2"))
    client.wait_until(lambda: not client.status["problem"] and client.frame["tick"] == 0)
    client.steps(1)
    assert (client.frame["return"], client.pixels.shape[:2]) == ("2", RESOLUTION)
    assert [client.fields[f"entity/{name}"] for name in ("x", "y", "yaw °")] == pose
    assert save_and_load(client).fingerprint == jw.make(client.path).fingerprint


def test_stopping_writes_what_was_being_recorded(tmp_path):
    game_loop, _ = room_game_loop(tmp_path)
    client = Client(game_loop)
    client.send("pause", on=True)
    with game_loop:
        client.wait_until(lambda: client.frame and client.fields)
        client.send("record")
        client.steps(2, "move_forward")
    assert jw.Recording(tmp_path / "recordings" / "play-1").rows == 3


def test_a_load_pauses_and_brings_back_the_return_so_far(client):
    client.steps(6)
    client.notice("save", name="six")
    client.send("restart")
    client.send("pause", on=False)
    client.wait_until(lambda: not client.status["paused"])
    assert client.notice("load", name="six") == "Loaded saves/six"
    client.wait_until(lambda: client.status["paused"] and client.frame["tick"] == 6)
    client.steps(2)
    assert float(client.frame["return"]) == 8 * 0.5


def test_an_episode_waits_for_the_first_key_shows_its_rewards_and_says_how_it_ended(client):
    rule = '[[rules]]\nwhen = "tick == 2"\nthen = "reward(7)"\n'
    client.send("record")
    client.steps(1)
    client.send("pause", on=False)
    client.path.write_text(ROOM.replace("1000000", "5") + rule)
    client.wait_until(lambda: "has stopped, since the world has changed" in " ".join(client.notices))
    client.wait_until(lambda: client.status["waiting"] and client.frame["tick"] == 0)
    time.sleep(0.2)  # in which it would have timed out
    client.send("inspect", slot=1)
    client.wait_until(lambda: "entity/active" in client.fields)
    assert client.fields["world/tick"] == "0"
    client.send("input", held=["turn_left"])
    client.wait_until(lambda: client.frame["ended"])
    assert (client.frame["ending"], client.frame["rewards"]) == ("Time ran out", [[3, "+7"]])


def test_joining_is_not_offered_where_there_is_one_start(client):
    assert client.status["can_join"]
    client.path.write_text(ROOM.replace("@...", "...."))
    client.wait_until(lambda: not client.status["can_join"])
    assert "no start for another player" in Client(client.game_loop).notice("join")
