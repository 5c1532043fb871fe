"""Parses a model's reply into a checked change of a world file. A reply is untrusted, and may never name a file."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxworld.config.tables import KeyPath
from jaxworld.config.toml_scanner import MAX_NESTING
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.worlds.catalogue import GAMES, list_worlds
from jaxworld.worlds.spec import validate_world_tables

MAX_ANSWER_LENGTH = 2**16  # characters
MAX_GRID_SIDE = 64
# The largest number, or the longest list or table, that a model may ask for. "*" is any name or index.
LIMITS: dict[KeyPath, int] = {
    ("terrain", "cell"): 256,
    ("terrain", "size"): 128,
    ("terrain", "levels"): 256,
    ("terrain", "map"): 4,
    ("terrain", "textures"): 128,
    ("terrain", "edit_chunks"): 1024,
    ("kinds",): 32,
    ("kinds", "*", "slots"): 256,
    ("spawns",): 32,
    ("spawns", "*", "count"): 256,
    ("rules",): 32,
}
FILE_KEYS: tuple[KeyPath, ...] = (("stages",), ("terrain", "vox"))  # these can only name files
GAME_KEYS: tuple[KeyPath, ...] = (("terrain", "wad"), ("terrain", "iwad"))  # these name a file or a built-in game

_CODE_FENCE = re.compile(r"```(?:json)?\s*(?=\{)", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff]")


class Change(NamedTuple):
    """What a model wants to change in a world file."""

    tables: dict[str, Any]  # to merge in, in the shape of a world file
    remove: list[str]  # dotted paths to delete first, such as "rules.eat"

    @property
    def kinds(self) -> list[str]:
        """The kinds that it defines, spawns or has rules for."""
        names = list(self.tables.get("kinds", {}))
        for rule in self.tables.get("rules", []):
            for key in ("each", "other"):
                value = rule.get(key, [])
                names += [value] if isinstance(value, str) else value
        names += [spawn["kind"] for spawn in self.tables.get("spawns", []) if spawn.get("count", 1)]
        return sorted({name.strip().casefold() for name in names})


def parse_change(reply: str) -> Change:
    """Parses and checks a reply. It reads no file, and refuses a change that would make `jw.make` read one."""
    tables = _normalise(_extract_json_object(reply), ())
    remove = tables.pop("remove", [])
    if not isinstance(remove, list) or not all(isinstance(path, str) for path in remove):
        raise JaxworldValueError('`remove` must be a list of paths, such as ["rules.eat", "spawns.berry"]')
    validated = validate_world_tables(tables, format_key)
    _forbid_file_names(tables)
    _check_limits(validated)
    return Change(tables, remove)


def strip_reasoning(reply: str) -> str:
    """Returns what follows a reasoning model's <think> block."""
    return reply.rpartition("</think>")[2]


def format_key(key: KeyPath) -> str:
    """Formats a key for the model, as in "rules[0].when"."""
    parts = [f"[{part}]" if isinstance(part, int) else f".{part[:40]}" for part in key]
    return "".join(parts)[1:] or "the answer"


def find_matches(value: Any, pattern: KeyPath, prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the key and value of each match of `pattern` in nested tables. "*" matches any name or index."""
    if not pattern:
        yield prefix, value
    elif isinstance(value, dict | list):
        for name, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if pattern[0] in ("*", name):
                yield from find_matches(item, pattern[1:], (*prefix, name))


def _extract_json_object(reply: str) -> dict[str, Any]:
    """If the server does not enforce the schema, reasoning, prose and a code fence may surround the object."""
    text = strip_reasoning(reply)
    if len(text) > MAX_ANSWER_LENGTH:
        raise JaxworldValueError(f"the answer has {len(text):,} characters; the limit is {MAX_ANSWER_LENGTH:,}")
    fence = None if text.lstrip().startswith("{") else _CODE_FENCE.search(text)
    start = fence.end() if fence else text.find("{")
    if start < 0:
        raise JaxworldValueError("the answer holds no JSON object")
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)[0]
    except RecursionError:
        raise JaxworldValueError(f"the answer is nested too deeply; the limit is {MAX_NESTING}") from None
    except ValueError as error:
        raise JaxworldValueError(f"the answer is not valid JSON: {error}") from None


def _normalise(value: Any, key: KeyPath) -> Any:
    """Puts keys in lower case, as a file's are, drops nulls, and refuses control characters."""
    if len(key) > MAX_NESTING:
        raise JaxworldValueError(f"the answer is nested too deeply; the limit is {MAX_NESTING}")
    if isinstance(value, dict):
        keeps_case = key == ("terrain", "legend")  # its keys are the grid's characters
        items = {}
        for name, item in value.items():
            name = _normalise(name, key)
            items[name if keeps_case else name.lower()] = item
        return {name: _normalise(item, (*key, name)) for name, item in items.items() if item is not None}
    if isinstance(value, list):
        return [_normalise(item, (*key, index)) for index, item in enumerate(value)]
    if isinstance(value, str):
        value = value.replace("\r\n", "\n")
        if _CONTROL_CHARACTER.search(value):
            raise JaxworldValueError(f"{format_key(key)}: text cannot hold control characters")
    return value


def _forbid_file_names(tables: dict[str, Any]) -> None:
    """Allows only built-in names. Each is rewritten in its exact spelling, so that it cannot also be a path."""
    for pattern in FILE_KEYS:
        for key, _ in find_matches(tables, pattern):
            raise JaxworldValueError(f"{format_key(key)}: this key names files, and an answer cannot. Leave it out.")
    for pattern in GAME_KEYS:
        for key, name in find_matches(tables, pattern):
            game = match_name(str(name), GAMES, "game (an answer cannot name a file):", format_key(key))
            tables["terrain"][key[-1]] = game
    if "extends" in tables:
        known = [*list_worlds(), *(f"{game}/{name}" for game, maps in GAMES.items() for name in maps)]
        tables["extends"] = match_name(tables["extends"], known, "world (an answer cannot name a file):", "extends")


def _check_limits(tables: dict[str, Any]) -> None:
    for pattern, limit in LIMITS.items():
        for key, value in find_matches(tables, pattern):
            if isinstance(value, str):  # one name in place of a list
                continue
            size = len(value) if isinstance(value, list | dict) else value
            if size > limit:
                raise JaxworldValueError(
                    f"{format_key(key)}: {size:,} is too many; the limit for an answer is {limit:,}"
                )
    grid = tables.get("terrain", {}).get("grid", "")
    if not isinstance(grid, str):
        raise JaxworldValueError("terrain.grid: an answer has one grid, as text")
    rows = grid.split()
    if max([len(rows), *map(len, rows)]) > MAX_GRID_SIDE:
        raise JaxworldValueError(f"terrain.grid: the limit for an answer is {MAX_GRID_SIDE} cells a side")
