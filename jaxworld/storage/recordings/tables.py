"""A CSV or JSON table as columns, however it was typed or saved.

MERGED: The rows in the text of a CSV or JSON table."""

import csv
import decimal
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import os_errors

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
        return JaxworldValueError(
            f"{self.path}, {self.places[row]}: {name} is {self.columns[name][row]!r:.40}, {cause}"
        )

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
        raise JaxworldValueError(f"{path}: the file is empty")
    is_json = path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\{|\[\s*[]{["\d])', text)
    rows = json_rows(path, text) if is_json else csv_rows(path, text, is_known, is_number)
    places, cells = [], []
    names: dict[str, None] = {}
    for place, row in rows:
        places.append(place)
        cells.append(row)
        names |= dict.fromkeys(row)
        if len(names) > MAX_COLUMNS or len(names) * len(cells) > MAX_CELLS:
            raise JaxworldValueError(
                f"{path}: a table may have {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells at most"
            )
    if not cells:
        raise JaxworldValueError(f"{path}: the table has no rows")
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
            raise JaxworldValueError(f"{path}: no such table")
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise JaxworldValueError(f"{path}: the table is too large; the limit is {MAX_TABLE_BYTES // 2**20} MB")
        data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\r+\n?", "\n", text.rstrip("\0\x1a").replace("\ufeff", ""))
    if "\0" in text:
        raise JaxworldValueError(f"{path}: this is not a text file. Save the table as CSV or JSON.")
    return text


Row = tuple[str, dict[str, Any]]  # where it is in the file, and its cells

MAX_COLUMNS = 1024

_SEPARATORS = ",;\t| "
_MOST_TITLE_ROWS = 20


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")[:100]


def csv_rows(path: Path, text: str, is_known: Callable[[str], bool], is_number: Callable[[str], bool]) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    filled = (number for number, line in enumerate(lines) if line.strip())
    headers = [
        ([_plain_name(cell) for cell in next(_reader([lines[number][:65536]], separator))], number, separator)
        for number in itertools.islice(filled, _MOST_TITLE_ROWS)
        for separator in _SEPARATORS
    ]

    def likeness(header: tuple[list[str], int, str]) -> tuple[bool, bool, int]:
        known = sum(map(is_known, header[0]))
        return known > 0, header[2] != " " or 2 * known > len(header[0]), known  # spaces also part a title's words

    names, start, separator = max(headers, key=likeness, default=([], 0, ","))
    if not any(map(is_known, names)):
        raise JaxworldValueError(f"{path}: no header names a known column. docs/recordings.md lists them.")
    if twice := [name for index, name in enumerate(names[: MAX_COLUMNS + 1]) if name and name in names[:index]]:
        raise JaxworldValueError(f"{path}, line {start + 1}: two columns are named {twice[0]}")
    reader, width = _reader(lines[start + 1 :], separator), max(index + 1 for index, name in enumerate(names) if name)
    try:
        for cells in reader:
            place = f"line {start + 1 + reader.line_num}"
            if not "".join(cells).strip() or _is_header(cells, names):
                continue
            if cells[0].startswith("#") and (is_number(names[0]) or len(cells) < width):  # or it may be a row's text
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise JaxworldValueError(f"{path}, {place}: it has {len(cells)} cells, and the header has {width}")
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise JaxworldValueError(f"{path}, line {start + 1 + reader.line_num}: {error}") from error


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Files that were joined repeat it."""
    return all(_plain_name(cell) == name for cell, name in zip(cells, names, strict=False))


def _reader(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def json_rows(path: Path, text: str) -> Iterator[Row]:
    try:
        rows, shared = _records(_documents(text))
        for place, row in rows:
            if not isinstance(row, dict):
                raise JaxworldValueError(
                    f'{path}, {place}: expected an object such as {{"forward": 1}}, not {row!r:.40}'
                )
            yield place, shared | dict(_leaves(row, ""))
    except json.JSONDecodeError as error:
        raise JaxworldValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise JaxworldValueError(f"{path}: not a table: {error}") from error


def _documents(text: str) -> Any:
    """One JSON value, or a list of them if each has a line."""
    decoder, gap, values, end = json.JSONDecoder(object_pairs_hook=_unique, parse_float=str), re.compile(r"\s*"), [], 0
    while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(text, start)
        values.append(value)
    return values[0] if len(values) == 1 else values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if (plain := _plain_name(name)) in found:
            raise ValueError(f"an object has {name!r:.40} twice")
        found[plain] = value
    return found


def _records(value: Any) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The rows, and the values beside them that hold for all."""
    if isinstance(value, list):
        return [(f"row {number}", row) for number, row in enumerate(value, 1)], {}
    if all(key.isdecimal() for key in value):
        rows = {key: {"frame": key} | row if isinstance(row, dict) else row for key, row in value.items()}
        return [(f'entry "{key}"', rows[key]) for key in sorted(rows, key=int)], {}
    shared = {name: item for name, item in value.items() if not isinstance(item, list | dict)}
    nested = {name: item for name, item in value.items() if name not in shared}
    tables = [item for item in nested.values() if _holds_objects(item)]
    if len(tables) == 1:
        return _records(tables[0])[0], shared
    if not nested:
        return [("row 1", shared)], {}
    lengths = {len(item) if isinstance(item, list) else None for item in nested.values()}
    if len(lengths) > 1 or None in lengths:
        raise ValueError("expected a list of rows, rows keyed by frame, or columns of one length")
    across = zip(*nested.values(), strict=True)
    return _records([dict(zip(nested, cells, strict=True)) for cells in across])[0], shared


def _holds_objects(value: list[Any] | dict[str, Any]) -> bool:
    return isinstance(next(iter(value.values() if isinstance(value, dict) else value), None), dict)


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """{"pos": [1, 2]} gives pos_0 and pos_1."""
    if not isinstance(value, list | dict):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, f"{name}_{key}" if name else str(key))
