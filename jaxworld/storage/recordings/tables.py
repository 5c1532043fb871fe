"""Reads a table file. A CSV is read by the standard `csv` module, from the line that names the most known columns."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldFileNotFoundError, JaxworldValueError
from jaxworld.storage.atomic import wrap_os_errors
from jaxworld.storage.recordings.cells import Row, Table, normalise_name
from jaxworld.storage.recordings.json_tables import read_json_rows

MAX_TABLE_BYTES = 2**26
MAX_COLUMNS = 1024
MAX_CELLS = 2**24
_MAX_TITLE_LINES = 20
_MAX_HEADER_LENGTH = 2**16
_JSON_START = re.compile(r'\s*(\{|\[\s*[]{["\d])')


def read_table(path: Path, is_known: Callable[[str], bool], is_numeric: Callable[[str], bool]) -> Table:
    """Reads a CSV or JSON table.

    Args:
        path: The file.
        is_known: Whether a normalised column name is one that the caller expects. It identifies a CSV's header.
        is_numeric: Whether a column holds only numbers. If the first does, a row that starts with # is a comment.
    """
    text = _read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl") or _JSON_START.match(text)
    locations = []
    rows = []
    names: dict[str, None] = {}  # an ordered set
    for location, row in read_json_rows(path, text) if is_json else _read_csv_rows(path, text, is_known, is_numeric):
        locations.append(location)
        rows.append(row)
        names |= dict.fromkeys(row)
        if len(names) > MAX_COLUMNS or len(names) * len(rows) > MAX_CELLS:
            raise JaxworldValueError(
                f"{path}: a table may have {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells at most"
            )
    if not rows:
        raise JaxworldValueError(f"{path}: the table has no rows")
    return Table(path, locations, {name: [_as_text(row.get(name)) for row in rows] for name in names})


def _read_text(path: Path) -> str:
    """Decodes UTF-8, UTF-16 or Windows-1252, drops byte order marks, and makes every line end in a newline."""
    with wrap_os_errors(path, "read"):
        if not path.is_file():
            raise JaxworldFileNotFoundError(f"{path}: no such table")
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
    if not text.strip():
        raise JaxworldValueError(f"{path}: the file is empty")
    return text


def _read_csv_rows(
    path: Path, text: str, is_known: Callable[[str], bool], is_numeric: Callable[[str], bool]
) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    names, header_line, delimiter = _find_header(path, lines, is_known)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    width = max(number for number, name in enumerate(names, 1) if name)  # without trailing delimiters
    try:
        for cells in reader:
            location = f"line {header_line + reader.line_num}"
            is_blank = not "".join(cells).strip()
            # Files that were concatenated repeat the header.
            if is_blank or all(normalise_name(cell) == name for cell, name in zip(cells, names, strict=False)):
                continue
            if cells[0].startswith("#") and (is_numeric(names[0]) or len(cells) < width):
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise JaxworldValueError(f"{path}, {location}: it has {len(cells)} cells, and the header has {width}")
            yield location, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise JaxworldValueError(f"{path}, line {header_line + reader.line_num}: {error}") from error


def _find_header(path: Path, lines: list[str], is_known: Callable[[str], bool]) -> tuple[list[str], int, str]:
    """Returns the column names, the header's line number and the delimiter that give the most known columns."""
    non_blank = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first_lines = list(itertools.islice(non_blank, _MAX_TITLE_LINES))
    for delimiters in (",;\t|", " "):  # spaces are the last resort, since they also separate the words of a title
        headers = []
        for (number, line), delimiter in itertools.product(first_lines, delimiters):
            cells = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True))
            headers.append(([normalise_name(cell) for cell in cells], number, delimiter))
        names, number, delimiter = max(headers, key=lambda header: sum(map(is_known, header[0])))
        if any(map(is_known, names)):
            for index, name in enumerate(names[: MAX_COLUMNS + 1]):
                if name and name in names[:index]:
                    raise JaxworldValueError(f"{path}, line {number}: two columns are named {name}")
            return names, number, delimiter
    raise JaxworldValueError(f"{path}: no header names a known column. docs/recordings.md lists them.")


def _as_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()
