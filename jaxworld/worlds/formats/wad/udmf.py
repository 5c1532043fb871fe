"""Reads maps in UDMF, the Universal Doom Map Format: blocks of `key = value;` in a TEXTMAP lump."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump
from jaxworld.worlds.formats.wad.tables import COLUMN_DEFAULTS, MapTable, MapTables, Value, check_row_count, count_note
from jaxworld.worlds.formats.wad.text_lumps import read_lump_text

MAX_COORDINATE = 32_768  # in either direction along any axis: the range of ZDoom's fixed-point numbers
MAX_NAME_LENGTH = 64

_MAX_INT32 = 2**31 - 1
_COORDINATE_KEYS = {"x", "y", "height", "heightfloor", "heightceiling"}
_INDEX_KEYS = {"v1", "v2", "sidefront", "sideback", "sector"}
_HEXEN_NAMESPACES = {"zdoom", "hexen", "vavoom", "dsda"}

# Possessive quantifiers never backtrack, and the first failed match ends the scan, so reading takes linear time.
_GAP = r"\s*+(?:(?://[^\n]*+|/\*.*?\*/)\s*+)*+"  # spaces and comments
_KEY = r"[A-Za-z_]\w*+"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^\s;{}="/]++'
# `key = value;`, `kind {`, `}` or the end of the text
_STATEMENT = re.compile(rf"{_GAP}(?:({_KEY}){_GAP}(?:={_GAP}({_VALUE}){_GAP};|\{{)|(\}})|\Z)", re.DOTALL)
_GAP_PATTERN = re.compile(_GAP, re.DOTALL)
_STATEMENT_PARTS = [
    (re.compile(pattern, re.DOTALL), description)
    for pattern, description in ((_KEY, "a name"), ("=", "'=' or '{'"), (_VALUE, "a value"), (";", "';'"))
]


# A key in lower case, a value and a position in the text. A block opens with (kind, None) and closes with ("}", None).
_Statement = tuple[str, str | None, int]


def read_udmf_map(place: str, lump: Lump) -> MapTables:
    """Reads a map from its TEXTMAP lump. `place` names the map in messages."""
    parser = _Parser(place, read_lump_text(lump))
    parser.parse()
    sectors = parser.table("sector")
    if parser.namespace == "doom":  # in that namespace ZDoom ignores its own extensions
        sectors.columns.pop("damageamount", None)
    return MapTables(
        format="udmf",
        hexen_numbering=parser.namespace in _HEXEN_NAMESPACES,
        vertices=parser.table("vertex"),
        lines=parser.table("linedef"),
        sides=parser.table("sidedef"),
        sectors=sectors,
        things=parser.table("thing"),
        repairs=count_note(parser.num_ignored_numbers, "huge or non-finite number{s} ignored"),
        namespace=parser.namespace,
    )


class _Parser:
    """Collects the known fields of the known kinds of block, and skips all others."""

    def __init__(self, place: str, text: str) -> None:
        self.place = place
        self.text = text
        self.namespace = ""
        self.num_ignored_numbers = 0
        self.num_rows = dict.fromkeys(COLUMN_DEFAULTS, 0)
        # By kind of block, then by field, then by row
        self.cells: dict[str, dict[str, dict[int, Value]]] = {kind: defaultdict(dict) for kind in COLUMN_DEFAULTS}

    def parse(self) -> None:
        statements = self._statements()
        for key, value, position in statements:
            if key == "}":
                self._fail(position, "this '}' closes no block")
            elif value is None:
                self._parse_block(key, position, statements)
            elif key == "namespace":
                self.namespace = value.strip('"').lower()

    def table(self, kind: str) -> MapTable:
        """Returns the blocks of one kind as a table, with defaults for the fields that a block leaves out."""
        num_rows = self.num_rows[kind]
        columns = {
            key: np.array([cells.get(row, COLUMN_DEFAULTS[kind][key]) for row in range(num_rows)])
            for key, cells in self.cells[kind].items()
        }
        return MapTable(kind, num_rows, columns)

    def _parse_block(self, kind: str, start: int, statements: Iterator[_Statement]) -> None:
        defaults = COLUMN_DEFAULTS.get(kind, {})
        row = self.num_rows.get(kind, 0)
        if defaults:
            self.num_rows[kind] += 1
            check_row_count(self.place, kind, row + 1)
        for key, value, position in statements:
            if key == "}":
                if kind in ("vertex", "thing") and not all(row in self.cells[kind][axis] for axis in "xy"):
                    self._fail(start, f"this {kind} needs both x and y")
                return
            if value is None:  # blocks do not nest
                break
            if key in defaults:
                self.cells[kind][key][row] = self._convert(key, value, defaults[key], position)
        self._fail(start, f"this {kind[:MAX_NAME_LENGTH]} block has no closing '}}'")

    def _statements(self) -> Iterator[_Statement]:
        position = 0
        while match := _STATEMENT.match(self.text, position):
            key, value, closing_brace = match.groups()
            if key:
                yield key.lower(), value, match.start(1)
            elif closing_brace:
                yield closing_brace, None, match.start(3)
            else:
                return
            position = match.end()
        self._fail_syntax(position)

    def _convert(self, key: str, value: str, default: Value, position: int) -> Value:
        """Converts a field's text to the type of its default."""
        value = value.strip('"')
        if isinstance(default, str):
            return value[:MAX_NAME_LENGTH].strip().upper()
        if isinstance(default, bool):
            if value.lower() not in ("true", "false", "1", "0"):
                self._fail(position, f"{key} must be true or false, not {value[:20]!r}")
            return value.lower() in ("true", "1")
        try:
            number = _parse_number(value)
        except ValueError:
            self._fail(position, f"{key} must be a number such as 64 or 0.5, not {value[:20]!r}")
        if key in _COORDINATE_KEYS and not abs(number) <= MAX_COORDINATE:
            self._fail(position, f"{key} is {value[:20]}, but must lie between -{MAX_COORDINATE} and {MAX_COORDINATE}")
        if abs(number) <= _MAX_INT32:
            return type(default)(number)
        if key in _INDEX_KEYS:
            return _MAX_INT32  # it refers to nothing, which is repaired later
        self.num_ignored_numbers += 1
        return default

    def _fail_syntax(self, position: int) -> NoReturn:
        """Matches a malformed statement again, part by part, to report what it lacks."""
        for pattern, description in _STATEMENT_PARTS:
            gap = _GAP_PATTERN.match(self.text, position)
            start = gap.end() if gap else position
            if self.text.startswith("/*", start):
                self._fail(start, "this comment is never closed")
            match = pattern.match(self.text, start)
            if match is None:
                rest = self.text[start : start + 20].partition("\n")[0]
                actual = repr(rest) if rest else "the end of the text"
                self._fail(
                    start if pattern.pattern == _KEY else position, f"expected {description}, but found {actual}"
                )
            position = match.end()
        self._fail(position, "this is not UDMF")

    def _fail(self, position: int, cause: str) -> NoReturn:
        line = self.text.count("\n", 0, position) + 1
        raise JaxworldValueError(f"{self.place}, TEXTMAP line {line}: {cause}.") from None


def _parse_number(text: str) -> float:
    """Parses a decimal or hexadecimal number, and raises `ValueError` for anything else."""
    try:
        return float(text)
    except ValueError:
        lowered = text.lower()
        if "#in" in lowered or "nan" in lowered:  # Windows programs print non-finite numbers as "-1.#IND" and the like
            return math.nan
        if "0x" not in lowered:
            raise
    integer = int(text, 16)
    return float(integer) if integer.bit_length() < 64 else math.inf
