"""Finds what a map or its WAD uses that jaxworld does not simulate.

An omission is something of that sort which changes play, so that a task without it is a different task. Loading such a
map is an error unless `ignore_scripts` is set. omissions.toml has the lists.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxworld.errors import join_names
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.tables import PLANES, MapTables, omission_table
from jaxworld.worlds.formats.wad.text_lumps import MapInfo, read_lump_text, read_words

# The unsupported effects that change play. The others change only the picture.
EFFECTS_ON_PLAY = ("slopes", "3D floors", "polyobjects", "portals", "walkable middle textures")

# By effect: the line specials that make it in Doom's numbering, those in Hexen's numbering, and the thing types
_EFFECT_NUMBERS: dict[str, tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]] = {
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
_PLAYER_1_START = 1  # a thing type
_ENHANCED_ACS_MAGIC = (b"ACSE", b"ACSe")


def find_unsupported_effects(tables: MapTables) -> list[str]:
    """Lists the effects of geometry and rendering that a map uses and a layout cannot hold, such as slopes."""
    lines = tables.lines
    sectors = tables.sectors
    flat_changes = [f"{key}{plane}" for key in ("rotation", "xscale", "yscale") for plane in PLANES]
    plane_terms = [f"{plane}plane_{term}" for plane in PLANES for term in "ab"]
    is_used = {
        "slopes": tables.vertices.uses("zfloor", "zceiling") or sectors.uses(*plane_terms),
        "coloured light": sectors.uses("lightcolor", "fadecolor"),
        "separate floor or ceiling light": sectors.uses("lightfloor", "lightceiling"),
        "rotated or scaled flats": sectors.uses(*flat_changes),
        "translucent lines": lines.uses("alpha", "translucent"),
        "walkable middle textures": lines.uses("midtex3d"),
        "repeating middle textures": lines.uses("wrapmidtex") or tables.sides.uses("wrapmidtex"),
    }
    for effect, (doom_specials, hexen_specials, thing_types) in _EFFECT_NUMBERS.items():
        by_line = np.isin(lines["special"], hexen_specials if tables.hexen_numbering else doom_specials).any()
        by_thing = np.isin(tables.things["type"], thing_types).any()
        is_used[effect] = bool(is_used.get(effect) or by_line or by_thing)
    return [effect for effect in is_used if is_used[effect]]


def find_field_omissions(tables: MapTables) -> Iterator[str]:
    """Describes each omission in the fields of a map's lines, sectors and things."""
    for table in (tables.lines, tables.sectors, tables.things):
        for field in omission_table()["fields"][table.kind]:
            if table.uses(field):
                yield f"the {table.kind} field `{field}`"
    has_special = tables.lines["special"] != 0
    for field in omission_table()["activation"]:
        if (tables.lines[field] & has_special).any():
            yield f"the linedef field `{field}`"
    if (tables.sectors["damageamount"] < 0).any():
        yield "floors that heal"
    if np.count_nonzero(tables.things["type"] == _PLAYER_1_START) > 1:
        yield "voodoo dolls (several starts for player 1)"
    if tables.namespace in ("heretic", "strife"):
        yield f"the {tables.namespace.title()} namespace"


def find_lump_omissions(wad: Wad, info: MapInfo) -> Iterator[str]:
    """Describes each omission in the lumps outside a map, given its MAPINFO."""
    for name, description in omission_table()["lumps"].items():
        lump = wad.lump(name)
        if lump and read_words(lump):
            yield f"{name} ({description})"
    parts_by_lump = {
        "DEHACKED": _dehacked_sections(wad),
        "MAPINFO": info.omitted_keys,
    }
    for name, parts in parts_by_lump.items():
        if parts:
            yield f"{name} ({join_names(dict.fromkeys(parts))})"


def _dehacked_sections(wad: Wad) -> list[str]:
    """Lists the sections of a DEHACKED patch that change play."""
    lump = wad.lump("DEHACKED")
    if lump is None or wad.is_freedoom:  # Freedoom's own patch is part of the game that jaxworld simulates
        return []
    headings = re.findall(r"^[ \t]*([\[\]a-z]+)(?:[ \t]+[^=\n]*)?$", read_lump_text(lump).lower(), re.MULTILINE)
    return [heading.title() for heading in headings if heading in omission_table()["dehacked"]["sections"]]


def drop_harmless(counts: Counter[int], harmless: list[int | list[int]]) -> Counter[int]:
    """Returns `counts` without the numbers in a list from [harmless], whose items are numbers or inclusive ranges."""
    ranges = [item if isinstance(item, list) else [item, item] for item in harmless]
    return Counter(
        {number: count for number, count in counts.items() if not any(low <= number <= high for low, high in ranges)}
    )


def has_acs_scripts(behavior: Lump) -> bool:
    """Returns whether a BEHAVIOR lump, which is compiled ACS, has any script. Editors write one even if it has none."""
    data = behavior.data
    try:
        magic, directory = struct.unpack_from("<4sI", data)
        if magic in _ENHANCED_ACS_MAGIC:
            return _has_script_chunk(data, directory)
        if magic != b"ACS\0":
            return False
        # The enhanced format may pose as the old one. Its real offset and magic then lie before a dummy directory.
        if directory >= 16 and data[directory - 4 : directory] in _ENHANCED_ACS_MAGIC:
            (first_chunk,) = struct.unpack_from("<I", data, directory - 8)
            return _has_script_chunk(data[: directory - 8], first_chunk)
        (num_scripts,) = struct.unpack_from("<I", data, directory)
        return num_scripts > 0
    except struct.error:
        return False


def _has_script_chunk(data: bytes, position: int) -> bool:
    """Returns whether the chunks from `position` on include a non-empty SPTR, the table of scripts."""
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        if name == b"SPTR":
            return bool(size)
        if not name.isalpha():
            break
        position += 8 + size
    return False
