"""A model's reply to a checked change: a part of a world file, and what to remove."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxworld.config.toml_scanner import MAX_NESTING
from jaxworld.config.validation import check_tables
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.worlds.catalogue import GAMES, list_worlds
from jaxworld.worlds.spec import Key

MAX_ANSWER = 2**16  # characters
MAX_GRID_SIDE = 64
# The most that a model may ask for: of a number, or of the entries in a list or table. "*" is any name or index.
LIMITS: dict[Key, int] = {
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
FILE_KEYS: tuple[Key, ...] = (("stages",), ("terrain", "vox"))  # those that can only name files
GAME_KEYS: tuple[Key, ...] = (("terrain", "wad"), ("terrain", "iwad"))


class Change(NamedTuple):
    tables: dict[str, Any]  # in the shape of a world file
    remove: list[str]  # such as "rules.eat"

    @property
    def kinds(self) -> list[str]:
        """Those that it defines, places or has rules for."""
        named = [rule.get(key, []) for rule in self.tables.get("rules", []) for key in ("each", "other")]
        named += [spawn["kind"] for spawn in self.tables.get("spawns", []) if spawn.get("count", 1)]
        names = [name for some in named for name in ([some] if isinstance(some, str) else some)]
        return sorted({name.strip().casefold() for name in [*self.tables.get("kinds", {}), *names]})


def read_change(reply: str) -> Change:
    """Reads no file, and refuses a change that would make `jw.make` read one."""
    tables = _tidied(_object_in(reply), ())
    remove = tables.pop("remove", [])
    if not isinstance(remove, list) or not all(isinstance(path, str) for path in remove):
        raise JaxworldValueError('`remove` must be a list of paths, such as ["rules.eat", "spawns.berry"]')
    checked = check_tables(tables, place_of)
    _refuse_files(tables)
    _refuse_sizes(checked)
    return Change(tables, remove)


def place_of(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:40]}" for part in key)[1:] or "the answer"


def _object_in(reply: str) -> dict[str, Any]:
    """Where the server does not enforce the schema, thoughts, prose and a code fence may surround it."""
    text = reply.rpartition("</think>")[2]
    if len(text) > MAX_ANSWER:
        raise JaxworldValueError(f"the answer has {len(text):,} characters; the limit is {MAX_ANSWER:,}")
    fence = None if text.lstrip().startswith("{") else re.search(r"```(?:json)?\s*(?=\{)", text, re.I)
    if (start := fence.end() if fence else text.find("{")) < 0:
        raise JaxworldValueError("the answer holds no JSON object")
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)[0]
    except RecursionError:
        raise JaxworldValueError(f"the answer is nested too deeply; the limit is {MAX_NESTING}") from None
    except ValueError as error:
        raise JaxworldValueError(f"the answer is not valid JSON: {error}") from None


def _tidied(value: Any, key: Key) -> Any:
    """Keys go to lower case, as a file's do, and a null is as if left out."""
    if len(key) > MAX_NESTING:
        raise JaxworldValueError(f"the answer is nested too deeply; the limit is {MAX_NESTING}")
    if isinstance(value, dict):
        names = {
            _tidied(name, key) if key == ("terrain", "legend") else _tidied(name, key).lower(): name for name in value
        }
        return {name: _tidied(value[old], (*key, name)) for name, old in names.items() if value[old] is not None}
    if isinstance(value, list):
        return [_tidied(item, (*key, index)) for index, item in enumerate(value)]
    if isinstance(value, str) and re.search(
        "[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff]", value.replace("\r\n", "\n")
    ):
        raise JaxworldValueError(f"{place_of(key)}: text cannot hold control characters")
    return value.replace("\r\n", "\n") if isinstance(value, str) else value


def _refuse_files(tables: dict[str, Any]) -> None:
    """A name is written back in its known spelling, so that it cannot also be a path."""
    for pattern in FILE_KEYS:
        for key, _ in found_at(tables, pattern):
            raise JaxworldValueError(f"{place_of(key)}: this key names files, and an answer cannot. Leave it out.")
    for pattern in GAME_KEYS:
        for key, name in found_at(tables, pattern):
            tables["terrain"][key[-1]] = match_name(name, GAMES, "game (an answer cannot name a file):", place_of(key))
    if "extends" in tables:
        known = [*list_worlds(), *(f"{game}/{name}" for game, maps in GAMES.items() for name in maps)]
        tables["extends"] = match_name(tables["extends"], known, "world (an answer cannot name a file):", "extends")


def _refuse_sizes(tables: dict[str, Any]) -> None:
    for pattern, most in LIMITS.items():
        for key, value in found_at(tables, pattern):
            size = len(value) if isinstance(value, list | dict) else 1 if isinstance(value, str) else value
            if size > most:
                raise JaxworldValueError(f"{place_of(key)}: {size:,} is too many; the limit for an answer is {most:,}")
    rows = tables.get("terrain", {}).get("grid", "").split()
    if max([len(rows), *map(len, rows)]) > MAX_GRID_SIDE:
        raise JaxworldValueError(f"terrain.grid: the limit for an answer is {MAX_GRID_SIDE} cells a side")


def found_at(value: Any, pattern: Key, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if not pattern:
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if pattern[0] in ("*", name):
                yield from found_at(item, pattern[1:], (*key, name))
