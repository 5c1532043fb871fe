"""`jw.make`: its sources and its options."""

import importlib.util
import inspect
import itertools

import numpy as np
import pytest
import tyro

import jaxworld as jw
from jaxworld.cli.arguments import WorldOptions
from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.train.config import read_config
from jaxworld.train.world_config import WorldTable
from jaxworld.worlds.make import OPTIONS, open_with_options
from tests import wadkit

ROOM = [wadkit.Room(wadkit.box(0, 0, 512, 512))]
START = wadkit.Thing(64, 256)


def source_of(source, **options):
    return open_with_options(source, options)[0]


@pytest.mark.parametrize(
    "levels",
    [3, np.int64(3), range(3), np.arange(3), (0, 1, 2), {2, 0, 1}, iter([0, 1, 2])],
    ids=lambda levels: type(levels).__name__,
)
def test_levels_are_a_count_or_any_iterable(levels):
    assert source_of("maze", levels=levels).spec.terrain.levels == [0, 1, 2]


def test_options_reach_the_world():
    world = jw.make("Maze", levels=[7, 3], resolution=(8, 12), players=np.int32(2))
    assert (world.name, world.levels, world.resolution, world.players) == ("maze", (7, 3), (8, 12), 2)


def test_every_option_has_help_a_flag_and_a_config_key():
    parameters = inspect.signature(jw.make).parameters
    assert list(OPTIONS) == [name for name in parameters if name not in ("source", "unknown")]
    assert all(option.help.endswith(".") for option in OPTIONS.values())
    without_flags = {"resolution", "grid", "legend"}  # each command has its own --resolution, and grids go in a file
    assert set(WorldOptions().for_make()) == set(OPTIONS) - without_flags
    assert set(WorldTable.model_fields) == {"source", "model", "renderer", *OPTIONS}


@pytest.mark.parametrize(
    ("name", "value", "flags"),
    [
        ("softness", 2.5, "--softness 2.5"),
        ("slots", 7, "--slots 7"),
        ("weapon", False, "--no-weapon"),
        ("combat", False, "--no-combat"),
        ("float_textures", True, "--float-textures"),
        ("levels", [3, 4], "--levels 3:5"),
    ],
)
def test_an_option_sets_the_same_key_from_python_a_flag_and_a_config(name, value, flags):
    from_flags = tyro.cli(WorldOptions, args=flags.split(), config=[tyro.conf.FlagCreatePairsOff]).for_make()
    config = read_config({"steps": 1, "world": {"source": "maze", name: value}})
    from_config = config.world.model_dump(exclude_none=True, exclude={"source"})
    for options in ({name: value}, from_flags, from_config):
        table = getattr(source_of("maze", **options).spec, OPTIONS[name].table)
        assert getattr(table, name) == value


def test_a_config_checks_an_option_as_make_does_and_keeps_it_as_written(tmp_path):
    path = tmp_path / "run.toml"
    path.write_text('steps = 1\n[world]\nsource = "maze"\nskill = 9')
    with pytest.raises(jw.JaxworldError, match=r"line 4: .*`skill` must be a whole number from 1 to 5, not 9"):
        read_config(path)
    world = read_config({"steps": 1, "world": {"source": "maze", "levels": 2, "textures": ["Brick"]}}).world
    assert (world.levels, world.textures) == (2, ["Brick"])


def test_none_keeps_the_worlds_own_setting(tmp_path):
    path = tmp_path / "hard.toml"
    path.write_text('extends = "maze"\nepisode.skill = 5\nview = { greyscale = true, crosshair = true }')
    spec = source_of(path, skill=None, greyscale=None, crosshair=False, textures=("Brick", np.int8(4))).spec
    assert (spec.episode.skill, spec.view.greyscale, spec.view.crosshair) == (5, True, False)
    assert spec.terrain.textures == ["brick", 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grayscale": True}, "unknown option 'grayscale'. Here it is called `greyscale`"),
        ({"screen_resolution": (8, 8)}, "Here it is called `resolution`"),
        ({"max_episode_steps": 9}, "Here it is called `timeout`.*world file"),
        ({"level": 3}, "Did you mean 'levels'"),
        ({"players": 0}, "`players` must be a whole number from 1 to 16, not 0"),
        ({"skill": True}, "`skill` must be a whole number"),
        ({"monsters": "no"}, "`monsters` must be true or false"),
        ({"ignore_scripts": "yes"}, "`ignore_scripts` must be true or false"),
        ({"levels": itertools.count()}, "`levels` has too many items; the limit is 500,000"),
        ({"levels": range(10**30)}, "`levels` has too many items"),
        ({"levels": []}, "`levels` has 0 items"),
        ({"levels": [0, -1]}, "item 2 of `levels` must be a whole number"),
        ({"levels": np.zeros((2, 2), int)}, "item 1 of `levels`"),
        ({"textures": "brick"}, "`textures` must be true or false, or a list"),
        ({"map": "MAP01"}, "`map` picks a map in a WAD"),
        ({"iwad": "absent.wad"}, "`iwad`: absent.wad: no such file"),
        ({"resolution": 64}, "resolution must be"),
    ],
    ids=lambda value: str(value)[:32],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(jw.JaxworldError, match=message):
        jw.make("maze", **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mase", "Did you mean 'maze'"),
        ("freedom2/MAP07", "Did you mean 'freedoom2/MAP07'"),
        ("e1m3", "Did you mean 'freedoom1/E1M3'"),
        ("freedoom2/MAP99", "unknown map 'MAP99'"),
        ("vizdoom:basik.cfg", "Did you mean 'basic.cfg'"),
        ("arena", "Did you mean 'arena.toml'"),
        ("arenna.toml", "no such file. Did you mean 'arena.toml'"),
        ("notes.txt", "not a WAD"),
        (".", "is a directory"),
        ("", "unknown world"),
        ("x" * 5000, "unknown world"),
        (None, "the source must be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_source_is_refused_with_the_nearest(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    for name in ("arena.toml", "notes.txt"):
        (tmp_path / name).write_text("# nothing")
    with pytest.raises(jw.JaxworldError, match=message):
        jw.make(source)


def test_a_map_is_named_in_the_source_or_as_an_option():
    assert source_of("FreeDoom2/map07").spec == source_of("freedoom2", map="MAP07").spec
    assert source_of("freedoom2/MAP07", map=("MAP01", "MAP02")).spec.terrain.map == ["MAP01", "MAP02"]


@pytest.mark.parametrize("name", ["room.wad", "ROOM.WAD", "room.bak", "room"])
def test_a_wad_is_known_by_its_suffix_or_its_first_bytes(tmp_path, name):
    source = source_of(wadkit.write_map(tmp_path / name, ROOM, [START]))
    assert source.spec.terrain.wad == str(tmp_path / name)


def test_a_bare_map_without_monsters_is_for_walking():
    fighting, walking = (source_of("freedoom2/MAP01", monsters=on).spec.episode for on in (None, False))
    assert (fighting.buttons, fighting.combat) == ([*WALKING_BUTTONS, "use", "attack"], True)
    assert (walking.buttons, walking.combat) == ([*WALKING_BUTTONS, "use"], False)
    assert source_of("freedoom2/MAP01", monsters=False, combat=True).spec.episode.combat


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(jw.JaxworldError, match="Install the `doom` extra"):
        jw.make("vizdoom:basic.wad")


def test_a_status_bar_leaves_the_fingerprint_though_it_opens_a_wad():
    pytest.importorskip("vizdoom")
    assert len({jw.make("maze", levels=1, status_bar=shown).fingerprint for shown in (False, True)}) == 1
