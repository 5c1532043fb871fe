"""The DECORATE reader accepts what ZDoom's syntax allows, and gives the line of whatever it does not."""

import random
import re
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.config.files import find_file
from jaxworld.worlds.formats.wad.container import Wad, pack_wad
from jaxworld.worlds.formats.wad.decorate import Frame, Jump, Label, read_decorate
from jaxworld.worlds.library import resolve_kinds, resolve_weapons
from jaxworld.worlds.sources import open_source
from tests import wadkit


def read(text, **other_lumps):
    lumps = {"DECORATE": text, **other_lumps}
    return read_decorate(Wad(Path("a.wad"), pack_wad([(name, text.encode()) for name, text in lumps.items()])))


def test_comments_includes_letter_case_and_properties_that_share_a_line():
    decorate = read(
        '/* actor Hidden {} */ CONST INT Big = 2 * 8;\r\n#Include "more" // actor Hidden {}',
        MORE="""aCtOr Foo:Medikit REPLACES Clip 20001 { Radius Big Health -4 -SOLID DropItem "Clip" 255, 2 Monster
            states { Spawn: Idle.A: "MEDI" "A[" -1 bright A_Jump(128, f(1, 2))
            goto super::Spawn + 1 } }""",
    )
    (actor,) = decorate.actors
    assert decorate.constants == {"big": ("2", "*", "8")}
    assert (actor.name, actor.parent, actor.replaces, actor.number) == ("Foo", "Medikit", "Clip", 20001)
    assert [(call.name, call.arguments) for call in actor.properties] == [
        ("Radius", (("Big",),)),
        ("Health", (("-", "4"),)),
        ("-SOLID", ()),
        ("DropItem", (('"Clip"',), ("255",), ("2",))),
        ("Monster", ()),
    ]
    assert [type(state) for state in actor.states] == [Label, Label, Frame, Frame, Jump]
    assert len(actor.states[3].action.arguments) == 2
    assert actor.states[4] == Jump("goto", "MORE, line 3", "super", "spawn", 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("actor A\n{\nRadius 4", "line 3: the text is cut off before a property"),
        ('actor A {\nTag "a }', "line 2: this string never ends"),
        ("\n/* actor A {}", "line 2: this comment never ends"),
        ("actor A { States {\nSpawn: MED A 1 } }", "line 2: expected a label, `}` or a sprite's name"),
        ("actor A { States { Spawn: MEDI A\nStop } }", "line 2: expected a duration"),
        ("actor A { States { Spawn: MEDI A 1 A_Look(} }", "line 1: expected `)`"),
        ("actr A {}", "line 1: expected `actor`, not 'actr'"),
        ("actor A {}\n\x01", "line 2: DECORATE has no character"),
        ('#include "absent"', "line 1: `#include` names 'absent', and the file has no such lump"),
        ('#include "DECORATE"', "line 1: `#include` goes in a circle"),
        ("actor A {}\n" * 2049, "line 2049: there are too many actors"),
        ("actor A { States { MEDI " + "A" * 70000 + " 1 } }", "line 1: there are too many states"),
    ],
    ids=lambda value: value[:24],
)
def test_broken_text_is_an_error_with_its_line(text, message):
    with pytest.raises(jw.JaxworldError, match=re.escape(f"a.wad, lump DECORATE, {message}")):
        read(text)


def test_damaged_text_gives_kinds_or_one_of_our_errors(tmp_path):
    scenarios = [Wad.open(find_file(f"vizdoom:{name}.wad", Path())) for name in ("rocket_basic", "cig", "deathmatch")]
    words = re.findall(r"\s+|\w+|.", "\n".join(wad.lump("DECORATE").data.decode() for wad in scenarios))
    rng = random.Random(0)
    outcomes = set()
    for _ in range(60):
        damaged = list(words)
        for _ in range(rng.randint(1, 4)):
            index = rng.randrange(len(words))
            damaged[index] = rng.choice([rng.choice(words), "", "0", "-1", "99999999999", "Loop\n"])
        source = open_source(str(wadkit.write_wad(tmp_path / "a.wad", [("DECORATE", "".join(damaged).encode())])))
        try:
            resolve_kinds(source)
            resolve_weapons(source)
            outcomes.add("read")
        except jw.JaxworldError as error:
            outcomes.add("refused" if re.search(r"DECORATE, line \d+", str(error)) else str(error))
    assert outcomes == {"read", "refused"}
