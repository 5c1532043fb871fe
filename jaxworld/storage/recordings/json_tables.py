"""Reads the rows of a JSON table: a list of rows, rows keyed by frame, a dict of columns, or one row on each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.recordings.cells import Row, normalise_name

_NOT_SPACE = re.compile(r"\S")


def read_json_rows(path: Path, text: str) -> Iterator[Row]:
    """Yields each row with its nested values flattened. `path` is for error messages."""
    try:
        rows, constants = _find_rows(_decode(text))
        for location, row in rows:
            if not isinstance(row, dict):
                raise JaxworldValueError(
                    f'{path}, {location}: expected an object such as {{"forward": 1}}, not {row!r:.40}'
                )
            yield location, constants | dict(_flatten(row, ""))
    except JaxworldError:
        raise
    except json.JSONDecodeError as error:
        raise JaxworldValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise JaxworldValueError(f"{path}: not a table: {error}") from error


def _decode(text: str) -> Any:
    """Decodes one JSON value, or JSON Lines as a list. Floats stay text, so that they keep every digit."""
    decoder = json.JSONDecoder(object_pairs_hook=_normalise_keys, parse_float=str)
    values = []
    end = 0
    while first_character := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, first_character.start())
        values.append(value)
    return values[0] if len(values) == 1 else values


def _normalise_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        name = normalise_name(key)
        if name in result:
            raise ValueError(f"an object has {key!r:.40} twice")
        result[name] = value
    return result


def _find_rows(value: Any) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Returns the rows with their locations, and the scalars beside them, which hold for every row."""
    if isinstance(value, list):
        return [(f"row {number}", row) for number, row in enumerate(value, 1)], {}
    if all(key.isdecimal() for key in value):  # rows keyed by frame
        rows = []
        for key in sorted(value, key=int):
            row = {"frame": key} | value[key] if isinstance(value[key], dict) else value[key]
            rows.append((f'entry "{key}"', row))
        return rows, {}

    constants = {name: item for name, item in value.items() if not isinstance(item, list | dict)}
    containers = {name: item for name, item in value.items() if name not in constants}
    tables = [item for item in containers.values() if _holds_objects(item)]
    if len(tables) == 1:  # the rows are under one key
        return _find_rows(tables[0])[0], constants
    if not containers:
        return [("row 1", constants)], {}

    lengths = {len(item) if isinstance(item, list) else None for item in containers.values()}
    if len(lengths) > 1 or None in lengths:
        raise ValueError("expected a list of rows, rows keyed by frame, or columns of one length")
    transposed = [dict(zip(containers, cells, strict=True)) for cells in zip(*containers.values(), strict=True)]
    return _find_rows(transposed)[0], constants


def _holds_objects(container: list[Any] | dict[str, Any]) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return isinstance(next(iter(items), None), dict)


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields a column for each scalar. For example, {"pos": [1, 2]} gives pos_0 and pos_1."""
    if not isinstance(value, list | dict):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flatten(item, f"{name}_{key}" if name else str(key))
