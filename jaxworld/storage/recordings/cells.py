"""A table of text cells, and how its cells are parsed as numbers."""

import decimal
import itertools
import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldValueError

Row = tuple[str, dict[str, Any]]  # its location in the file, such as "line 3", and its cells by column name

_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING_VALUES = ("-", "na", "n/a", "nan", "none", "null")
_UNICODE_MINUS = "\u2212"
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?")  # 1,5
_THOUSANDS_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")  # 1,234.5
_AMBIGUOUS_MARK = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 or 1.234
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_ZERO_PADDED = re.compile(r"[+-]?0\d")  # such as 007, which is a label
_MAX_EXACT_INTEGER = 2**53  # up to here, a float64 holds every integer


def normalise_name(name: str) -> str:
    """Returns a column's name in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")[:100]


@dataclass(frozen=True)
class Table:
    """The cells of a CSV or JSON table, as text."""

    path: Path
    locations: list[str]  # of each row in the file, such as "line 3"
    columns: dict[str, list[str]]  # by normalised name

    def __len__(self) -> int:
        return len(self.locations)

    def cell_error(self, row: int, name: str, cause: str) -> JaxworldValueError:
        """Returns an error that gives a cell's location and content, followed by `cause`."""
        cell = self.columns[name][row]
        return JaxworldValueError(f"{self.path}, {self.locations[row]}: {name} is {cell!r:.40}, {cause}")

    def parse_numbers(self, name: str, blank: float | None = None, limit: float = 1e30) -> np.ndarray:
        """Parses a column as float64. Words such as "true" and "no" count as 1 and 0.

        Args:
            name: The column.
            blank: The value of an empty cell, which is otherwise an error. With NaN, "n/a" and the like count as empty.
            limit: The largest magnitude that is allowed.
        """
        values = np.empty(len(self))
        for row, cell in enumerate(self.columns[name]):
            text = cell.casefold().replace(_UNICODE_MINUS, "-")
            if blank is not None and (not text or (math.isnan(blank) and text in _MISSING_VALUES)):
                values[row] = blank
                continue
            ambiguous = _AMBIGUOUS_MARK.fullmatch(text)
            if ambiguous and ambiguous[1] != self._decimal_mark:
                raise self.cell_error(row, name, f"in which {ambiguous[1]!r} may mark decimals or thousands")
            value = _parse_number(text)
            if math.isnan(value):
                raise self.cell_error(row, name, "not a number")
            if abs(value) > limit:
                raise self.cell_error(row, name, f"and the limit is {limit:g}")
            values[row] = value
        return values

    def parse_losslessly(self, name: str) -> np.ndarray:
        """Parses a column as float64 or int64 if that changes no cell, and otherwise keeps it as text."""
        cells = self.columns[name]
        texts = np.array(cells, object)
        try:
            values = self.parse_numbers(name, blank=math.nan, limit=math.inf)
        except JaxworldValueError:
            return texts
        distinct = {cell.casefold() for cell in cells} - {"", *_MISSING_VALUES}
        if distinct <= _BOOLEANS.keys() | {"0", "1"}:
            return values
        if any(cell in _BOOLEANS or _ZERO_PADDED.match(cell) for cell in distinct):
            return texts
        if all(map(_INTEGER.fullmatch, cells)) and _MAX_EXACT_INTEGER < max(abs(int(cell)) for cell in cells) < 2**63:
            return np.array([int(cell) for cell in cells], np.int64)
        return values if all(map(_fits_float64, distinct)) else texts

    @cached_property
    def _decimal_mark(self) -> str:
        """A comma if some cell can only be read with a decimal comma, and otherwise a point."""
        for cell in itertools.chain.from_iterable(self.columns.values()):
            if _DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS_COMMAS.fullmatch(cell):
                return ","
        return "."


def _normalise_number(text: str) -> str:
    """Rewrites a number with a decimal point and without thousands separators."""
    text = text.replace(_UNICODE_MINUS, "-")
    if _DECIMAL_COMMA.fullmatch(text):
        return text.replace(",", ".")
    return text.replace(",", "") if _THOUSANDS_COMMAS.fullmatch(text) else text


def _parse_number(text: str) -> float:
    """Returns NaN for what is not a number."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if "_" in text:  # Python would read 1_0 as 10
        return math.nan
    try:
        return float(_normalise_number(text))
    except ValueError:
        return math.nan


def _fits_float64(text: str) -> bool:
    """Returns whether the nearest float64 has all the digits of the text."""
    text = _normalise_number(text)
    exact = decimal.Decimal(text)
    if not exact.is_finite():
        return True
    value = float(text)
    digits = len(exact.as_tuple().digits)
    return exact in (decimal.Decimal(repr(value)), decimal.Decimal(f"{value:.{digits - 1}e}"))
