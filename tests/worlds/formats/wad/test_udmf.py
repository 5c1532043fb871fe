"""UDMF, the text format of maps."""

import re
import time
from dataclasses import asdict, replace

import numpy as np
import pytest

from jaxworld.core import protocols
from jaxworld.errors import JaxworldError
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import read_map
from jaxworld.worlds.formats.wad.tables import MAX_LINES
from tests import wadkit


def room():
    return wadkit.draw([wadkit.Room(wadkit.box(-64, 0, 128, 128))], [wadkit.Thing(32.5, 64)])


TEXT = wadkit.textmap(room())
SPELLINGS = {
    "byte order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", " // note\r").encode(),
    "UTF-16": TEXT.encode("utf-16") + b"\0",
    "UTF-16 little end, unmarked": TEXT.encode("utf-16-le"),
    "UTF-16 big end, unmarked": TEXT.encode("utf-16-be"),
    "upper case": TEXT.upper().encode(),
    "lower case": TEXT.lower().encode(),
    "no spaces": "".join(TEXT.split()).encode(),
    "comments": re.sub("([=;{}])", r'/* "a";\n} */\1// café {' + "\n", TEXT).encode("latin-1"),
    "numbers": TEXT.replace("128", "0x80").replace("-64", "-0X40").replace("32.5", "+3.25e1").encode(),
    "trailing NULs": TEXT.encode() + bytes(7),
    "unknown keys": (TEXT.replace("{", r'{ comment = "} // \" ;"; user_a = 1;') + "other { x = 1; } a = b;").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        lumps = [("MAP01", b""), ("TEXTMAP", text.encode() if isinstance(text, str) else text), ("ENDMAP", b"")]
        return replace(read_map(Wad.open(wadkit.write_wad(tmp_path / "a.wad", lumps))), read_scripts=None)

    return read


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(read, spelling):
    np.testing.assert_equal(asdict(read(SPELLINGS[spelling])), asdict(read(TEXT)))


def test_offsets_scales_and_light_are_read_by_part(read):
    drawing = room()
    drawing.sides[0].update(offsetx=4, offsetx_top=1.5, offsety_bottom=-2, scalex_mid=2, scaley_mid=0, light=-8)
    drawing.sides[1].update(light=100, lightabsolute=True, nofakecontrast=True)
    drawing.sectors[0].update(xpanningfloor=3, ypanningceiling=5)
    parsed = read(wadkit.textmap(drawing)).layout
    assert parsed.lines.offset[0, 0].tolist() == [[5.5, 0], [4, 0], [4, -2]]
    assert parsed.lines.scale[0, 0].tolist() == [[1, 1], [2, 1], [1, 1]]
    assert (192 + parsed.lines.light[:2, 0]).tolist() == [192 + 16 - 8, 100]
    assert parsed.sectors.offset[0].tolist() == [[3, 0], [0, 5]]


@pytest.mark.parametrize(
    ("key", "stops"),
    [
        ("blocking", protocols.STOPS_PLAYERS | protocols.STOPS_MONSTERS),
        ("blockprojectiles", protocols.STOPS_PROJECTILES),
        ("blockhitscan", protocols.STOPS_SHOTS),
        ("blocksight", protocols.STOPS_SIGHT),
    ],
)
def test_each_blocking_flag_stops_its_own_kind(read, key, stops):
    drawing = room()
    drawing.add_line((8, 8), (8, 40), {"sector": 0}, {"sector": 0})[key] = True
    assert read(wadkit.textmap(drawing)).layout.lines.stops[-1] == stops


def test_the_namespace_decides_the_numbering(read):
    namespaces = ("ZDoom", "Hexen", "Doom", "ZDoomTranslated")
    assert [read(wadkit.textmap(room(), name)).hexen_numbering for name in namespaces] == [True, True, False, False]


@pytest.mark.parametrize("number", ["nan", "-inf", "1e999", "-1.#IND", "9" * 5000, "0x" + "f" * 400], ids=range(6))
def test_a_huge_or_non_finite_number_is_refused_as_a_position_and_ignored_elsewhere(read, number):
    with pytest.raises(JaxworldError, match=r"TEXTMAP line 4: x is .* between -32768 and 32768"):
        read(TEXT.replace("32.5", number))
    parsed = read(TEXT.replace("192", number).replace("v1 = 0", f"v1 = {number}"))
    assert parsed.layout.sectors.light.tolist() == [160]
    assert parsed.repairs == ("1 huge or non-finite number ignored", "1 line with a vertex that does not exist")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vertex {\nx = 1\ny = 2; }", "line 2: expected ';', but found 'y = 2; }'"),
        ("vertex {\nx = ; }", "line 2: expected a value"),
        ("vertex {\nx 1; }", "line 2: expected '=' or '{'"),
        ("\n\n= 1;", "line 3: expected a name"),
        ("vertex {\r\nx = 1,5; }", "line 2: x must be a number such as 64 or 0.5, not '1,5'"),
        ("linedef { blocking = yes; }", "line 1: blocking must be true or false"),
        ("\nvertex {\nx = 1; }", "line 2: this vertex needs both x and y"),
        ("\nsector {\nthing { }", "line 2: this sector block has no closing '}'"),
        ("vertex { x =", "line 1: expected a value, but found the end of the text"),
        ("\n}", "line 2: this '}' closes no block"),
        ("\n/* note", "line 2: this comment is never closed"),
    ],
)
def test_a_syntax_error_names_file_map_line_and_cause(read, text, message):
    with pytest.raises(JaxworldError, match=re.escape(f"a.wad, map MAP01, TEXTMAP {message}")):
        read(text)


def test_too_many_lines_are_refused(read):
    with pytest.raises(JaxworldError, match="limit of 65,535"):
        read("linedef {}" * (MAX_LINES + 1))


@pytest.mark.parametrize("piece", ["/* ", "/**/", " ", "a", '\\"', "//\n"])
def test_a_long_run_that_fails_at_its_end_is_refused_quickly(read, piece):
    started = time.process_time()
    for opening in ("", "a = ", 'a = "'):
        with pytest.raises(JaxworldError, match="TEXTMAP line"):
            read(opening + piece * 100_000 + "?")
    assert time.process_time() - started < 2
