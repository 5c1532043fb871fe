"""A map as it is stored, before any repair: five tables of vertices, linedefs, sidedefs, sectors and things.

Whatever the map's format, the columns have their UDMF names.
"""

import functools
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Shaped

from jaxworld.errors import JaxworldValueError

MAX_LINES = 65_535
MAX_ROWS = {"linedef": MAX_LINES, "sidedef": 2 * MAX_LINES, "vertex": 2**18, "sector": 65_535, "thing": 65_535}

WALL_PARTS = ("top", "mid", "bottom")  # in the order of a layout's UPPER, MIDDLE and LOWER
PLANES = ("floor", "ceiling")
# The fields of a linedef that say what triggers its special
ACTIVATION_FLAGS = (
    *("playercross", "playeruse", "monstercross", "impact"),  # in the order of the Hexen format's codes
    *("monsteruse", "repeatspecial", "monsteractivate", "secret", "firstsideonly"),
)
WHITE = 0xFFFFFF

MapFormat = Literal["doom", "hexen", "udmf"]
Value = bool | int | float | str


@functools.cache
def omission_table() -> dict[str, Any]:
    """Returns the contents of omissions.toml, which lists what changes play and is not simulated."""
    return tomllib.loads(Path(__file__).with_name("omissions.toml").read_text(encoding="utf-8"))


# By kind of table, the columns that are read and the default value of each. The default also gives the column's type.
COLUMN_DEFAULTS: dict[str, dict[str, Value]] = {
    "vertex": {"x": 0.0, "y": 0.0, "zfloor": 0.0, "zceiling": 0.0},
    "linedef": {
        **dict.fromkeys(("v1", "v2", "sidefront", "sideback"), -1),
        **dict.fromkeys(("special", "id", "locknumber", *(f"arg{index}" for index in range(5))), 0),
        **dict.fromkeys((*ACTIVATION_FLAGS, "blocksound"), False),
        **dict.fromkeys(("blocking", "blockmonsters", "blockplayers", "blockeverything"), False),
        **dict.fromkeys(("blockprojectiles", "blockhitscan", "blocksight"), False),
        **dict.fromkeys(("dontpegtop", "dontpegbottom", "translucent", "midtex3d", "wrapmidtex"), False),
        "alpha": 1.0,
        **omission_table()["fields"]["linedef"],
        **omission_table()["activation"],
    },
    "sidedef": {
        "sector": -1,
        **dict.fromkeys(("texturetop", "texturemiddle", "texturebottom"), "-"),
        **dict.fromkeys(("offsetx", "offsety", "light"), 0.0),
        **{f"offset{axis}_{part}": 0.0 for axis in "xy" for part in WALL_PARTS},
        **{f"scale{axis}_{part}": 1.0 for axis in "xy" for part in WALL_PARTS},
        **dict.fromkeys(("lightabsolute", "nofakecontrast", "wrapmidtex"), False),
    },
    "sector": {
        **dict.fromkeys(("special", "id", "fadecolor", "damageamount", "leakiness"), 0),
        "damageinterval": 32,
        **omission_table()["fields"]["sector"],
        "lightlevel": 160.0,
        "lightcolor": WHITE,
        **{f"texture{plane}": "-" for plane in PLANES},
        **{f"{key}{plane}": 0.0 for key in ("height", "xpanning", "ypanning", "rotation", "light") for plane in PLANES},
        **{f"{axis}scale{plane}": 1.0 for axis in "xy" for plane in PLANES},
        **{f"{plane}plane_{term}": 0.0 for plane in PLANES for term in "ab"},
    },
    "thing": {
        **dict.fromkeys(("x", "y", "height", "angle"), 0.0),
        **dict.fromkeys(("type", "id", "special", *(f"arg{index}" for index in range(5))), 0),
        **omission_table()["fields"]["thing"],
        **dict.fromkeys(("skill1", "skill2", "skill3", "skill4", "skill5", "single", "ambush"), False),
    },
}


@dataclass(frozen=True)
class MapTable:
    """One table of a map. Indexing it by a column's name gives that column, or its default if the map has none."""

    kind: str  # a key of COLUMN_DEFAULTS
    rows: int
    columns: dict[str, Shaped[np.ndarray, " rows"]]

    def __getitem__(self, key: str) -> Shaped[np.ndarray, " rows"]:
        default = COLUMN_DEFAULTS[self.kind][key]
        if key not in self.columns:
            return np.full(self.rows, default)
        return self.columns[key].astype(type(default), copy=False)

    def stack(self, *keys: str) -> Shaped[np.ndarray, "rows keys"]:
        """Returns several columns side by side."""
        return np.stack([self[key] for key in keys], axis=-1)

    def uses(self, *keys: str) -> bool:
        """Returns whether any row differs from the default in any of these columns."""
        return any((self[key] != COLUMN_DEFAULTS[self.kind][key]).any() for key in keys if key in self.columns)


@dataclass(frozen=True)
class MapTables:
    """All the tables of one map."""

    format: MapFormat
    hexen_numbering: bool  # specials have Hexen's and ZDoom's numbers rather than Doom's
    vertices: MapTable
    lines: MapTable
    sides: MapTable
    sectors: MapTable
    things: MapTable
    repairs: list[str] = field(default_factory=list)  # that were made while reading
    namespace: str = ""  # of a UDMF map, in lower case


def check_row_count(place: str, kind: str, rows: int) -> None:
    """Raises if a table has too many rows."""
    if rows > MAX_ROWS[kind]:
        raise JaxworldValueError(f"{place}: the map has more {kind} entries than the limit of {MAX_ROWS[kind]:,}.")


def count_note(count: int | np.integer, phrase: str) -> list[str]:
    """Returns a note such as ["3 lines without sides"] for "line{s} without sides", or [] if the count is zero."""
    if not count:
        return []
    return [f"{count:,} {phrase.format(s='' if count == 1 else 's')}"]
