"""Maps in the binary Doom and Hexen formats."""

import numpy as np
from jaxtyping import Shaped

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, decode_name
from jaxworld.worlds.formats.wad.tables import ACTIVATION, Format, Table, Tables, check_rows, counted

_NO_SIDE = 0xFFFF
_ACTIVATION_SHIFT, _USE_THROUGH = 10, 6
_OTHER_ACTIVATIONS = {"playerpush": [4], "missilecross": [5, 7], "passuse": [_USE_THROUGH]}
_LINE_JUNK, _THING_JUNK = 0x800, 0x100  # old editors set every spare flag, and with these none of the newer ones counts
_LUMPS = {"vertex": "VERTEXES", "linedef": "LINEDEFS", "sidedef": "SIDEDEFS", "sector": "SECTORS", "thing": "THINGS"}


def _record(**fields: str) -> np.dtype:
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
_FLAGS = {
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


def read_binary(place: str, lumps: dict[str, Lump]) -> Tables:
    # Nothing else tells the two formats apart, so even an empty BEHAVIOR lump counts.
    format: Format = "hexen" if "BEHAVIOR" in lumps else "doom"
    if missing := [name for name in _LUMPS.values() if name not in lumps]:
        raise JaxworldValueError(f"{place}: the map has no {' and no '.join(missing)} lump.")
    _check_format(place, len(lumps["LINEDEFS"].view), format)

    tables = {kind: _read_table(place, lumps[name], format, kind) for kind, name in _LUMPS.items()}
    lines, things = tables["linedef"], tables["thing"]
    for key in ("sidefront", "sideback"):
        lines.columns[key] = np.where(lines[key] == _NO_SIDE, -1, lines[key])
    if format == "doom":
        things.columns["single"] = ~things.columns["multiplayer"]
        lines.columns["passuse"] &= lines.columns["flags"] & _LINE_JUNK == 0
        things.columns["friend"] &= things.columns["flags"] & _THING_JUNK == 0
    else:
        code = lines.columns["flags"] >> _ACTIVATION_SHIFT & 7
        lines.columns.update({key: np.isin(code, codes) for key, codes in _OTHER_ACTIVATIONS.items()})
        code = np.where(code == _USE_THROUGH, ACTIVATION.index("playeruse"), code)
        lines.columns.update({key: code == number for number, key in enumerate(ACTIVATION[:4])})
    notes = [
        note
        for kind, name in _LUMPS.items()
        for note in counted(len(lumps[name].view) % _RECORDS[format][kind].itemsize, f"spare byte{{s}} in {name}")
    ]
    return Tables(
        format, format == "hexen", tables["vertex"], lines, tables["sidedef"], tables["sector"], things, notes
    )


def _check_format(place: str, line_bytes: int, format: Format) -> None:
    """Records read at the other format's size would give a map of nonsense rather than an error."""
    other = "doom" if format == "hexen" else "hexen"
    if line_bytes % _RECORDS[format]["linedef"].itemsize and not line_bytes % _RECORDS[other]["linedef"].itemsize:
        raise JaxworldValueError(
            f"{place}: the {line_bytes:,} bytes of LINEDEFS fit the {other.title()} format, but the map has "
            f"{'a' if format == 'hexen' else 'no'} BEHAVIOR lump, which marks it as {format.title()} format."
        )


def _read_table(place: str, lump: Lump, format: Format, kind: str) -> Table:
    record = _RECORDS[format][kind]
    rows = len(lump.view) // record.itemsize
    check_rows(place, kind, rows)
    records = np.frombuffer(lump.view, record, rows)
    columns = {key: _names(records[key]) if record[key].kind == "S" else records[key] for key in record.names or ()}
    for key, bit in _FLAGS.get((format, kind), {}).items():
        columns[key] = records["flags"] & bit != 0
    return Table(kind, rows, columns)


def _names(raw: Shaped[np.ndarray, " rows"]) -> Shaped[np.ndarray, " rows"]:
    distinct, which = np.unique(raw, return_inverse=True)
    return np.array([decode_name(name) for name in distinct], dtype=str)[which]
