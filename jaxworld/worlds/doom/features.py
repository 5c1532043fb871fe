"""Finds what a map uses beyond plain geometry: scripts, and effects that a layout cannot hold."""

import struct

import numpy as np

from jaxworld.worlds.doom.tables import PLANES, Tables
from jaxworld.worlds.doom.wad import Lump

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
