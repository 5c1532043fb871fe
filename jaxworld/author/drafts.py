"""The world file that a model starts from, and that file with a change made to it."""

import copy
import os
import tomllib
from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from jaxworld.author.privacy import files_of
from jaxworld.author.replies import FILE_KEYS, GAME_KEYS, Change, found_at
from jaxworld.config.files import SCENARIO_PREFIX, find_file, read_text
from jaxworld.config.layers import Layer, stack
from jaxworld.config.toml_scanner import outline
from jaxworld.errors import JaxworldValueError, match_name, warn
from jaxworld.storage.pretrained import find_model_source, pretrained_names
from jaxworld.worlds.catalogue import GAMES, find_entry
from jaxworld.worlds.sources import open_source
from jaxworld.worlds.spec import FORMAT_VERSION, Key

ROOM = Path(__file__).with_name("room.toml")


@dataclass(frozen=True)
class Draft:
    text: str  # with comments, and keys in lower case
    tables: dict[str, Any]  # what that text says, or is to say once it is written out
    folder: Path  # to which its paths are relative
    whole: dict[str, Any] | None = None  # an edited world with all that it extends, and no paths
    files: tuple[Path, ...] = ()  # that it is made from

    @classmethod
    def new(cls, description: str) -> "Draft":
        text = ROOM.read_text(encoding="utf-8")
        return cls(text, tomllib.loads(text) | {"description": description}, ROOM.parent)

    @classmethod
    def open(cls, name: str) -> "Draft":
        """A world file is copied, and any other source is extended."""
        entry, whole = find_entry(name), open_source(name).spec.model_dump(mode="json", exclude_unset=True)
        for key in (*FILE_KEYS, *GAME_KEYS, ("extends",), ("version",), ("terrain", "levels")):
            for _, table in found_at(whole, key[:-1]):
                table.pop(key[-1], None)
        if entry.format != "toml":
            return cls("", {"version": FORMAT_VERSION, "extends": entry.name}, Path(), whole, tuple(files_of(name)))
        text = outline(read_text(Path(entry.file)), entry.file)[0].rstrip("\n") + "\n"
        return cls(text, tomllib.loads(text), Path(entry.file).parent, whole, tuple(files_of(name)))

    def changed(self, change: Change) -> "Draft":
        """As if the change extended this file. A new world that extends another leaves the room behind."""
        tables = copy.deepcopy(self.tables)
        if self.whole is None and "extends" in change.tables:
            tables = {key: tables[key] for key in ("version", "description")}
        for path in dict.fromkeys(change.remove):
            _remove(tables, path)
        tables = stack(Layer(tables), Layer(copy.deepcopy(change.tables))).tables
        tables = {key: value for key, value in tables.items() if value not in ([], {}) or self.tables.get(key) == value}
        if tables == self.tables:
            raise JaxworldValueError("the answer changes nothing in the world")
        return replace(self, tables=tables)

    def written(self, folder: Path | None) -> str:
        """Its text for a file in `folder`, or with None for one anywhere. Comments stay where they can."""
        tables = _moved(self.tables, self.folder, folder)
        try:
            text = _rewritten(self.text, tables)
            if tomllib.loads(text) == tables:
                return text
        except (ValueError, tomlkit.exceptions.TOMLKitError):
            pass
        # tomlkit can misplace a key in a table that is written in several parts.
        warn("the file's layout cannot hold this change, so it is laid out afresh, without its comments")
        return _rewritten("", tables)


def _remove(tables: dict[str, Any], path: str) -> None:
    """A rule goes by its name, spawns by their kind, and any other key by its dotted path."""
    where = f"remove {path[:80]!r} (only what this file itself sets can be removed)"
    section, _, rest = path.partition(".")
    section = match_name(section, tables, "key", where)
    if section in ("rules", "spawns") and rest:
        entries = tables[section]
        labels = [
            entry.get("name" if section == "rules" else "kind", f"rule{n + 1}") for n, entry in enumerate(entries)
        ]
        gone = match_name(rest, labels, section[:-1], where).casefold()
        tables[section] = [entry for entry, label in zip(entries, labels, strict=True) if label.casefold() != gone]
        return
    table, key = tables, section
    while rest:
        table = table[key] if isinstance(table[key], dict) else {}
        key, rest = (".", rest[2:]) if rest.startswith(".") else rest.partition(".")[::2]
        key = match_name(key, table, "key", where)
    del table[key]


def _moved(tables: dict[str, Any], old: Path, new: Path | None) -> dict[str, Any]:
    """Every path in them is the user's, since a change can hold none."""
    if new is not None and old.resolve() == new.resolve():
        return tables
    tables = copy.deepcopy(tables)
    for pattern in (("extends",), *GAME_KEYS, ("terrain", "vox"), ("stages", "*"), ("stages", "*", "model")):
        for key, written in found_at(tables, pattern):
            if isinstance(written, str) and (path := _file_of(key, written, old)):
                ((_, table),) = found_at(tables, key[:-1])
                table[key[-1]] = _relative(path.resolve(), new)
    return tables


def _file_of(key: Key, written: str, folder: Path) -> Path | None:
    """None for a name, or a path that holds from anywhere."""
    name = written.strip().casefold()
    if name.startswith((SCENARIO_PREFIX, "~")) or Path(written).is_absolute():
        return None
    if key[0] == "extends":
        return None if (entry := find_entry(written, folder)).built_in else Path(entry.file)
    if key[0] == "stages":
        return None if (source := find_model_source(written, folder)) in pretrained_names() else Path(source)
    return None if name in GAMES else find_file(written, folder)


def _relative(path: Path, folder: Path | None) -> str:
    if folder is None or path.anchor != folder.resolve().anchor:
        return path.as_posix()
    relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
    return relative if "." in relative else f"./{relative}"  # a bare word could be a built-in name


def _rewritten(text: str, tables: dict[str, Any]) -> str:
    document = tomlkit.parse(text)
    _update(document, tomllib.loads(text), tables, ())
    return tomlkit.dumps(document).strip("\n") + "\n"


def _update(node: MutableMapping[str, Any], old: dict[str, Any], new: dict[str, Any], key: Key) -> None:
    """Touches only what differs."""
    for name in old.keys() - new.keys():
        del node[name]
    for name, value in new.items():
        before = old.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            _update(node[name], before, value, (*key, name))
        elif value == before and isinstance(value, bool) == isinstance(before, bool):
            continue
        elif before and value and isinstance(node[name], tomlkit.items.AoT):
            _update_entries(node[name], before, value, (*key, name))
        else:
            node[name] = _item(value, (*key, name), isinstance(node, tomlkit.items.InlineTable))


def _update_entries(entries: Any, old: list[dict[str, Any]], new: list[dict[str, Any]], key: Key) -> None:
    """Rules and spawns are only removed, replaced under their name, or appended."""
    old, place = list(old), 0
    while place < len(old):
        wanted = new[place] if place < len(new) else {}
        if old[place] == wanted or ("name" in wanted and wanted["name"] == old[place].get("name")):
            _update(entries[place], old[place], wanted, (*key, place))
            place += 1
        else:
            del entries[place], old[place]
    for entry in new[place:]:
        entries.append(_item(entry, (*key, place), False))


def _item(value: Any, key: Key, inline: bool) -> Any:
    """The first two levels of tables get headers, and so does each rule and spawn."""
    if key == ("terrain", "grid"):
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        return tomlkit.value(f'"""\n{escaped}"""')  # TOML drops this first newline
    if isinstance(value, dict):
        inline = inline or len(key) > 2
        holds_tables = bool(value) and key in (("kinds",), ("weapons",), ("specials",))
        table = tomlkit.inline_table() if inline else tomlkit.table(holds_tables)
        for name, item in value.items():
            table[name] = _item(item, (*key, name), inline)
        return table
    if value and key in (("rules",), ("spawns",)):
        entries = tomlkit.aot()
        for index, entry in enumerate(value):
            entries.append(_item(entry, (*key, index), False))
        return entries
    return value
