"""A draft of a world file: applies a model's change to it, and writes it out with its comments kept."""

import copy
import os
import tomllib
from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from jaxworld.author.privacy import list_source_files
from jaxworld.author.replies import FILE_KEYS, GAME_KEYS, Change, find_matches
from jaxworld.config.files import SCENARIO_PREFIX, find_file, read_text
from jaxworld.config.tables import KeyPath
from jaxworld.config.toml_scanner import scan_toml
from jaxworld.errors import JaxworldValueError, match_name, warn
from jaxworld.storage.pretrained import find_model_source, pretrained_names
from jaxworld.worlds.catalogue import GAMES, resolve_source
from jaxworld.worlds.formats.world_file import Layer, stack_layers
from jaxworld.worlds.sources import open_source
from jaxworld.worlds.spec import FORMAT_VERSION

EMPTY_ROOM = Path(__file__).with_name("room.toml")

_KEYS_HIDDEN_FROM_MODEL = (*FILE_KEYS, *GAME_KEYS, ("extends",), ("version",), ("terrain", "levels"))
_PATH_KEYS = (
    ("extends",),
    *GAME_KEYS,
    ("terrain", "wad", "*"),
    ("terrain", "vox"),
    ("stages", "*"),
    ("stages", "*", "model"),
)


@dataclass(frozen=True)
class Draft:
    """A world file that is being changed."""

    text: str  # the original TOML, with its comments, and with keys in lower case
    tables: dict[str, Any]  # the content, with all changes so far
    folder: Path  # that its paths are relative to
    # What the model is shown of a world to edit: it and all that it extends, without paths. None for a new world.
    resolved_tables: dict[str, Any] | None = None
    files: tuple[Path, ...] = ()  # that it is made from

    @classmethod
    def new(cls, description: str) -> "Draft":
        """Starts a new world from an empty room."""
        text = EMPTY_ROOM.read_text(encoding="utf-8")
        return cls(text, tomllib.loads(text) | {"description": description}, EMPTY_ROOM.parent)

    @classmethod
    def open(cls, name: str) -> "Draft":
        """Starts from an existing world. A world file is copied, and any other source is extended."""
        entry = resolve_source(name)
        resolved = open_source(name).spec.model_dump(mode="json", exclude_unset=True)
        for key in _KEYS_HIDDEN_FROM_MODEL:
            for _, table in find_matches(resolved, key[:-1]):
                table.pop(key[-1], None)
        files = tuple(list_source_files(name))
        if entry.format != "toml":
            return cls("", {"version": FORMAT_VERSION, "extends": entry.name}, Path(), resolved, files)
        text = scan_toml(read_text(Path(entry.file)), entry.file)[0].rstrip("\n") + "\n"
        return cls(text, tomllib.loads(text), Path(entry.file).parent, resolved, files)

    def apply_change(self, change: Change) -> "Draft":
        """Returns the draft with a change applied. The change merges in as a file that extended this one would."""
        tables = copy.deepcopy(self.tables)
        if self.resolved_tables is None and "extends" in change.tables:  # the new world no longer needs the empty room
            tables = {key: tables[key] for key in ("version", "description")}
        for path in dict.fromkeys(change.remove):
            _remove(tables, path)
        tables = stack_layers(Layer(tables), Layer(copy.deepcopy(change.tables))).tables
        # Drop the sections that the change has left empty.
        tables = {key: value for key, value in tables.items() if value not in ([], {}) or self.tables.get(key) == value}
        if tables == self.tables:
            raise JaxworldValueError("the answer changes nothing in the world")
        return replace(self, tables=tables)

    def to_toml(self, folder: Path | None) -> str:
        """Returns the TOML for a file in `folder`, with comments kept where possible. With None, paths are absolute."""
        tables = _rebase_paths(self.tables, self.folder, folder)
        try:
            text = _edit_toml(self.text, tables)
            if tomllib.loads(text) == tables:
                return text
        except (ValueError, tomlkit.exceptions.TOMLKitError):
            pass
        # tomlkit can misplace a key in a table that is written in several parts.
        warn("the file's layout cannot hold this change, so it is laid out afresh, without its comments")
        return _edit_toml("", tables)


def _remove(tables: dict[str, Any], path: str) -> None:
    """Removes "rules.NAME", "spawns.KIND", or any other key by its dotted path."""
    where = f"remove {path[:80]!r} (only what this file itself sets can be removed)"
    section, _, rest = path.partition(".")
    section = match_name(section, tables, "key", where)
    if section in ("rules", "spawns") and rest:
        entries = tables[section]
        label_key = "name" if section == "rules" else "kind"
        labels = [entry.get(label_key, f"rule{number}") for number, entry in enumerate(entries, 1)]
        removed = match_name(rest, labels, section.removesuffix("s"), where).casefold()
        tables[section] = [entry for entry, label in zip(entries, labels, strict=True) if label.casefold() != removed]
        return
    table = tables
    key = section
    while rest:
        table = table[key] if isinstance(table[key], dict) else {}
        if rest.startswith("."):  # the key is itself a dot, as in a legend
            key = "."
            rest = rest[2:]
        else:
            key, _, rest = rest.partition(".")
        key = match_name(key, table, "key", where)
    del table[key]


# Paths


def _rebase_paths(tables: dict[str, Any], old_folder: Path, new_folder: Path | None) -> dict[str, Any]:
    """Rewrites relative paths for a file in another folder. All are the user's, since a change can hold no path."""
    if new_folder is not None and old_folder.resolve() == new_folder.resolve():
        return tables
    tables = copy.deepcopy(tables)
    for pattern in _PATH_KEYS:
        for key, value in find_matches(tables, pattern):
            if isinstance(value, str) and (path := _resolve_relative_path(key, value, old_folder)):
                _, parent_table = next(find_matches(tables, key[:-1]))
                parent_table[key[-1]] = _format_path(path.resolve(), new_folder)
    return tables


def _resolve_relative_path(key: KeyPath, value: str, folder: Path) -> Path | None:
    """Returns the file that a value names, or None if it is a built-in name or a path that works from anywhere."""
    name = value.strip().casefold()
    if name.startswith((SCENARIO_PREFIX, "~")) or Path(value).is_absolute():
        return None
    if key[0] == "extends":
        entry = resolve_source(value, folder)
        return None if entry.built_in else Path(entry.file)
    if key[0] == "stages":
        source = find_model_source(value, folder)
        return None if source in pretrained_names() else Path(source)
    return None if name in GAMES else find_file(value, folder)


def _format_path(path: Path, folder: Path | None) -> str:
    if folder is None or path.anchor != folder.resolve().anchor:
        return path.as_posix()
    relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
    return relative if "." in relative else f"./{relative}"  # a bare word could be a built-in name


# Editing TOML


def _edit_toml(text: str, tables: dict[str, Any]) -> str:
    """Changes a TOML text so that it holds `tables`. Lines that need no change stay as they are."""
    document = tomlkit.parse(text)
    _update_table(document, tomllib.loads(text), tables, ())
    return tomlkit.dumps(document).strip("\n") + "\n"


def _update_table(node: MutableMapping[str, Any], old: dict[str, Any], new: dict[str, Any], key: KeyPath) -> None:
    """Changes a tomlkit table, whose content is `old`, to hold `new`."""
    for name in old.keys() - new.keys():
        del node[name]
    for name, value in new.items():
        old_value = old.get(name)
        if isinstance(value, dict) and isinstance(old_value, dict):
            _update_table(node[name], old_value, value, (*key, name))
        elif value == old_value and isinstance(value, bool) == isinstance(old_value, bool):  # in Python, True == 1
            continue
        elif old_value and value and isinstance(node[name], tomlkit.items.AoT):
            _update_array_of_tables(node[name], old_value, value, (*key, name))
        else:
            node[name] = _to_toml_item(value, (*key, name), inline=isinstance(node, tomlkit.items.InlineTable))


def _update_array_of_tables(node: Any, old: list[dict[str, Any]], new: list[dict[str, Any]], key: KeyPath) -> None:
    """Updates rules or spawns. A change only removes them, replaces them under their name, or appends them."""
    old = list(old)
    index = 0
    while index < len(old):
        entry = new[index] if index < len(new) else {}
        if old[index] == entry or ("name" in entry and entry["name"] == old[index].get("name")):
            _update_table(node[index], old[index], entry, (*key, index))
            index += 1
        else:
            del node[index]
            del old[index]
    for entry in new[index:]:
        node.append(_to_toml_item(entry, (*key, index), inline=False))


def _to_toml_item(value: Any, key: KeyPath, inline: bool) -> Any:
    """Lays out a new value. The first two levels of tables get headers, and so does each rule and spawn."""
    if key == ("terrain", "grid"):
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        return tomlkit.value(f'"""\n{escaped}"""')  # TOML drops this first newline
    if isinstance(value, dict):
        inline = inline or len(key) > 2
        is_super_table = bool(value) and key in (("kinds",), ("weapons",), ("specials",))  # it gets no header itself
        table = tomlkit.inline_table() if inline else tomlkit.table(is_super_table)
        for name, item in value.items():
            table[name] = _to_toml_item(item, (*key, name), inline)
        return table
    if value and key in (("rules",), ("spawns",)):
        entries = tomlkit.aot()
        for index, entry in enumerate(value):
            entries.append(_to_toml_item(entry, (*key, index), inline=False))
        return entries
    return value
