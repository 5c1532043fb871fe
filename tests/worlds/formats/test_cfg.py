"""ViZDoom's .cfg files."""

import warnings
from pathlib import Path

import pytest
import vizdoom

import jaxworld as jw
from jaxworld.core.action import BUTTONS
from jaxworld.worlds.formats.cfg import read_keyword_tables
from jaxworld.worlds.make import open_with_options
from jaxworld.worlds.sources import open_source
from tests import wadkit

SCENARIOS = sorted(Path(vizdoom.scenarios_path).glob("*.cfg"))
ignore_warnings = pytest.mark.filterwarnings("ignore::jaxworld.JaxworldWarning")


def write_cfg(folder: Path, text: str, name: str = "task.cfg") -> str:
    wadkit.write_map(folder / "room.wad", [wadkit.Room(wadkit.box(0, 0, 128, 128))], [wadkit.Thing(64, 64)])
    (folder / name).write_text(text)
    return str(folder / name)


@ignore_warnings
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_a_shipped_cfg_reads_as_vizdoom_reads_it(path):
    game = vizdoom.DoomGame()
    game.load_config(str(path))
    episode = open_source(str(path)).spec.episode
    buttons = [button.name.lower() for button in game.get_available_buttons()]
    assert episode.buttons == buttons
    assert (episode.timeout, episode.start_tick) == (game.get_episode_timeout(), game.get_episode_start_time())
    assert (episode.living_reward, episode.death_penalty) == (game.get_living_reward(), game.get_death_penalty())
    assert episode.skill == game.get_doom_skill()


@pytest.mark.filterwarnings("error")
def test_a_missing_key_takes_vizdooms_default(tmp_path):
    spec = open_source(write_cfg(tmp_path, "doom_scenario_path = room.wad")).spec
    assert (spec.terrain.map, spec.terrain.monsters) == ("MAP01", True)
    assert (spec.episode.skill, spec.episode.start_tick, spec.episode.timeout) == (3, 1, 0)
    assert (spec.view.weapon, spec.view.crosshair, spec.view.greyscale) == (True, False, False)


@pytest.mark.filterwarnings("error")
def test_every_spelling_that_vizdoom_takes_is_read(tmp_path):
    text = """
        DoomScenarioPath = .\\Room.wad
        episodeTimeout = 10
        EPISODE_TIMEOUT=20  # the last one counts
        death_penalty = 1
        death_reward = -5
        available_buttons = { USE }
        available_buttons =
        # a comment between
        {
            MOVE_LEFT  # and one inside

            attack }
        availableButtons += { Jump }
        game_args += -nomonsters
        screen_format = gray8
        render_weapon = 0
        render_crosshair = True
    """
    spec = open_source(write_cfg(tmp_path, text)).spec
    assert Path(spec.terrain.wad).samefile(tmp_path / "room.wad")
    assert (spec.episode.timeout, spec.episode.death_penalty, spec.terrain.monsters) == (20, 5, False)
    assert spec.episode.buttons == ["move_left", "attack", "jump"]
    assert (spec.view.weapon, spec.view.crosshair, spec.view.greyscale) == (False, True, True)


def test_every_button_of_vizdoom_is_known():
    assert set(BUTTONS) == {name.lower() for name in vizdoom.Button.__members__}


@pytest.mark.filterwarnings("error")
def test_game_args_become_rules_unless_the_user_opts_out(tmp_path):
    text = """
        doom_scenario_path = room.wad
        game_args = +sv_noautoaim 1 +sv_nojump 0 +freelook 1
        game_args += +sv_infiniteammo true
        window_visible = false
        render_decals = false
        render_hud = true
    """
    path = write_cfg(tmp_path, text)
    spec = open_source(path).spec
    assert (spec.episode.autoaim, spec.episode.infinite_ammo, spec.movement.jump_speed) == (False, True, 8)
    assert spec.view.status_bar
    assert open_with_options(path, {"ignore_scripts": True})[0].spec.episode.autoaim


def test_what_the_release_left_out_of_a_cfg_stays_out_of_its_fingerprint(tmp_path):
    base = "doom_scenario_path = room.wad\navailable_buttons = { ATTACK }\n"
    more = base + "available_buttons += { TURN180 }\nhit_reward = 2\ngame_args = +sv_noautoaim 1"
    old, new = (
        jw.make(write_cfg(tmp_path, text), ignore_scripts=True, resolution=(8, 8)).fingerprint for text in (base, more)
    )
    assert old == new != jw.make(write_cfg(tmp_path, more), resolution=(8, 8)).fingerprint


def test_sound_is_said_to_be_missing(tmp_path):
    with pytest.warns(jw.JaxworldWarning, match="there is no sound"):
        open_source(write_cfg(tmp_path, "doom_scenario_path = room.wad\naudio_buffer_enabled = true"))


def test_one_warning_names_all_that_is_ignored(tmp_path):
    text = (
        "doom_scenario_path = room.wad\nrender_decals = true\nepisode_timout = 5\navailable_buttons = { ATTACK }\nhello"
    )
    with pytest.warns(jw.JaxworldWarning) as caught:
        open_source(write_cfg(tmp_path, text))
    (message,) = (str(warning.message) for warning in caught)
    assert all(part in message for part in ("render_decals", "mean episode_timeout", "line 5"))
    assert "ATTACK" not in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndoom_skill = 9", "line 2: `skill` must be a whole number from 1 to 5, not 9"),
        ("living_reward = 0,5", "line 1: living_reward must be a number"),
        ("living_reward = inf", "line 1: `living_reward` must be a number"),
        ("render_weapon = maybe", "line 1: render_weapon must be true or false"),
        ("doom_skill += 1", "line 1: doom_skill is not a list"),
        ("available_buttons = {\nATTACK\ndoom_skill = 1", "line 1: the list of available_buttons has no closing"),
        ("doom_scenario_path = rooom.wad", "line 1: .*no such file. Did you mean 'room.wad'"),
        ("doom_scenario_path = room.wad\ndoom_map = map02", "line 2: .*unknown map 'map02'"),
        ("doom_game_path = heretic.wad", "line 1: .*heretic.wad: no such file"),
        ("just some words", "not a ViZDoom .cfg"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, text, message):
    with pytest.raises(jw.JaxworldError, match=f"task.cfg.*{message}"):
        jw.make(write_cfg(tmp_path, text))


def test_freedoom_stands_in_for_the_pictures_of_a_missing_doom2_but_never_for_its_levels(tmp_path):
    path = write_cfg(tmp_path, "doom_game_path = DOOM2.WAD\ndoom_scenario_path = room.wad")
    with pytest.warns(jw.JaxworldWarning, match="Freedoom's pictures stand in"):
        assert open_source(path).spec.terrain.iwad == "freedoom2"
    with pytest.raises(jw.JaxworldError, match=r"doom2\.wad: no such file"):
        jw.make("vizdoom:doom2.cfg", ignore_scripts=True)
    (tmp_path / "DOOM2.WAD").write_bytes(b"IWAD")
    assert open_source(path).spec.terrain.iwad == str(tmp_path / "DOOM2.WAD")


def test_the_iwad_option_supplies_the_maps_of_a_cfg_without_a_scenario(tmp_path):
    source, _ = open_with_options(write_cfg(tmp_path, "doom_game_path = doom.wad"), {"iwad": "freedoom1"})
    assert source.spec.terrain.wad == "freedoom1"


@ignore_warnings
def test_a_cfgs_scripts_run_unless_the_user_opts_out():
    assert "scripts" in jw.make("vizdoom:basic.cfg").stages
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert "scripts" not in jw.make("vizdoom:basic.cfg", ignore_scripts=True).stages
    assert not any("ACS" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("name", "view"),
    [
        ("RES_256X144", {"screen": [144, 256], "aspect_ratio": 16 / 9}),
        ("RES_160X120", {"screen": [120, 160], "aspect_ratio": 4 / 3}),
    ],
)
def test_a_screen_given_as_a_keyword_sets_the_field_of_view(name, view):
    assert read_keyword_tables({"screen_resolution": name}) == {"view": view}
