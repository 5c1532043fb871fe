"""Recordings of ViZDoom, against what is known of the maps and against our own rules."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.kinds import Activity
from jaxworld.record import record
from jaxworld.storage.recordings.states import actions_of, states_of
from tests.wadkit import Room, Thing, box, draw, write_map

pytest.importorskip("vizdoom")

STATES = {"engine": "vizdoom", "channels": "state"}
ZOMBIEMAN = 3004
LAMP = 2028


def recorded_world_and_template(recording):
    world = jw.make(recording.about["source"], **recording.about["options"])
    return world, world.reset(jax.random.key(0))


def entities(episode, *names):
    return (episode[f"state/entities/{name}"] for name in names)


class ConstantAgent:
    repeat = 2

    def __init__(self, **action):
        self.action = jw.Action(**action)

    def start(self):
        return 0

    def act(self, frame, carry, key):
        assert int(frame.max()) > 0
        return self.action, carry


def test_a_task_has_stable_entities_and_the_players_death(tmp_path):
    recording = record("doom/take_cover", tmp_path, episodes=2, steps=2100, **STATES)
    for episode in recording:
        ids, kind, active, position, velocity, health = entities(
            episode, "id", "kind", "active", "position", "velocity", "health"
        )
        assert all(len(set(np.nonzero(active & (ids == entity_id))[1])) == 1 for entity_id in np.unique(ids[active]))
        flies = active & (kind == recording.about["kinds"].index("imp_ball")) & velocity.any(axis=2)
        goes_on = flies[1:] & flies[:-1] & (ids[1:] == ids[:-1])
        assert goes_on.sum() > 100
        np.testing.assert_allclose(np.diff(position, axis=0)[goes_on], velocity[1:][goes_on], atol=0.01)
        np.testing.assert_array_equal(100 - np.cumsum(episode["state/events/damage"][:, 0]), health[:, 0])
        assert episode["is_terminal"][-1] and health[-1, 0] <= 0
        assert np.flatnonzero(episode["state/events/died"][:, 0]).tolist() == [len(health) - 1]
        assert episode["reward"].sum() == episode["state/tick"][-1] == len(health) - 1
    assert "state/entities/position" in recording.observed and "state/entities/activity" not in recording.observed
    assert "state/entities/health" in recording.about["observed_for_the_player_only"]


def test_our_rules_predict_each_row_of_a_resumed_random_walk(tmp_path):
    wad = write_map(
        tmp_path / "step.wad", [Room(box(0, 0, 256, 256)), Room(box(256, 0, 512, 256), floor=16)], [Thing(64, 64)]
    )
    (tmp_path / "step.cfg").write_text("doom_scenario_path = step.wad\navailable_buttons = { MOVE_FORWARD TURN_LEFT }")
    options = STATES | {"steps": 150, "combat": False, "random_starts": True}
    whole = record(wad.with_suffix(".cfg"), tmp_path / "whole", episodes=6, **options)
    for count in (1, 2, 3, 6):
        resumed = record(wad.with_suffix(".cfg"), tmp_path / "resumed", episodes=count, **options)
    np.testing.assert_equal(list(resumed), list(whole))
    assert len({episode["state/entities/position"][0, 0].tobytes() for episode in whole}) == 6

    world, template = recorded_world_and_template(whole)
    step = jax.jit(lambda world, fields: jax.vmap(world.step)(states_of(fields, template), actions_of(fields)).entities)
    for episode in whole:
        after = step(world, episode)
        for name, share in {"position": 0.95, "floor": 0.95, "yaw": 1, "pitch": 1}.items():
            assert (
                np.isclose(getattr(after, name)[:-1], episode[f"state/entities/{name}"][1:], atol=2e-3).mean() >= share
            )


def test_the_bot_kills_a_monster_that_every_channel_shows(tmp_path):
    things = [Thing(64, 128), Thing(400, 128, ZOMBIEMAN, 180), Thing(480, 230, LAMP)]
    wad = write_map(tmp_path / "range.wad", [Room(box(0, 0, 512, 256))], things)
    recording = record(wad, tmp_path / "out", engine="vizdoom", player="bot", episodes=1, steps=60, repeat=3)
    (world, template) = recorded_world_and_template(recording)
    episode = recording.episode(0)
    ids, kind, active, position, velocity, activity = entities(
        episode, "id", "kind", "active", "position", "velocity", "activity"
    )
    np.testing.assert_array_equal(ids[0], template.entities.id)
    (death,) = np.flatnonzero(episode["state/events/died"][:, 1])
    assert activity[death - 1 : death + 1, 1].tolist() == [Activity.MOVE, Activity.DEATH]
    assert "A zombieman dies." in episode["caption"][death]
    assert world.kinds.index("dropped_clip") in kind[death:][active[death:]]
    walks = np.flatnonzero(np.diff(position[:death, 1, 0]))[0] + 1
    assert velocity[walks, 1, 0] == pytest.approx((position[walks, 1, 0] - position[walks - 1, 1, 0]) / 3)

    ours = world.render(states_of({name: field[0] for name, field in episode.items()}, template))
    assert np.mean(ours.semantic == episode["semantic"][0]) > 0.97
    assert np.mean(np.abs(ours.depth - episode["depth"][0]) < 16) > 0.9
    assert np.mean(ours.instance[episode["instance"][0] == ids[0, 1]] == ids[0, 1]) > 0.7


@pytest.mark.parametrize(("format", "specials"), [("doom", True), ("doom", False), ("udmf", True), ("udmf", False)])
def test_a_door_is_followed_as_it_opens_unless_specials_are_off(tmp_path, format, specials):
    rooms = [
        Room(box(0, 0, 128, 128)),
        Room(box(128, 0, 144, 128), ceiling=0, fields={"id": 7}),
        Room(box(144, 0, 512, 128)),
    ]
    drawing = draw(rooms, [Thing(32, 64)])
    opens = {"special": 2, "id": 7} if format == "doom" else {"special": 11, "arg0": 7, "arg1": 16, "playercross": True}
    drawing.add_line((64, 8), (64, 120), {"sector": 0}, {"sector": 0})
    drawing.lines[-1] |= opens
    wad = write_map(tmp_path / "door.wad", drawing, format=format)
    options = STATES | {"player": ConstantAgent(forward=1.0), "monsters": False, "specials": specials}
    episode = record(wad, tmp_path / "out", episodes=1, steps=50, **options).episode(0)
    assert (episode["state/entities/position"][-1, 0, 0] > 144) == specials
    if specials and format == "doom":
        assert episode["state/terrain/shift"][[0, -1]].max(axis=1).tolist() == [0, 124]


def test_vizdoom_records_deltas_and_other_keys_on_the_wad_that_it_is_given(tmp_path):
    buttons = "STRAFE TURN_LEFT TURN_LEFT_RIGHT_DELTA MOVE_LEFT_RIGHT_DELTA"
    (tmp_path / "task.cfg").write_text(f"available_buttons = {{ {buttons} }}\nepisode_start_time = 15")
    write_map(tmp_path / "room.wad", [Room(box(0, 0, 2048, 2048))], [Thing(1000, 1100)])
    options = {"episodes": 1, "steps": 100, "channels": "state", "wad": tmp_path / "room.wad"}
    recording = record(tmp_path / "task.cfg", tmp_path / "out", engine="vizdoom", **options)
    episode = recording.episode(0)
    position = episode["state/entities/position"][:, 0, :2]
    assert position[0].tolist() == [1000, 1100]
    assert all(episode[f"action/{name}"].any() for name in ("keys", "strafe_delta", "yaw"))
    assert (episode["action_index"][:-1] >= 0).all() and "action_index" in recording.observed
    has_moved = (position[1:] != position[0]).any(axis=1)
    assert has_moved.argmax() == np.flatnonzero(episode["action/strafe_delta"])[0]


def test_a_timeout_truncates_and_the_scripted_player_ends_a_task(tmp_path):
    idle = record("doom/basic", tmp_path / "idle", player=ConstantAgent(), repeat=7, episodes=1, **STATES).episode(0)
    assert (idle["state/tick"][-1], idle["reward"].sum()) == (300, -300)
    assert idle["state/truncated"][-1] and not idle["is_terminal"].any()
    recording = record("doom/basic", tmp_path / "won", player="scripted", repeat=4, episodes=1, **STATES)
    won = recording[0]
    pressed = [recording.actions[index] for index in won["action_index"][:-1, 0]]
    assert [("attack" in keys) for keys in pressed] == won["action/attack"][:-1, 0].tolist()
    assert [("move_right" in keys) - ("move_left" in keys) for keys in pressed] == won["action/strafe"][:-1, 0].tolist()
    assert won["is_terminal"][-1] and won["reward"][-1] > 90 and won["state/entities/health"][-1, 0] == 100


def test_a_budget_of_held_decisions_gives_every_tick_of_the_same_play(tmp_path):
    settings = STATES | {"decisions": 150, "buttons": "move_left,move_right,attack"}
    by_step = record("doom/basic", tmp_path / "steps", repeat=4, steps=75, **settings)
    by_tick = record("doom/basic", tmp_path / "ticks", hold=4, steps=300, **settings)
    assert by_step.rows - len(by_step) == 150 and len(by_step) == len(by_tick) > 1
    for index in range(len(by_step)):
        steps, ticks = by_step.episode(index), by_tick.episode(index)
        assert steps["reward"].sum() == ticks["reward"].sum()
        np.testing.assert_array_equal(steps["state/entities/position"][:-1], ticks["state/entities/position"][:-1:4])


def test_objects_without_a_kind_or_a_slot_are_reported(tmp_path):
    (path := tmp_path / "few.toml").write_text(
        'extends = "vizdoom:take_cover.cfg"\nignore_scripts = true\n[kinds.imp]\nslots = 1\n[episode]\ncombat = false'
    )
    with pytest.warns(jw.JaxworldWarning) as warnings:
        episode = record(path, tmp_path / "out", engine="vizdoom", channels="state,rgb", episodes=1, steps=150).episode(
            0
        )
    assert any("no kind for ViZDoom's DoomImpBall" in str(warning.message) for warning in warnings)
    assert episode["state/overflow"][0] == 2
