"""The option `wad` gives a .cfg its WAD, and a list of WADs gives levels that each keep their own classes and art."""

import jax
import numpy as np
import pytest
import tyro

import jaxworld as jw
from jaxworld.cli.arguments import WorldOptions
from jaxworld.record.provenance import describe_world
from jaxworld.train.config import read_config
from jaxworld.worlds.describe import describe
from jaxworld.worlds.recorded import make_recorded_world
from tests import wadkit
from tests.wadkit import Room, Thing, box

RESOLUTION = (30, 40)


def write_variant(path, colour, amount):
    """Writes a room whose wall, floor, sky and sprites have shades of one colour, under names that all share."""
    path.parent.mkdir(exist_ok=True)
    picture = wadkit.patch(np.full((32, 32), colour), (16, 32))
    decorate = f"actor Token : Health 20000 {{ Inventory.Amount {amount} States {{ Spawn: TOKN A -1\nStop }} }}"
    lumps = [
        ("DECORATE", f"{decorate} actor Same : Medikit 20001 {{}}".encode()),
        *wadkit.in_namespace("TX", [("WALL", picture), ("SKY1", picture)]),
        *wadkit.in_namespace("F", [("FLOOR4_8", bytes([colour + 2]) * 4096)]),
        *wadkit.in_namespace(
            "S", [(name, wadkit.patch(np.full((24, 24), colour + 4), (12, 24))) for name in ("TOKNA0", "STIMA0")]
        ),
    ]
    room = Room(box(0, 0, 256, 256), wall="WALL", ceiling_texture="F_SKY1")
    things = [Thing(32, 128), Thing(160, 90, 20000), Thing(8, 8, 20001), Thing(160, 170, 2011)]
    return wadkit.write_map(path, [room], things, lumps=lumps)


@pytest.fixture
def files(tmp_path):
    config = tmp_path / "conf.cfg"
    config.write_text("doom_scenario_path = absent.wad\navailable_buttons = { MOVE_FORWARD }")
    return config, [write_variant(tmp_path / "a/level.wad", 176, 5), write_variant(tmp_path / "b/level.wad", 112, 9)]


def test_each_level_has_its_own_wads_textures_flats_sky_and_sprites(files):
    config, wads = files

    def first_frame(world, level):
        return np.asarray(world.render(world.reset(jax.random.key(0), level)).rgb)

    world = jw.make(config, wad=wads, resolution=RESOLUTION, weapon=False, combat=False)
    red, green = (first_frame(world, level).astype(int) for level in world.levels)
    assert (red[..., 0] > red[..., 1]).all()
    assert (green[..., 0] < green[..., 1]).all()


def test_only_classes_that_differ_get_a_kind_for_each_wad(files):
    config, wads = files
    maps = describe(config, wad=[*wads, wads[0]])["maps"]
    first = ["token", "same", "stimpack"]
    assert [list(level["things"]) for level in maps] == [first, ["token_2", "same", "stimpack_2"], first]
    assert maps[1]["name"] == "level.wad MAP01"


def test_a_recording_finds_its_wads_from_another_directory_without_storing_their_folder(files, tmp_path):
    config, wads = files
    world = jw.make(config, wad=wads)
    about = describe_world(world, str(config), {"wad": wads}) | {"fingerprint": world.fingerprint, "params": {}}
    assert about["options"] == {"wad": ["a/level.wad", "b/level.wad"]}
    assert make_recorded_world(about, tmp_path.parent / "elsewhere").fingerprint == world.fingerprint


def test_files_and_flags_take_a_list_of_wads(files, tmp_path):
    config, wads = files
    names = '["a/level.wad", "b/level.wad"]'
    (tmp_path / "world.toml").write_text(f'extends = "conf.cfg"\nterrain.wad = {names}')
    (tmp_path / "run.toml").write_text(f'steps = 1\n[world]\nsource = "conf.cfg"\nwad = {names}')
    flags = tyro.cli(
        WorldOptions,
        args=[word for wad in wads for word in ("--wad", str(wad))],
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    worlds = [
        jw.make(tmp_path / "world.toml"),
        read_config(tmp_path / "run.toml").make_world(),
        jw.make(config, **flags.for_make()),
    ]
    assert [world.levels for world in worlds] == [(0, 1)] * 3
    assert len({world.fingerprint for world in worlds}) == 1


def test_wads_with_different_palettes_are_refused(files, tmp_path):
    config, wads = files
    grey = wadkit.write_map(
        tmp_path / "grey.wad", [Room(box(0, 0, 64, 64))], [Thing(32, 32)], lumps=[("PLAYPAL", bytes(768))]
    )
    with pytest.raises(jw.JaxworldError, match=r"grey\.wad: its PLAYPAL or COLORMAP differs"):
        jw.make(config, wad=[wads[0], grey])
