"""Reads maps in the binary Doom and Hexen formats."""

import numpy as np
from jaxtyping import Shaped

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, decode_name
from jaxworld.worlds.formats.wad.tables import (
    ACTIVATION_FLAGS,
    MapFormat,
    MapTable,
    MapTables,
    check_row_count,
    count_note,
)

_NO_SIDE = 0xFFFF
# In the Hexen format, three bits of a line's flags are a code for what activates it. Codes 0 to 3 are the first four
# of ACTIVATION_FLAGS. Code 6 is a use that also passes on to the lines behind.
_ACTIVATION_SHIFT = 10
_USE_THROUGH = 6
_OTHER_ACTIVATION_CODES = {"playerpush": [4], "missilecross": [5, 7], "passuse": [_USE_THROUGH]}
# Old editors set every spare flag. So if one of these reserved bits is set, the flags that Boom added are ignored.
_RESERVED_LINE_FLAG = 0x800
_RESERVED_THING_FLAG = 0x100
_LUMP_BY_KIND = {
    "vertex": "VERTEXES",
    "linedef": "LINEDEFS",
    "sidedef": "SIDEDEFS",
    "sector": "SECTORS",
    "thing": "THINGS",
}


def _record(**fields: str) -> np.dtype:
    """Returns a little-endian structured type with the given fields and NumPy type codes."""
    return np.dtype([(name, "<" + code) for name, code in fields.items()])


_SHARED_RECORDS = {
    "vertex": _record(x="i2", y="i2"),
    "sidedef": _record(
        offsetx="i2", offsety="i2", texturetop="S8", texturebottom="S8", texturemiddle="S8", sector="u2"
    ),
    "sector": _record(
        heightfloor="i2",
        heightceiling="i2",
        texturefloor="S8",
        textureceiling="S8",
        lightlevel="i2",
        special="u2",
        id="u2",
    ),
}
_RECORDS = {
    "doom": {
        **_SHARED_RECORDS,
        "linedef": _record(v1="u2", v2="u2", flags="u2", special="u2", id="u2", sidefront="u2", sideback="u2"),
        "thing": _record(x="i2", y="i2", angle="i2", type="u2", flags="u2"),
    },
    "hexen": {
        **_SHARED_RECORDS,
        "linedef": _record(
            v1="u2",
            v2="u2",
            flags="u2",
            special="u1",
            **{f"arg{index}": "u1" for index in range(5)},
            sidefront="u2",
            sideback="u2",
        ),
        "thing": _record(
            id="u2",
            x="i2",
            y="i2",
            height="i2",
            angle="i2",
            type="u2",
            flags="u2",
            special="u1",
            **{f"arg{index}": "u1" for index in range(5)},
        ),
    },
}

_LINE_FLAGS = {
    "blocking": 0x1,
    "blockmonsters": 0x2,
    "dontpegtop": 0x8,
    "dontpegbottom": 0x10,
    "secret": 0x20,
    "blocksound": 0x40,
}
_THING_FLAGS = {"skill1": 0x1, "skill2": 0x1, "skill3": 0x2, "skill4": 0x4, "skill5": 0x4, "ambush": 0x8}
_FLAG_BITS = {
    ("doom", "linedef"): {**_LINE_FLAGS, "passuse": 0x200},
    ("doom", "thing"): {**_THING_FLAGS, "multiplayer": 0x10, "friend": 0x80},
    ("hexen", "linedef"): {
        **_LINE_FLAGS,
        "repeatspecial": 0x200,
        "monsteractivate": 0x2000,
        "blockplayers": 0x4000,
        "blockeverything": 0x8000,
    },
    ("hexen", "thing"): {**_THING_FLAGS, "dormant": 0x10, "single": 0x100, "friend": 0x2000, "standing": 0x4000},
}


def read_binary_map(place: str, lumps: dict[str, Lump]) -> MapTables:
    """Reads a map from its lumps. `place` names the map in messages."""
    # Nothing else tells the two formats apart, so even an empty BEHAVIOR lump counts.
    format: MapFormat = "hexen" if "BEHAVIOR" in lumps else "doom"
    if missing := [name for name in _LUMP_BY_KIND.values() if name not in lumps]:
        raise JaxworldValueError(f"{place}: the map has no {' and no '.join(missing)} lump.")
    _check_format(place, len(lumps["LINEDEFS"].view), format)

    tables = {}
    repairs = []
    for kind, name in _LUMP_BY_KIND.items():
        tables[kind] = _read_table(place, lumps[name], format, kind)
        spare_bytes = len(lumps[name].view) % _RECORDS[format][kind].itemsize
        repairs += count_note(spare_bytes, f"spare byte{{s}} in {name}")

    lines = tables["linedef"]
    things = tables["thing"]
    for key in ("sidefront", "sideback"):
        lines.columns[key] = np.where(lines[key] == _NO_SIDE, -1, lines[key])
    if format == "doom":
        things.columns["single"] = ~things.columns["multiplayer"]
        lines.columns["passuse"] &= (lines.columns["flags"] & _RESERVED_LINE_FLAG) == 0
        things.columns["friend"] &= (things.columns["flags"] & _RESERVED_THING_FLAG) == 0
    else:
        _decode_hexen_activation(lines)
    return MapTables(
        format=format,
        hexen_numbering=format == "hexen",
        vertices=tables["vertex"],
        lines=lines,
        sides=tables["sidedef"],
        sectors=tables["sector"],
        things=things,
        repairs=repairs,
    )


def _decode_hexen_activation(lines: MapTable) -> None:
    """Adds UDMF's boolean columns for the activation code in the lines' flags."""
    code = (lines.columns["flags"] >> _ACTIVATION_SHIFT) & 7
    for key, codes in _OTHER_ACTIVATION_CODES.items():
        lines.columns[key] = np.isin(code, codes)
    code = np.where(code == _USE_THROUGH, ACTIVATION_FLAGS.index("playeruse"), code)
    for number, key in enumerate(ACTIVATION_FLAGS[:4]):
        lines.columns[key] = code == number


def _check_format(place: str, line_bytes: int, format: MapFormat) -> None:
    """Raises if LINEDEFS fits only the other format. Records read at the wrong size would silently give nonsense."""
    other = "doom" if format == "hexen" else "hexen"
    fits_format = line_bytes % _RECORDS[format]["linedef"].itemsize == 0
    fits_other = line_bytes % _RECORDS[other]["linedef"].itemsize == 0
    if fits_other and not fits_format:
        raise JaxworldValueError(
            f"{place}: the {line_bytes:,} bytes of LINEDEFS fit the {other.title()} format, but the map has "
            f"{'a' if format == 'hexen' else 'no'} BEHAVIOR lump, inverse marks it as {format.title()} format."
        )


def _read_table(place: str, lump: Lump, format: MapFormat, kind: str) -> MapTable:
    record = _RECORDS[format][kind]
    rows = len(lump.view) // record.itemsize
    check_row_count(place, kind, rows)
    records = np.frombuffer(lump.view, record, rows)
    columns = {}
    for key in record.names or ():
        is_name = record[key].kind == "S"
        columns[key] = _decode_names(records[key]) if is_name else records[key]
    for key, bit in _FLAG_BITS.get((format, kind), {}).items():
        columns[key] = (records["flags"] & bit) != 0
    return MapTable(kind, rows, columns)


def _decode_names(raw: Shaped[np.ndarray, " rows"]) -> Shaped[np.ndarray, " rows"]:
    unique_names, inverse = np.unique(raw, return_inverse=True)
    return np.array([decode_name(name) for name in unique_names], dtype=str)[inverse]
