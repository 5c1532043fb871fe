"""Reading and repairing maps, in all three formats."""

import struct
from dataclasses import asdict

import numpy as np
import pytest
import vizdoom

from jaxworld.core import protocols
from jaxworld.errors import JaxworldError
from jaxworld.terrain.sectors import layout
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map
from jaxworld.worlds.formats.wad.tables import MAX_LINES
from tests import wadkit
from tests.wadkit import Room, Thing, box

every_format = pytest.mark.parametrize("format", wadkit.FORMATS)
DOORWAY = ((256, 64), (256, 192))


def two_rooms():
    yard = Room(box(256, 64, 512, 192), floor=16, ceiling=96, light=128, wall="brick1", ceiling_texture="F_SKY1")
    yard.fields = {"special": 9, "id": 7}
    hard = {"skill1": False, "skill2": False, "skill3": False, "single": False, "ambush": True}
    return wadkit.draw([Room(box(0, 0, 256, 256)), yard], [Thing(64, 128), Thing(400, 100, 3001, -90, hard)])


@pytest.fixture
def read(tmp_path):
    return lambda drawing, **options: read_map(Wad.open(wadkit.write_map(tmp_path / "a.wad", drawing, **options)))


@pytest.fixture
def read_lumps(tmp_path):
    return lambda lumps, name=None: read_map(Wad.open(wadkit.write_wad(tmp_path / "a.wad", lumps)), name)


@every_format
def test_a_map_reads_as_it_was_drawn(read, format):
    drawing = two_rooms()
    drawing.line(*DOORWAY).update(dontpegtop=True, blockmonsters=True, special=11, id=7, arg0=7)
    drawing.sides_of(*DOORWAY)[1].update(offsetx=-5, offsety=9, texturemiddle="MIDGRATE")
    doom_map = read(drawing, format=format)
    lines, sectors, things = doom_map.layout.lines, doom_map.layout.sectors, doom_map.things
    (door,) = np.flatnonzero(lines.sector[:, 1] != layout.NO_SECTOR)

    assert (doom_map.name, doom_map.format) == ("MAP01", format)
    assert doom_map.repairs == doom_map.unsupported_effects == ()
    assert doom_map.hexen_numbering == (format != "doom")
    assert lines.ends[door].tolist() == [[256, 192], [256, 64]]
    assert lines.sector[door].tolist() == [0, 1]
    assert lines.texture[door].tolist() == [["STARTAN2", "", "STARTAN2"], ["BRICK1", "MIDGRATE", "BRICK1"]]
    assert lines.offset[door].tolist() == [[[0, 0]] * 3, [[-5, 9]] * 3]
    assert (lines.upper_from_top[door], lines.lower_from_bottom[door]) == (True, False)
    assert lines.stops[door] == protocols.STOPS_MONSTERS
    assert set(np.delete(lines.stops, door)) == {protocols.STOPS_ALL}
    assert (doom_map.line_special[door], doom_map.line_tag[door]) == (11, 7)
    assert np.stack([sectors.floor, sectors.ceiling, sectors.light]).T.tolist() == [[0, 128, 192], [16, 96, 128]]
    assert sectors.texture.tolist() == [["FLOOR4_8", "CEIL3_5"], ["FLOOR4_8", layout.SKY]]
    assert (doom_map.sector_special.tolist(), doom_map.sector_tag.tolist()) == ([0, 9], [0, 7])
    assert things.position.tolist() == [[64, 128, 0], [400, 100, 0]]
    assert things.angle == pytest.approx([0, 1.5 * np.pi])
    assert (things.type.tolist(), things.skills.tolist()) == ([1, 3001], [0b11111, 0b11000])
    assert (things.single.tolist(), things.ambush.tolist()) == ([True, False], [False, True])


@pytest.mark.parametrize("format", ["doom", "hexen"])
def test_the_three_formats_read_the_same(read, format):
    binary, text = read(two_rooms(), format=format), read(two_rooms(), format="udmf")
    np.testing.assert_equal(asdict(binary.layout), asdict(text.layout))
    np.testing.assert_equal(asdict(binary.things), asdict(text.things))


@every_format
def test_vizdoom_sees_the_same_map(tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    path = wadkit.write_map(tmp_path / "a.wad", two_rooms(), format=format)
    game = vizdoom.DoomGame()
    game.set_doom_scenario_path(str(path))
    game.set_window_visible(False)
    game.set_sectors_info_enabled(True)
    game.init()
    try:
        vizdoom_lines = [
            {(line.x1, line.y1, line.x2, line.y2) for line in sector.lines} for sector in game.get_state().sectors
        ]
        start = game.get_game_variable(vizdoom.GameVariable.POSITION_X)
    finally:
        game.close()
    doom_map = read_map(Wad.open(path))
    lines = doom_map.layout.lines
    assert vizdoom_lines == [
        {tuple(ends.ravel()) for ends in lines.ends[(lines.sector == n).any(axis=1)]} for n in (0, 1)
    ]
    assert start == doom_map.things.position[0, 0]


@pytest.mark.parametrize("format", ["hexen", "udmf"])
def test_what_hexen_added_is_read(read, format):
    drawing = two_rooms()
    drawing.things[1].update(height=24, id=5)
    drawing.add_line((8, 8), (8, 40), {"sector": 0}, {"sector": 0}).update(blockplayers=True)
    drawing.add_line((9, 8), (9, 40), {"sector": 0}, {"sector": 0}).update(blockeverything=True)
    doom_map = read(drawing, format=format)
    assert (doom_map.things.position[1, 2], doom_map.things.tag[1]) == (24, 5)
    assert doom_map.layout.lines.stops[-2:].tolist() == [protocols.STOPS_PLAYERS, protocols.STOPS_ALL]
    assert doom_map.layout.lines.sector[-1].tolist() == [0, 0]


def test_only_walls_along_an_axis_get_fake_contrast(read):
    triangle = wadkit.draw([Room([(0, 0), (0, 64), (64, 0)])])
    assert read(triangle).layout.lines.light.tolist() == [[16, 0], [0, 0], [-16, 0]]
    assert not read(triangle, lumps=[("MAPINFO", b"map MAP01 { evenlighting }")]).layout.lines.light.any()


@every_format
def test_irregular_lines_and_sectors_are_repaired_and_noted(read, format):
    drawing = two_rooms()
    num_valid = len(drawing.lines)
    drawing.add_line((1, 1), (9, 9), None)
    drawing.add_line((1, 1), (1, 1), {"sector": 0})
    drawing.add_line((1, 1), (9, 9), {"sector": 0}).update(v2=999)
    drawing.add_line((1, 1), (9, 9), {"sector": 99})
    drawing.add_line((2, 2), (9, 9), {"sector": 0}).update(sideback=999)
    drawing.add_line((3, 3), (9, 9), None, {"sector": 0, "texturemiddle": "BACK"}).update(special=3)
    drawing.sectors[1].update(heightfloor=200, lightlevel=300)
    doom_map = read(drawing, format=format)
    lines, sectors = doom_map.layout.lines, doom_map.layout.sectors

    assert lines.ends[num_valid:].tolist() == [[[2, 2], [9, 9]], [[9, 9], [3, 3]]]
    assert lines.sector[num_valid:].tolist() == [[0, layout.NO_SECTOR]] * 2
    assert lines.texture[-1, :, layout.MIDDLE].tolist() == ["BACK", ""]
    assert doom_map.line_special[num_valid:].tolist() == [0, 3]
    assert (sectors.floor[1], sectors.ceiling[1], sectors.light[1]) == (200, 200, 255)
    assert doom_map.unsupported_effects == ()
    assert doom_map.repairs == (
        "1 line with a vertex that does not exist",
        "1 line of zero length",
        "2 references to a side or sector that does not exist",
        "2 lines without sides",
        "1 line with only a back side",
        "1 sector with the floor above the ceiling",
        "1 sector with light outside 0 to 255",
    )


@pytest.mark.parametrize(
    ("format", "table", "fields", "effect"),
    [
        ("doom", "lines", {"special": 340}, "slopes"),
        ("hexen", "lines", {"special": 160}, "3D floors"),
        ("hexen", "things", {"type": 9300}, "polyobjects"),
        ("udmf", "vertices", {"zfloor": 8}, "slopes"),
        ("udmf", "sectors", {"lightcolor": 0xFF0000}, "coloured light"),
        ("udmf", "sectors", {"rotationfloor": 45}, "rotated or scaled flats"),
        ("udmf", "lines", {"alpha": 0.5}, "translucent lines"),
    ],
)
def test_unsupported_effects_are_noted(read, format, table, fields, effect):
    drawing = two_rooms()
    getattr(drawing, table)[0].update(fields)
    doom_map = read(drawing, format=format)
    assert (doom_map.unsupported_effects, doom_map.repairs) == ((effect,), ())


@pytest.mark.parametrize(
    ("name", "info", "sky"),
    [
        ("MAP11", b"", "SKY1"),
        ("MAP12", b"", "SKY2"),
        ("MAP21", b"", "SKY3"),
        ("E4M2", b"", "SKY4"),
        ("OFFICE", b"", "SKY1"),
        ("MAP01", b'map map01 "A map" { sky1 = "night", 0.1 }\nmap MAP02 "B" { sky1 = "DAY" }', "NIGHT"),
        ("MAP12", b'; sky1 NO\nmap 12 "map"\nsky1 SKY1 0\nnext MAP13', "SKY1"),
        ("MAP01", b'defaultmap { sky1 = "DUSK" } /* map MAP01 { sky1 = "NO" } */ map MAP01 "A" {}', "DUSK"),
        ("MAP01", b'map MAP02 "B" { sky1 = "DAY" }', "SKY1"),
    ],
)
def test_the_sky_follows_mapinfo_or_else_the_name(read, name, info, sky):
    assert read(two_rooms(), name=name, lumps=[("MAPINFO", info)]).layout.sky == sky


def has_scripts(doom_map):
    return any(module.scripts for module in doom_map.read_scripts())


@pytest.mark.parametrize(
    "behavior", [b"", wadkit.EMPTY_BEHAVIOR, b"ACS\0" + struct.pack("<2I4s2I", 16, 8, b"ACSe", 0, 0)]
)
def test_a_behavior_lump_may_have_no_scripts(read, behavior):
    assert not has_scripts(read(two_rooms(), format="hexen", lumps=[("BEHAVIOR", behavior)]))


def test_maps_are_chosen_by_name_in_any_case(read_lumps):
    lumps = [*wadkit.map_lumps(two_rooms(), "doom", "ARENA"), *wadkit.map_lumps(two_rooms(), "udmf", "OFFICE")]
    assert (read_lumps(lumps).name, read_lumps(lumps, "office").format) == ("ARENA", "udmf")
    with pytest.raises(JaxworldError, match=r"a\.wad: unknown map 'ofice'. Did you mean 'OFFICE'"):
        read_lumps(lumps, "ofice")
    with pytest.raises(JaxworldError, match="holds no maps"):
        read_lumps([("DECORATE", b"")])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SECTORS": None}, "no SECTORS lump"),
        ({"LINEDEFS": b""}, "no lines"),
        ({"SIDEDEFS": b""}, "none of the map's lines is usable"),
        ({"LINEDEFS": bytes(14 * (MAX_LINES + 1))}, "limit of 65,535"),
        ({"LINEDEFS": bytes(16 * 3)}, "fit the Hexen format, but the map has no BEHAVIOR"),
    ],
)
def test_a_broken_map_is_named_with_its_cause(read_lumps, changes, cause):
    lumps = dict(wadkit.map_lumps(two_rooms(), "doom")) | changes
    with pytest.raises(JaxworldError, match=rf"a\.wad, map MAP01: .*{cause}"):
        read_lumps([(name, data) for name, data in lumps.items() if data is not None])


def test_every_freedoom_map_reads_with_a_start():
    wads = [Wad.open(installed_iwad(name)) for name in ("freedoom1", "freedoom2")]
    doom_maps = [read_map(wad, name) for wad in wads for name in wad.maps]
    assert len(doom_maps) == 68
    assert max(len(doom_map.layout.lines.ends) for doom_map in doom_maps) == 7245
    assert all(1 in doom_map.things.type and not has_scripts(doom_map) for doom_map in doom_maps)


def test_the_scenarios_have_scripts_and_some_have_decorate():
    paths = (installed_iwad("freedoom2").parent / "scenarios").glob("*.wad")
    doom_maps = {path.stem: read_map(Wad.open(path)) for path in paths}
    assert all(has_scripts(doom_map) and doom_map.hexen_numbering for doom_map in doom_maps.values())
    assert (doom_maps["basic"].has_decorate, doom_maps["defend_the_center"].has_decorate) == (False, True)
