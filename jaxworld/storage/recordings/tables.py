"""A CSV or JSON table as columns, however it was typed or saved."""

import decimal
import itertools
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.core.errors import JaxworldError
from jaxworld.storage.atomic import os_errors
from jaxworld.storage.recordings.table_syntax import MAX_COLUMNS, csv_rows, json_rows

MAX_TABLE_BYTES = 2**26
MAX_CELLS = 2**24

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_ABSENT = ("-", "na", "n/a", "nan", "none", "null")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_PADDED = re.compile(r"[+-]?0\d")  # such as 007, which is a label
_EXACT_WHOLE = 2**53  # up to here a float64 holds every whole number
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


@dataclass(frozen=True)
class TypedTable:
    path: Path
    places: list[str]  # of each row, such as "line 3"
    columns: dict[str, list[str]]  # by names in lower case, with _ between words

    def error(self, row: int, name: str, cause: str) -> JaxworldError:
        return JaxworldError(f"{self.path}, {self.places[row]}: {name} is {self.columns[name][row]!r:.40}, {cause}")

    def numbers(self, name: str, blank: float | None = None, largest: float = 1e30) -> np.ndarray:
        """`blank` stands for an empty cell, which is otherwise an error."""
        values = np.empty(len(self.places))
        for row, cell in enumerate(self.columns[name]):
            text = cell.casefold().replace("\u2212", "-")
            if blank is not None and (not text or (math.isnan(blank) and text in _ABSENT)):
                values[row] = blank
                continue
            if (mark := _AMBIGUOUS.fullmatch(text)) and (mark[1] == ",") != self._has_decimal_commas:
                raise self.error(row, name, f"in which {mark[1]!r} may mark decimals or thousands")
            values[row] = value = _as_number(text)
            if not abs(value) <= largest:
                raise self.error(row, name, "not a number" if math.isnan(value) else f"and the limit is {largest:g}")
        return values

    def exactly(self, name: str) -> np.ndarray:
        """A column as float64 or else int64 if that keeps every cell, and otherwise as text."""
        cells = self.columns[name]
        texts = np.array(cells, object)
        try:
            values = self.numbers(name, blank=math.nan, largest=math.inf)
        except JaxworldError:
            return texts
        written = {cell.casefold() for cell in cells} - {"", *_ABSENT}
        if written <= _TRUTHS.keys() | {"0", "1"}:
            return values
        if any(cell in _TRUTHS or _PADDED.match(cell) for cell in written):
            return texts
        if all(map(_WHOLE.fullmatch, cells)) and _EXACT_WHOLE < max(abs(int(cell)) for cell in cells) < 2**63:
            return np.array([int(cell) for cell in cells], np.int64)
        return values if all(map(_fits_float, written)) else texts

    @cached_property
    def _has_decimal_commas(self) -> bool:
        cells = itertools.chain.from_iterable(self.columns.values())
        return any(_DECIMAL_COMMA.fullmatch(cell) and not _GROUPED.fullmatch(cell) for cell in cells)


def read_table(path: Path, is_known: Callable[[str], bool], is_number: Callable[[str], bool]) -> TypedTable:
    """Both functions take a column's name. The known ones show a CSV's header and separator."""
    text = _read_text(path)
    if not text.strip():
        raise JaxworldError(f"{path}: the file is empty")
    is_json = path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\{|\[\s*[]{["\d])', text)
    rows = json_rows(path, text) if is_json else csv_rows(path, text, is_known, is_number)
    places, cells = [], []
    names: dict[str, None] = {}
    for place, row in rows:
        places.append(place)
        cells.append(row)
        names |= dict.fromkeys(row)
        if len(names) > MAX_COLUMNS or len(names) * len(cells) > MAX_CELLS:
            raise JaxworldError(f"{path}: a table may have {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells at most")
    if not cells:
        raise JaxworldError(f"{path}: the table has no rows")
    return TypedTable(path, places, {name: [_as_text(row.get(name)) for row in cells] for name in names})


def _plain_number(text: str) -> str:
    """With a decimal point, and no marks between thousands."""
    text = text.replace("\u2212", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        return text.replace(",", ".")
    return text.replace(",", "") if _GROUPED.fullmatch(text) else text


def _as_number(text: str) -> float:
    if text in _TRUTHS:
        return _TRUTHS[text]
    try:
        return math.nan if "_" in text else float(_plain_number(text))  # Python would read 1_0 as 10
    except ValueError:
        return math.nan


def _fits_float(text: str) -> bool:
    """Whether the nearest float64 has all the digits that are written."""
    written, value = decimal.Decimal(_plain_number(text)), float(_plain_number(text))
    if not written.is_finite():
        return True
    digits = len(written.as_tuple().digits)
    return written in (decimal.Decimal(repr(value)), decimal.Decimal(f"{value:.{digits - 1}e}"))


def _as_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _read_text(path: Path) -> str:
    with os_errors(path, "read"):
        if not path.is_file():
            raise JaxworldError(f"{path}: no such table")
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise JaxworldError(f"{path}: the table is too large; the limit is {MAX_TABLE_BYTES // 2**20} MB")
        data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\r+\n?", "\n", text.rstrip("\0\x1a").replace("\ufeff", ""))
    if "\0" in text:
        raise JaxworldError(f"{path}: this is not a text file. Save the table as CSV or JSON.")
    return text
