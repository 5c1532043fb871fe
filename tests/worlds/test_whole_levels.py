"""Levels played to their ends, and specials as world files write them."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity
from jaxworld.worlds.describe import describe
from tests import wadkit
from tests.conftest import assert_same

EAST, NORTH, WEST, SOUTH = np.arange(4) * np.pi / 2
TICKS = 300
WORKS = '''
[terrain]
grid = """
S.......D..........
@.......#....L^....
X.......K....##....
........#....C.....
.T..t.~.G....#..?..
"""
animations = [["water", "slime", "lava"]]
legend.S = { solid = true, wall = "switch_off", special = "open_gate", target = "gate", tag = "switch" }
legend.X = { solid = true, special = "exit" }
legend.D = { special = "door", wall = "door" }
legend.K = { special = "locked" }
legend.G = { ceiling = 0, tag = "gate" }
legend.L = { special = "lift", floor = 64, kind = "candlestick" }
legend."^" = { floor = 64 }
legend.C = { special = "press" }
legend.T = { special = "teleport", target = "pad" }
legend.t = { tag = "pad", angle = 90 }
legend."~" = { floor_texture = "water", light_pattern = "beat" }
legend."?" = { special = "secret" }

[episode]
exit_reward = 7

[specials]
open_gate = { inherits = "door_open", repeat = false }
locked = { inherits = "door", lock = ["has_red_card"] }
press = { inherits = "fast_crusher", on = "walk" }

[variables]
pressed_at = -1

[[spawns]]
kind = "demon"
at = [1150, 280]

[[rules]]
when = "pressed(jump)"
then = "activate(switch)"

[[rules]]
when = "activated(switch)"
then = "pressed_at = tick"
'''


@pytest.fixture(scope="module")
def works(world_from):
    return world_from(WORKS, resolution=(30, 40))


def state_at(world, column, row, yaw, demon=None, **player_fields):
    """Returns a state with the player at a grid cell. The demon is removed unless it is given a pose too."""
    state = world.reset(jax.random.key(0))
    for slot, (x, y, turn) in enumerate([(column, row, yaw), *filter(None, [demon])]):
        state = world.place(state, x=64 * x + 32.0, y=64 * (4 - y) + 32.0, yaw=float(turn), entity=slot)
    return state.replace(entities=state.entities.with_slot(0, **player_fields).with_slot(1, active=bool(demon)))


def whole_state(world, state):
    return state


def play(world, state, **held):
    """Returns the state at each tick. Each key is held at the given ticks."""
    fields = {
        name: np.isin(np.arange(TICKS), held.get(name, ()))[:, None] * np.float32(1)
        for name in ("forward", "use", "jump")
    }
    states = jax.tree.map(lambda field: field[None], state)
    _, run = jw.rollout(
        world, states, jw.Action(**fields), state.key, steps=TICKS, auto_reset=False, record=whole_state
    )
    return jax.tree.map(lambda field: field[:, 0], run)


def frame_at(world, run, tick):
    return np.asarray(world.render(jax.tree.map(lambda field: field[tick], run)).rgb, int)


def travel(run):
    """How far the plane that moves most is from where it started, at each tick."""
    return np.abs(run.terrain.shift).max(axis=1)


def test_keys_alone_finish_freedoom2_map01_through_its_doors_and_lift():
    example = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / "finish_map01.py"))
    world = jw.make("freedoom2/MAP01", monsters=False)
    last, (path, _, rewards) = example["run"](world)
    assert last.terminated[0] and rewards.sum() == 1
    assert path[:, 0, 2].max() >= 72  # the top of the lift
    assert np.sum(last.terrain.fired_at > 0) >= 6


def test_a_door_stops_a_player_until_it_is_used_and_shuts_again(works):
    assert play(works, state_at(works, 7, 0, EAST), forward=range(TICKS)).entities.position[-1, 0, 0] <= 512 - 16
    run = play(works, state_at(works, 7, 0, EAST), use=[0], forward=range(80))
    assert run.entities.position[-1, 0, 0] > 600
    assert travel(run)[[0, 61, 210, 275]].tolist() == [2, 124, 124, 0]
    assert (
        np.abs(frame_at(works, run, 0) - frame_at(works, play(works, state_at(works, 7, 0, EAST), use=[0]), 70)).mean()
        > 5
    )


def test_a_held_key_uses_once_and_a_second_press_turns_the_door_back(works):
    assert travel(play(works, state_at(works, 7, 0, EAST), use=range(TICKS))).max() == 124
    assert travel(play(works, state_at(works, 7, 0, EAST), use=[0, 10]))[[9, 20]].tolist() == [20, 0]


def test_a_door_turns_back_at_a_body(works):
    run = play(works, state_at(works, 7, 0, EAST), use=[0], forward=range(40, 48))
    assert 500 < run.entities.position[-1, 0, 0] < 590
    assert travel(run)[100:].min() == 56


def test_a_lock_needs_its_key(works):
    assert travel(play(works, state_at(works, 7, 2, EAST), use=[0])).max() == 0
    assert travel(play(works, state_at(works, 7, 2, EAST, has_red_card=1), use=[0])).max() == 124


def test_a_monster_opens_a_door_but_no_locked_one(works):
    state = state_at(works, 6, 0, EAST, demon=(10, 0, WEST))
    state = state.replace(entities=state.entities.with_slot(1, target=0, activity=Activity.MOVE))
    run = play(works, state)
    assert travel(run).max() == 124 and np.sum(run.terrain.fired_at[-1] > 0) == 1


def test_a_lift_carries_a_player_and_a_thing(works):
    run = play(works, state_at(works, 12, 1, EAST), use=[0], forward=range(30, 38))
    candle = int(np.argmax(run.entities.kind[0] == works.kinds.index("candlestick")))
    assert run.entities.position[[0, 20, -1], candle, 2].tolist() == [60, 0, 64]
    assert run.entities.position[[60, -1], 0, 2].tolist() == [0, 64]


def test_a_crusher_does_ten_every_fourth_tick_once_it_is_low_enough(works):
    run = play(works, state_at(works, 12, 3, EAST), forward=range(8))
    hurt = np.flatnonzero(run.events["damage"][:, 0])
    assert set(np.diff(hurt[:5])) == {4} and run.events["damage"][hurt[0], 0] == 10
    assert 128 - travel(run)[hurt[0]] < 56 and run.terminated[-1]


def test_a_teleport_turns_stops_and_freezes_and_kills_what_is_there(works):
    run = play(works, state_at(works, 0, 4, EAST, demon=(4, 4, EAST)), forward=range(TICKS))
    jump = int(np.argmax(run.entities.position[:, 0, 0] > 200))
    np.testing.assert_allclose(run.entities.position[jump : jump + 19, 0, :2], [[288, 32]] * 19)
    assert run.entities.yaw[jump, 0] == pytest.approx(NORTH) and run.entities.position[jump + 20, 0, 1] > 32
    assert run.events["died"][jump + 1, 1]


def test_a_switch_works_once_and_shows_it_and_rules_can_read_and_press_it(works):
    run = play(works, state_at(works, 1, 0, WEST), use=[5, 100])
    assert travel(run)[-1] == 124 and run.variables["pressed_at"][-1] == 5
    red, green = (frame_at(works, run, tick)[10:20].mean(axis=(0, 1)) for tick in (4, -1))
    assert red[0] > green[0] + 10 and green[1] > red[1] + 10
    assert travel(play(works, state_at(works, 3, 2, WEST), jump=[0]))[-1] == 124


def test_an_exit_ends_and_rewards_and_a_secret_counts_once(works):
    run = play(works, state_at(works, 1, 2, WEST), use=[3])
    assert run.reward[:, 0].nonzero()[0].tolist() == [3] and run.reward[3, 0] == 7 and run.terminated[3]
    assert play(works, state_at(works, 16, 4, WEST)).entities.attributes["secrets"][-1, 0] == 1


def test_a_floor_is_animated_and_its_light_beats(works):
    run = play(works, state_at(works, 6, 3, SOUTH, pitch=-0.9))
    patch = np.array([frame_at(works, run, tick)[8:14, 15:25].mean(axis=(0, 1)) for tick in range(24)])
    assert len({tuple(np.argsort(colour)) for colour in patch}) == 3
    assert patch.sum(axis=1).max() > 3 * patch.sum(axis=1).min()


def test_a_door_in_motion_is_saved_with_the_state(works, tmp_path):
    run = play(works, state_at(works, 7, 0, EAST), use=[0])
    jw.save(tmp_path / "state", jax.tree.map(lambda field: field[20], run))
    assert_same(play(works, jw.load(tmp_path / "state")).terrain.shift[:200], run.terrain.shift[21:221])


@pytest.mark.parametrize("stage", ["triggers", "transits", "machinery"])
def test_the_stages_conform(works, stage):
    jw.check_stage(works, stage)


@standard_promotion()
def test_noise_carries_through_open_doors_and_across_one_muffling_line(tmp_path):
    rooms = [wadkit.Room(wadkit.box(128 * at, 0, 128 * at + 128, 128), ceiling=128 * (at != 1)) for at in range(5)]
    drawing = wadkit.draw(rooms, [wadkit.Thing(64, 64)])
    drawing.line((128, 0), (128, 128)).update(special=11, arg1=16, playeruse=True)
    for x in (384, 512):
        drawing.line((x, 0), (x, 128)).update(blocksound=True)
    world = jw.make(wadkit.write_map(tmp_path / "noise.wad", drawing), monsters=False)
    terrain = world.terrain
    shut = world.reset(jax.random.key(0)).terrain
    cells = jax.vmap(lambda x: terrain.locate(shut, jnp.array([x, 64.0])))(64 + 128.0 * jnp.arange(5))
    for ground, heard in ((shut, [1, 0, 0, 0, 0]), (shut.replace(shift=shut.shift.at[1].set(50)), [1, 1, 1, 1, 0])):
        assert terrain.is_alert(terrain.with_noise(ground, cells[:1], jnp.array([True])), cells).tolist() == heard


def test_info_names_what_is_left_out_and_specials_can_be_switched_off():
    assert "line specials: 9 (x1)" in describe("freedoom2/MAP05")["not_simulated"]
    assert "machinery" not in jw.make("freedoom2/MAP05", specials=False).stages


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('legend.a = { special = "dor" }', "line 3: unknown special 'dor'. Did you mean 'door'"),
        ('legend.a = { special = "teleport" }', "line 3: 'a' needs a `target`"),
        ('legend.a = { special = "door", target = "nowhere" }', "line 3: unknown tag of open cells 'nowhere'"),
        ('legend.a = { target = "x" }', "has a `target` but no `special`"),
        ('legend.a = { special = "secret", solid = true }', "nobody can enter it"),
        ('legend.a = { special = "b" }\n[specials.b]\ninherits = "lift"\nto = "darkest"', "a floor cannot move to"),
        ('legend.a = {}\n[[rules]]\nthen = "activate(b)"', "line 5: no special has the tag 'b'"),
        ("legend.a = {}\nedit_chunks = 4", "line 4: `edit_chunks` does nothing without voxels"),
    ],
)
def test_mistakes_in_specials_are_named(world_from, line, message):
    with pytest.raises(jw.JaxworldError, match=message):
        world_from(f'[terrain]\ngrid = "@a."\n{line}')
