"""A map as it is stored, before any repair: five tables whose columns carry their UDMF names in every format."""

import functools
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Shaped

from jaxworld.errors import JaxworldValueError

MOST_LINES = 65_535
MOST_ROWS = {"linedef": MOST_LINES, "sidedef": 2 * MOST_LINES, "vertex": 2**18, "sector": 65_535, "thing": 65_535}

PARTS = ("top", "mid", "bottom")  # in the order of a layout's UPPER, MIDDLE and LOWER
PLANES = ("floor", "ceiling")
ACTIVATION = (
    *("playercross", "playeruse", "monstercross", "impact"),  # in the order of the Hexen format's codes
    *("monsteruse", "repeatspecial", "monsteractivate", "secret", "firstsideonly"),
)
WHITE = 0xFFFFFF

Format = Literal["doom", "hexen", "udmf"]
Value = bool | int | float | str


@functools.cache
def omission_table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("omissions.toml").read_text(encoding="utf-8"))


# The columns that are read, each with the value it has where a map leaves it out. That value also gives its type.
DEFAULTS: dict[str, dict[str, Value]] = {
    "vertex": {"x": 0.0, "y": 0.0, "zfloor": 0.0, "zceiling": 0.0},
    "linedef": {
        **dict.fromkeys(("v1", "v2", "sidefront", "sideback"), -1),
        **dict.fromkeys(("special", "id", "locknumber", *(f"arg{index}" for index in range(5))), 0),
        **dict.fromkeys((*ACTIVATION, "blocksound"), False),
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
        **{f"offset{axis}_{part}": 0.0 for axis in "xy" for part in PARTS},
        **{f"scale{axis}_{part}": 1.0 for axis in "xy" for part in PARTS},
        **dict.fromkeys(("lightabsolute", "nofakecontrast", "wrapmidtex"), False),
    },
    "sector": {
        **dict.fromkeys(("special", "id", "fadecolor", "damageamount"), 0),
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
class Table:
    kind: str  # a key of DEFAULTS
    rows: int
    columns: dict[str, Shaped[np.ndarray, " rows"]]

    def __getitem__(self, key: str) -> Shaped[np.ndarray, " rows"]:
        default = DEFAULTS[self.kind][key]
        if key not in self.columns:
            return np.full(self.rows, default)
        return self.columns[key].astype(type(default), copy=False)

    def stack(self, *keys: str) -> Shaped[np.ndarray, "rows keys"]:
        return np.stack([self[key] for key in keys], axis=-1)

    def uses(self, *keys: str) -> bool:
        """Whether any row departs from the default in one of these columns."""
        return any((self[key] != DEFAULTS[self.kind][key]).any() for key in keys if key in self.columns)


@dataclass(frozen=True)
class Tables:
    format: Format
    hexen_numbering: bool
    vertices: Table
    lines: Table
    sides: Table
    sectors: Table
    things: Table
    notes: list[str] = field(default_factory=list)
    namespace: str = ""  # of UDMF


def check_rows(place: str, kind: str, rows: int) -> None:
    if rows > MOST_ROWS[kind]:
        raise JaxworldValueError(f"{place}: the map has more {kind} entries than the limit of {MOST_ROWS[kind]:,}.")


def counted(count: int | np.integer, phrase: str) -> list[str]:
    """A note such as "3 lines without sides", from "line{s} without sides"; no note for a count of zero."""
    return [f"{count:,} {phrase.format(s='' if count == 1 else 's')}"] if count else []
