"""Buttons, game variables and rewards, tick by tick beside ViZDoom, in one room that has every weapon."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.action import BUTTONS, DELTA_BUTTONS, action_from_buttons
from jaxworld.envs.game_variables import match_variables, read_variables, with_game_variables
from jaxworld.render.hud import StatusBar
from jaxworld.stages.player.weapons import drop_weapons_at_once, receive_weapons, select_weapon
from tests import wadkit

vizdoom = pytest.importorskip("vizdoom")

VARIABLES = tuple(vizdoom.GameVariable.__members__)
# Dropping is refused, and the engine's .cfg reader does not know the other name.
PRESSED = tuple(button for button in BUTTONS if button not in ("drop_selected_weapon", "activate_selected_item"))
WEAPONS_AND_BONUSES = (2001, 2002, 2005, 82, 2003, 2004, 2006, 2014, 2015)
WALK_TICKS = 110  # past all of those
CONFIG = f"""
doom_scenario_path = room.wad
available_buttons = {{ {" ".join(PRESSED)} }}
window_visible = false
item_reward = 2
health_reward = 3
armor_reward = 5
hit_reward = 7
kill_reward = 11
damage_made_reward = 0.5
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buttons")
    things = [wadkit.Thing(100 + 60 * index, 0, number) for index, number in enumerate(WEAPONS_AND_BONUSES)]
    keen = wadkit.Thing(0, 8900, 72)  # hangs still, far to the player's left
    room = wadkit.Room(wadkit.box(-9000, -9000, 9000, 9000), ceiling=96)
    wadkit.write_map(folder / "room.wad", [room], [wadkit.Thing(0, 0), *things, keen])
    (folder / "room.cfg").write_text(CONFIG)
    return folder / "room.cfg"


@pytest.fixture(scope="module")
def plain_world(config):
    return jw.make(config, resolution=(8, 8))


@pytest.fixture(scope="module")
def world(plain_world):
    return with_game_variables(plain_world, VARIABLES)


@contextlib.contextmanager
def engine(config, **settings):
    with contextlib.chdir(config.parent):
        game = vizdoom.DoomGame()
        game.load_config(str(config))
        for name, value in settings.items():
            getattr(game, f"set_{name}")(value)
        game.init()
        try:
            yield game
        finally:
            game.close()


@jax.jit
def step(world, state, values):
    state = world.step(state, action_from_buttons(PRESSED, values))
    return state, jnp.append(read_variables(world, state, 0, VARIABLES), state.reward)


def play(world, state, presses):
    """Returns the last state, and each variable and the reward after each tick."""
    rows = []
    for values in presses:
        state, row = step(world, state, values)
        rows.append(row)
    return state, dict(zip((*VARIABLES, "reward"), np.transpose(rows), strict=True))


def holding(button, ticks):
    return np.tile(np.array([name == button for name in PRESSED], np.float32), (ticks, 1))


def random_presses(ticks, rng):
    columns = []
    for button in PRESSED:
        values = rng.random(ticks) < (0.03 if button.startswith(("select", "turn180")) else 0.3)
        if button in DELTA_BUTTONS:
            values = values * rng.uniform(-2, 2, ticks) * DELTA_BUTTONS[button]
        columns.append(np.repeat(values, rng.integers(1, 7, ticks))[:ticks])
    return np.stack(columns, axis=1).astype(np.float32)


def test_every_variable_and_the_reward_follow_vizdoom_under_random_presses(config, world):
    rng = np.random.default_rng(0)
    start = random_presses(6, rng) * np.array([[not button.startswith(("turn180", "crouch")) for button in PRESSED]])
    presses = np.concatenate([start, holding("move_forward", WALK_TICKS), random_presses(600, rng)])
    with engine(config) as game:
        rows = []
        for values in presses:
            reward = game.make_action(values.tolist())
            rows.append([*(game.get_game_variable(getattr(vizdoom, name)) for name in VARIABLES), reward])
    _, actual = play(world, world.reset(jax.random.key(0)), presses)

    assert actual["reward"].sum() == 2 * 2 + 3 + 5 and len(set(actual["SELECTED_WEAPON"])) == 7
    for (name, values), expected in zip(actual.items(), np.transpose(rows), strict=True):
        error = (values - expected + 180) % 360 - 180 if "ANGLE" in name else values - expected
        assert np.abs(error).max() < (0.5 if "POSITION" in name else 0.1), name


def test_hits_and_kills_are_counted_and_paid(world):
    state = world.place(world.reset(jax.random.key(0)), x=0, y=8800, yaw=np.pi / 2)
    state, seen = play(world, state, holding("attack", 300))
    keen = np.flatnonzero(state.entities.kind == world.kinds.index("keen"))[0]
    damage = 100 - state.entities.health[keen]
    assert (seen["KILLCOUNT"][-1], seen["DAMAGECOUNT"][-1]) == (1, damage)
    assert seen["HITCOUNT"][-1] == np.count_nonzero(np.diff(seen["DAMAGECOUNT"]))
    assert seen["reward"].sum() == 11 + 7 * seen["HITCOUNT"][-1] + 0.5 * damage


def test_a_weapon_that_a_script_gives_to_empty_hands_rises_as_in_vizdoom(config, world):
    """The script of predict_position clears the inventory in the first tick, and gives a rocket launcher."""
    fires = [True] * 20 + [False] * 2 + [True] * 15  # the launcher ignores a trigger that was held all along
    names = ("SELECTED_WEAPON", "ATTACK_READY", "SELECTED_WEAPON_AMMO")
    wad = f"{vizdoom.scenarios_path}/predict_position.wad"
    with engine(config, doom_scenario_path=wad, available_buttons=[vizdoom.ATTACK]) as game:
        expected = []
        for is_held in fires:
            game.make_action([is_held])
            expected.append([game.get_game_variable(getattr(vizdoom, name)) for name in names])

    @jax.jit
    def run_script(state):
        everyone = jnp.ones(1, bool)
        state = state.replace(entities=state.entities.with_slot(0, has_pistol=0, has_fist=0))
        state = drop_weapons_at_once(world, state, everyone)
        state = state.replace(entities=state.entities.with_slot(0, has_rocket_launcher=1, rockets=1))
        state = receive_weapons(world, state, everyone)
        return select_weapon(world, state, everyone, world.stages["weapons"].names.index("rocket_launcher"))

    _, seen = play(world, run_script(world.reset(jax.random.key(0))), holding("attack", len(fires)) * np.c_[fires])
    np.testing.assert_array_equal(np.transpose([seen[name] for name in names]), expected)


def test_counters_are_added_on_demand_and_states_pass_between_the_worlds(plain_world, world):
    assert with_game_variables(plain_world, ["HEALTH", "hit_count"]) is plain_world
    assert world.fingerprint == plain_world.fingerprint
    assert match_variables(plain_world, ["hits_taken", "user60"], "here") == ("HITS_TAKEN", "USER60")
    plain_state, state = (jax.eval_shape(each.reset, jax.random.key(0)) for each in (plain_world, world))
    adopted = jax.eval_shape(functools.partial(world.place, x=0, y=0, yaw=0), plain_state)
    assert jax.tree.structure(adopted) == jax.tree.structure(state)
    with pytest.raises(jw.JaxworldError, match="with_game_variables"):
        jax.eval_shape(lambda state: read_variables(plain_world, state, 0, ("HITS_TAKEN",)), plain_state)


@pytest.mark.parametrize("size", ["160X120", "320X240", "640X480"])
def test_the_status_bar_covers_the_rows_that_vizdooms_does(config, size):
    resolution = getattr(vizdoom, f"RES_{size}")
    with engine(config, screen_resolution=resolution, render_hud=True, depth_buffer_enabled=True) as game:
        depth = game.get_state().depth_buffer
    assert StatusBar.top_row(*depth.shape) == np.flatnonzero(depth[:, 5]).max() + 1
