"""Maps in UDMF, the text format: blocks of `key = value;` in a TEXTMAP lump."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump
from jaxworld.worlds.formats.wad.tables import DEFAULTS, Table, Tables, Value, check_rows, counted
from jaxworld.worlds.formats.wad.text_lumps import read_text

MOST_DISTANCE = 32_768  # from the origin, along any axis: the range of the engine's own numbers
MOST_NAME_LENGTH = 64

_MOST_OTHER_NUMBER = 2**31 - 1
_DISTANCES = {"x", "y", "height", "heightfloor", "heightceiling"}
_REFERENCES = {"v1", "v2", "sidefront", "sideback", "sector"}
_HEXEN_NAMESPACES = {"zdoom", "hexen", "vavoom", "dsda"}

# Possessive quantifiers never backtrack, and the first failed match ends the scan, so reading takes linear time.
_GAP = r"\s*+(?:(?://[^\n]*+|/\*.*?\*/)\s*+)*+"
_KEY = r"[A-Za-z_]\w*+"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^\s;{}="/]++'
_STATEMENT = re.compile(rf"{_GAP}(?:({_KEY}){_GAP}(?:={_GAP}({_VALUE}){_GAP};|\{{)|(\}})|\Z)", re.DOTALL)
_SKIP = re.compile(_GAP, re.DOTALL)
_EXPECTED = [
    (re.compile(pattern, re.DOTALL), wanted)
    for pattern, wanted in ((_KEY, "a name"), ("=", "'=' or '{'"), (_VALUE, "a value"), (";", "';'"))
]


def read_udmf(place: str, lump: Lump) -> Tables:
    reader = _Reader(place, read_text(lump))
    reader.read()
    vertices, lines, sides, sectors, things = (
        reader.table(kind) for kind in ("vertex", "linedef", "sidedef", "sector", "thing")
    )
    notes = counted(reader.ignored, "huge or non-finite number{s} ignored")
    if reader.namespace == "doom":  # the engine does not read its own extensions there
        sectors.columns.pop("damageamount", None)
    is_hexen = reader.namespace in _HEXEN_NAMESPACES
    return Tables("udmf", is_hexen, vertices, lines, sides, sectors, things, notes, reader.namespace)


class _Reader:
    def __init__(self, place: str, text: str) -> None:
        self.place = place
        self.text = text
        self.namespace = ""
        self.ignored = 0
        self.rows = dict.fromkeys(DEFAULTS, 0)
        self.cells: dict[str, dict[str, dict[int, Value]]] = {kind: defaultdict(dict) for kind in DEFAULTS}

    def read(self) -> None:
        statements = self._statements()
        for key, value, position in statements:
            if key == "}":
                self._fail(position, "this '}' closes no block")
            elif value is None:
                self._read_block(key, position, statements)
            elif key == "namespace":
                self.namespace = value.strip('"').lower()

    def table(self, kind: str) -> Table:
        rows = self.rows[kind]
        columns = {
            key: np.array([cells.get(row, DEFAULTS[kind][key]) for row in range(rows)])
            for key, cells in self.cells[kind].items()
        }
        return Table(kind, rows, columns)

    def _read_block(self, kind: str, start: int, statements: Iterator[tuple[str, str | None, int]]) -> None:
        defaults, row = DEFAULTS.get(kind, {}), self.rows.get(kind, 0)
        if defaults:
            self.rows[kind] += 1
            check_rows(self.place, kind, row + 1)
        for key, value, position in statements:
            if key == "}":
                if kind in ("vertex", "thing") and not all(row in self.cells[kind][axis] for axis in "xy"):
                    self._fail(start, f"this {kind} needs both x and y")
                return
            if value is None:
                break
            if key in defaults:
                self.cells[kind][key][row] = self._convert(key, value, defaults[key], position)
        self._fail(start, f"this {kind[:MOST_NAME_LENGTH]} block has no closing '}}'")

    def _statements(self) -> Iterator[tuple[str, str | None, int]]:
        """Yields (key, value, position). A block opens with (kind, None) and closes with ("}", None)."""
        position = 0
        while match := _STATEMENT.match(self.text, position):
            key, value, closing = match.groups()
            if key:
                yield key.lower(), value, match.start(1)
            elif closing:
                yield closing, None, match.start(3)
            else:
                return
            position = match.end()
        self._fail_syntax(position)

    def _convert(self, key: str, value: str, default: Value, position: int) -> Value:
        value = value.strip('"')
        if isinstance(default, str):
            return value[:MOST_NAME_LENGTH].strip().upper()
        if isinstance(default, bool):
            if value.lower() not in ("true", "false", "1", "0"):
                self._fail(position, f"{key} must be true or false, not {value[:20]!r}")
            return value.lower() in ("true", "1")
        try:
            number = _number(value)
        except ValueError:
            self._fail(position, f"{key} must be a number such as 64 or 0.5, not {value[:20]!r}")
        if key in _DISTANCES and not abs(number) <= MOST_DISTANCE:
            self._fail(position, f"{key} is {value[:20]}, but must lie between -{MOST_DISTANCE} and {MOST_DISTANCE}")
        if abs(number) <= _MOST_OTHER_NUMBER:
            return type(default)(number)
        if key in _REFERENCES:
            return _MOST_OTHER_NUMBER
        self.ignored += 1
        return default

    def _fail_syntax(self, position: int) -> NoReturn:
        """Retraces a statement that did not match, piece by piece, to say what it lacks."""
        for pattern, wanted in _EXPECTED:
            gap = _SKIP.match(self.text, position)
            start = gap.end() if gap else position
            if self.text.startswith("/*", start):
                self._fail(start, "this comment is never closed")
            if (match := pattern.match(self.text, start)) is None:
                rest = self.text[start : start + 20].partition("\n")[0]
                found = repr(rest) if rest else "the end of the text"
                self._fail(start if pattern.pattern == _KEY else position, f"expected {wanted}, but found {found}")
            position = match.end()
        self._fail(position, "this is not UDMF")

    def _fail(self, position: int, cause: str) -> NoReturn:
        line = self.text.count("\n", 0, position) + 1
        raise JaxworldValueError(f"{self.place}, TEXTMAP line {line}: {cause}.") from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        lowered = text.lower()
        # How Windows programs print numbers that are not finite.
        if "#in" in lowered or "nan" in lowered:
            return math.nan
        if "0x" not in lowered:
            raise
    whole = int(text, 16)
    return float(whole) if whole.bit_length() < 64 else math.inf
