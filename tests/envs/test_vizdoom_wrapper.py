"""The spaces, actions and observations of the Gymnasium environments, against ViZDoom's own wrapper."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxworld as jw

pytest.importorskip("gymnasium")
pytest.importorskip("vizdoom")

import gymnasium
import vizdoom
from vizdoom.gymnasium_wrapper.base_gymnasium_env import VizdoomEnv

from jaxworld.core.frame import resample_indices
from jaxworld.envs.actions import ActionDecoder
from jaxworld.envs.settings import read_env_settings

pytestmark = pytest.mark.filterwarnings("ignore:.*(no effect|no sound|field of view|max_buttons_pressed|Forcing RGB24)")

SCENARIOS = Path(vizdoom.scenarios_path)
STOCK_CONFIGS = sorted({path.name for path in SCENARIOS.glob("*.cfg")} - {"oblige.cfg"})  # that one needs a generator
SILENT = {"audio_buffer_enabled": False, "notifications_buffer_enabled": False}
BUFFERS = {"depth_buffer_enabled": True, "labels_buffer_enabled": True, "automap_buffer_enabled": True}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # ViZDoom writes files


class RecordingGame:
    """Stands in for the wrapper's `DoomGame`, and keeps the values of the buttons that a step passes to it."""

    def __init__(self, game):
        self.buttons = [button.name.lower() for button in game.get_available_buttons()]
        self.values = {}

    def make_action(self, values, ticks):
        self.values = dict(zip(self.buttons, values.tolist(), strict=True))

    get_state = is_episode_finished = is_episode_timeout_reached = staticmethod(lambda: None)


def assert_same_spaces(source, cfg, keywords, **action_options):
    """Neither simulator starts, and no world is built."""
    theirs = VizdoomEnv(str(cfg), **action_options, **keywords)
    settings = read_env_settings(source, None, keywords)
    buttons = tuple(dict.fromkeys(settings.source.spec.episode.buttons))
    actions = ActionDecoder(buttons, **action_options)
    assert actions.space == theirs.action_space
    assert settings.observations.make_space() == theirs.observation_space
    listed = tuple(variable.name for variable in theirs.game.get_available_game_variables())
    assert settings.observations.game_variables == listed

    theirs.game = RecordingGame(theirs.game)
    actions.space.seed(0)
    for _ in range(5):
        action = actions.space.sample()
        theirs.state = "started"
        theirs.step(action)
        assert dict(zip(buttons, actions.decode(action).tolist(), strict=True)) == theirs.game.values


@pytest.mark.parametrize("name", STOCK_CONFIGS)
def test_a_stock_config_has_the_wrappers_spaces(name):
    assert_same_spaces(SCENARIOS / name, SCENARIOS / name, SILENT, max_buttons_pressed=0)


def test_each_tasks_ids_have_the_spaces_of_vizdooms_ids():
    ours = {spec.kwargs.get("source"): spec.id for spec in gymnasium.registry.values() if "-Multi" not in spec.id}
    compared = 0
    for spec in gymnasium.registry.values():
        cfg = spec.kwargs.get("scenario_config_file", "")
        if (source := f"doom/{cfg.removesuffix('.cfg')}") in ours:
            our_id = ours[source].replace("-v0", "-MultiBinary-v0") if "MultiBinary" in spec.id else ours[source]
            max_pressed = gymnasium.spec(our_id).kwargs.get("max_buttons_pressed", 1)
            assert max_pressed == spec.kwargs["max_buttons_pressed"]
            assert_same_spaces(source, SCENARIOS / cfg, {}, max_buttons_pressed=max_pressed)
            compared += 1
    assert compared >= 16


@pytest.mark.parametrize(
    "action_options",
    [
        {"max_buttons_pressed": 1},
        {"max_buttons_pressed": 2},
        {"max_buttons_pressed": 9},
        {"max_buttons_pressed": 0, "use_multi_binary_action_space": False},
    ],
)
@pytest.mark.parametrize(
    ("lines", "keywords"),
    [
        ([], {}),
        (["screen_format = GRAY8", "screenResolution = res_256x144", "automap_buffer_enabled = 1"], {}),
        (["screen_format = BGRA32", "screen_resolution = RES_160X120 # ViZDoom ignores this line"], BUFFERS),
        (["available_buttons += { LOOK_UP_DOWN_DELTA USE ATTACK TURN_LEFT_RIGHT_DELTA }"], {}),
        (["available_buttons = { MOVE_LEFT_RIGHT_DELTA }", "depth_buffer_enabled = true"], {}),
        (["available_game_variables = { HEALTH }", "available_game_variables += { user2 health }"], {}),
        (
            ["screen_format = GRAY8", "labels_buffer_enabled = true", "available_game_variables = { HEALTH }"],
            {
                "screen_format": vizdoom.ScreenFormat.RGB24,
                "screen_resolution": vizdoom.ScreenResolution.RES_640X480,
                "labels_buffer_enabled": False,
                "available_buttons": [vizdoom.Button.JUMP, vizdoom.Button.TURN_LEFT_RIGHT_DELTA, vizdoom.Button.USE],
                "available_game_variables": [vizdoom.GameVariable.KILLCOUNT, vizdoom.GameVariable.AMMO2],
            },
        ),
    ],
)
def test_keys_and_keywords_give_the_wrappers_spaces(tmp_path, lines, keywords, action_options):
    cfg = tmp_path / "task.cfg"
    common = ["doom_game_path = freedoom2.wad", "available_buttons = { ATTACK MOVE_LEFT SPEED }"]
    cfg.write_text("\n".join(common + lines) + "\n")
    assert_same_spaces(cfg, cfg, keywords, **action_options)


@pytest.mark.parametrize(
    "action",
    [
        1,
        {"binary": 1},
        {"binary": 2, "continuous": [0.0]},
        {"binary": 1, "continuous": 0.0},
        {"binary": 1, "continuous": [np.nan]},
        {"binary": 1, "continuous": ["left"]},
    ],
)
def test_an_action_outside_a_dict_space_is_refused(action):
    with pytest.raises(jw.JaxworldError, match=r"step takes an action in Dict\('binary': Discrete\(2\)"):
        ActionDecoder(("turn_left_right_delta", "attack")).decode(action)


def test_an_episode_has_the_wrappers_observations_and_ending():
    """The player looks around a corridor with a vest in it, until the timeout. No monster adds randomness."""
    keywords = BUFFERS | {
        "screen_resolution": "RES_160X120",
        "screen_format": "GRAY8",
        "render_hud": False,
        "game_args": "-nomonsters",
        "episode_start_time": 20,
        "episode_timeout": 40,
        "living_reward": 1,
        "available_buttons": ["JUMP", "TURN_LEFT_RIGHT_DELTA"],
        "available_game_variables": ["ANGLE"],
        "frame_skip": 4,
        "max_buttons_pressed": 1,
    }
    cfg = str(SCENARIOS / "deadly_corridor.cfg")
    actions = [{"binary": 0, "continuous": np.float32([turn])} for turn in (1, -3, 0.5, 9, 9, 9, 9, 9, 9, 9)]

    def play(env):
        with env:
            first, _ = env.reset(seed=0)
            steps = [env.step(action) for action in actions]
            again, _ = env.reset()
        observations = [first, *(step[0] for step in steps), again]
        stacked = {name: np.array([observation[name] for observation in observations], float) for name in first}
        return stacked, [step[1:4] for step in steps]

    theirs, their_outcomes = play(VizdoomEnv(cfg, **keywords))
    keywords |= {"source": cfg, "ignore_scripts": True, "endings": "vizdoom"}
    ours, our_outcomes = play(gymnasium.make("jaxworld/World-v0", **keywords))
    assert our_outcomes == their_outcomes and our_outcomes[-1] == (4, True, True)
    assert not any(array[-2].any() for array in ours.values())
    np.testing.assert_allclose(ours["gamevariables"], theirs["gamevariables"], atol=0.01)
    assert np.mean(np.abs(ours["screen"] - theirs["screen"]) <= 1) > 0.9
    assert np.mean(ours["depth"] == theirs["depth"]) > 0.95
    assert np.mean(ours["labels"] == theirs["labels"]) > 0.99
    assert set(np.unique(ours["labels"])) == set(np.unique(theirs["labels"])) == {0, 1, 127, 255}

    # The automap grows as the player turns, and a reset clears it.
    is_ours_drawn, is_theirs_drawn = (images["automap"] != images["automap"][:, :1, :1] for images in (ours, theirs))
    assert np.sum(is_ours_drawn & is_theirs_drawn) / np.sum(is_ours_drawn | is_theirs_drawn) > 0.85
    assert np.median(np.abs(ours["automap"] - theirs["automap"])[is_theirs_drawn]) <= 4
    assert is_ours_drawn[-3].sum() > is_ours_drawn[0].sum() == is_ours_drawn[-1].sum()


def test_a_small_frame_samples_the_crosshair_and_status_bar_of_vizdooms_screen(tmp_path):
    """An agent that has learned from overlays which differ from ViZDoom's is lost there."""
    shutil.copy(SCENARIOS / "my_way_home.wad", tmp_path)
    cfg = tmp_path / "task.cfg"
    lines = ["doom_scenario_path = my_way_home.wad", "screen_resolution = RES_256X144"]
    cfg.write_text("\n".join([*lines, "render_hud = true", "render_crosshair = true", "screen_format = RGB24"]))

    def real_screen(crosshair):
        game = vizdoom.DoomGame()
        game.load_config(str(cfg))
        game.set_window_visible(False)
        game.set_render_crosshair(crosshair)
        game.set_seed(0)
        game.init()
        screen = game.get_state().screen_buffer.copy()
        game.close()
        return screen

    screen = real_screen(True)
    is_crosshair = (screen != real_screen(False)).any(axis=-1)
    assert is_crosshair.sum() == 9
    world = jw.make(cfg, resolution=(144, 256), ignore_scripts=True)
    for resolution in ((144, 256), (32, 96), (24, 80)):
        mask = world.renderer.doom_crosshair.mask(resolution, world.renderer.status_bar)
        np.testing.assert_array_equal(mask, is_crosshair[resample_indices(resolution, (144, 256))])

    state = world.reset(jax.random.key(0))
    small = world.with_resolution((24, 80)).render(state)
    is_bar = small.semantic == jw.Semantic.STATUS_BAR
    assert is_bar[20:].all() and not is_bar[:20].any()
    np.testing.assert_array_equal(small.rgb[20:], world.render(state).rgb[resample_indices((24, 80), (144, 256))][20:])

    for health, colour in ((100, screen[58, 128]), (52, (255, 255, 0)), (10, (215, 0, 0))):
        frame = world.render(state.replace(entities=state.entities.with_slot(0, health=float(health))))
        np.testing.assert_allclose(frame.rgb[58, 128], colour, atol=12)
