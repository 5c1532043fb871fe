"""The rows in the text of a CSV or JSON table."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxworld.core.errors import JaxworldError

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
        raise JaxworldError(f"{path}: no header names a known column. docs/recordings.md lists them.")
    if twice := [name for index, name in enumerate(names[: MAX_COLUMNS + 1]) if name and name in names[:index]]:
        raise JaxworldError(f"{path}, line {start + 1}: two columns are named {twice[0]}")
    reader, width = _reader(lines[start + 1 :], separator), max(index + 1 for index, name in enumerate(names) if name)
    try:
        for cells in reader:
            place = f"line {start + 1 + reader.line_num}"
            if not "".join(cells).strip() or _is_header(cells, names):
                continue
            if cells[0].startswith("#") and (is_number(names[0]) or len(cells) < width):  # or it may be a row's text
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise JaxworldError(f"{path}, {place}: it has {len(cells)} cells, and the header has {width}")
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise JaxworldError(f"{path}, line {start + 1 + reader.line_num}: {error}") from error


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
                raise JaxworldError(f'{path}, {place}: expected an object such as {{"forward": 1}}, not {row!r:.40}')
            yield place, shared | dict(_leaves(row, ""))
    except json.JSONDecodeError as error:
        raise JaxworldError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise JaxworldError(f"{path}: not a table: {error}") from error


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
