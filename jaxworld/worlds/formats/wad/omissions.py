"""Names what a map's fields and its WAD's lumps would change in play, and jaxworld does not simulate.

MERGED: Finds what a map uses beyond plain geometry: scripts, and effects that a layout cannot hold."""

import re
import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxworld.errors import listing
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.tables import PLANES, Tables, omission_table
from jaxworld.worlds.formats.wad.text_lumps import MapInfo, read_text, read_words

_PLAYER_START = 1  # its thing type


def field_omissions(tables: Tables) -> Iterator[str]:
    for table in (tables.lines, tables.sectors, tables.things):
        fields = [field for field in omission_table()["fields"][table.kind] if table.uses(field)]
        yield from (f"the {table.kind} field `{field}`" for field in fields)
    has_special = tables.lines["special"] != 0
    for field in omission_table()["activation"]:
        if (tables.lines[field] & has_special).any():
            yield f"the linedef field `{field}`"
    if (tables.sectors["damageamount"] < 0).any():
        yield "floors that heal"
    if np.count_nonzero(tables.things["type"] == _PLAYER_START) > 1:
        yield "voodoo dolls (several starts for player 1)"
    if tables.namespace in ("heretic", "strife"):
        yield f"the {tables.namespace.title()} namespace"


def lump_omissions(wad: Wad, info: MapInfo, thing_types: np.ndarray) -> Iterator[str]:
    for name, what in omission_table()["lumps"].items():
        if (lump := wad.lump(name)) and read_words(lump):
            yield f"{name} ({what})"
    found = {
        "DEHACKED": _dehacked_sections(wad),
        "DECORATE": _decorate_changes(wad, set(thing_types.tolist())),
        "MAPINFO": info.omitted,
    }
    yield from (f"{lump} ({listing(dict.fromkeys(parts))})" for lump, parts in found.items() if parts)


def _dehacked_sections(wad: Wad) -> list[str]:
    """Freedoom's own patch is part of the game that jaxworld simulates."""
    if (lump := wad.lump("DEHACKED")) is None or (wad.is_game and wad.lump("FREEDOOM")):
        return []
    heads = re.findall(r"^[ \t]*([\[\]a-z]+)(?:[ \t]+[^=\n]*)?$", read_text(lump).lower(), re.MULTILINE)
    return [head.title() for head in heads if head in omission_table()["dehacked"]["sections"]]


def _decorate_changes(wad: Wad, placed: set[int]) -> list[str]:
    """An actor that replaces nothing and is not placed can only come from a script or a lump that is refused too."""
    changes, header, depth = [], list[str](), 0
    for word in (word for lump in wad.lumps_named("DECORATE") for word in read_words(lump)):
        if word == "#INCLUDE":
            changes.append("#include")
        elif word in "{}":
            words = " ".join(header[-8:]).replace(":", " : ").split()
            if "REPLACES" in words or (words and words[-1].isdecimal() and int(words[-1][:10]) in placed):
                changes.append(words[words.index("ACTOR") + 1 if "ACTOR" in words[:-1] else 0].title())
            header, depth = [], depth + (1 if word == "{" else -1)
        elif not depth:
            header.append(word)
    return changes


def harmful(numbers: Counter[int], harmless: list[int | list[int]]) -> Counter[int]:
    """Without those that a list under [harmless] has."""
    ranges = [entry if isinstance(entry, list) else [entry, entry] for entry in harmless]
    return Counter({key: count for key, count in numbers.items() if not any(a <= key <= b for a, b in ranges)})


_ENHANCED_TAGS = (b"ACSE", b"ACSe")

# By effect: the line specials that make it in Doom numbering, those in Hexen numbering, and the thing types.
_EFFECTS: dict[str, tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]] = {
    "slopes": ((*range(340, 348),), (118, 181), (1500, 1501, 1504, 1505, 9500, 9501, 9502, 9503, 9510, 9511)),
    "3D floors": ((281, 289, *range(300, 307), 332, *range(400, 409), *range(413, 418)), (160,), ()),
    "polyobjects": ((), (1, 5), (9300, 9301, 9302, 9303)),
    "coloured light": ((), (212, 213), (9038, 9039)),
    "translucent lines": ((260, *range(284, 289), *range(409, 413)), (208,), ()),
    "fake floors and ceilings": ((242,), (209,), ()),
    "mirrors": ((), (182,), ()),
    "portals": ((), (57, 156), (9077, 9078)),
    "skyboxes": ((), (), (9080, 9081)),
}
EFFECTS_ON_PLAY = ("slopes", "3D floors", "polyobjects", "portals", "walkable middle textures")


def unsupported_effects(tables: Tables) -> list[str]:
    lines, sectors = tables.lines, tables.sectors
    flat_changes = [f"{key}{plane}" for key in ("rotation", "xscale", "yscale") for plane in PLANES]
    plane_terms = [f"{plane}plane_{term}" for plane in PLANES for term in "ab"]
    used = {
        "slopes": tables.vertices.uses("zfloor", "zceiling") or sectors.uses(*plane_terms),
        "coloured light": sectors.uses("lightcolor", "fadecolor"),
        "separate floor or ceiling light": sectors.uses("lightfloor", "lightceiling"),
        "rotated or scaled flats": sectors.uses(*flat_changes),
        "translucent lines": lines.uses("alpha", "translucent"),
        "walkable middle textures": lines.uses("midtex3d"),
        "repeating middle textures": lines.uses("wrapmidtex") or tables.sides.uses("wrapmidtex"),
    }
    for effect, (doom, hexen, things) in _EFFECTS.items():
        by_line = np.isin(lines["special"], hexen if tables.hexen_numbering else doom).any()
        used[effect] = bool(used.get(effect) or by_line or np.isin(tables.things["type"], things).any())
    return [f"{effect} (not supported)" for effect, present in used.items() if present]


def holds_scripts(behavior: Lump) -> bool:
    """Whether compiled ACS has any script in it. Editors write a BEHAVIOR lump for every map, needed or not."""
    data = behavior.data
    try:
        tag, directory = struct.unpack_from("<4sI", data)
        if tag in _ENHANCED_TAGS:
            return _has_script_chunk(data, directory)
        if tag != b"ACS\0":
            return False
        # Enhanced code may pose as the old kind, with its real tag and offset just before a stand-in directory.
        if directory >= 16 and data[directory - 4 : directory] in _ENHANCED_TAGS:
            return _has_script_chunk(data[: directory - 8], struct.unpack_from("<I", data, directory - 8)[0])
        return bool(struct.unpack_from("<I", data, directory)[0])
    except struct.error:
        return False


def _has_script_chunk(data: bytes, position: int) -> bool:
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        if name == b"SPTR":
            return bool(size)
        if not name.isalpha():
            break
        position += 8 + size
    return False
