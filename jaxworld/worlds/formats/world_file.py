"""Reads one world file as a layer of tables, and stacks layers, as `extends` and the options of `jw.make` do."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxworld.config.documents import read_toml
from jaxworld.config.tables import KeyPath, find_place, key_prefixes, merge
from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.spec import validate_world_tables

# By the key that chooses a type of terrain, the other keys that belong to that type
_TERRAIN_TYPES = {
    "wad": ("map",),
    "grid": ("cell", "legend"),
    "generator": ("size", "levels", "doors", "biomes"),
    "vox": (),
}
_APPENDED_SECTIONS = ("spawns", "rules")


@dataclass(frozen=True)
class Layer:
    """The settings from one file, from the options of one call, or from several of those stacked."""

    tables: dict[str, Any]  # in the shape of a world file
    places: dict[KeyPath, str] = field(default_factory=dict)  # of each key, such as "game.toml, line 12"
    omissions: tuple[str, ...] = ()  # the settings of a .cfg that change play and are not simulated
    is_port: bool = False  # its rules stand in for the scripts of a WAD that it no longer uses
    extends_maze: bool = False  # one of the stacked layers generates mazes

    def where(self, key: KeyPath, default: str) -> str:
        """Returns the place of a key, or else of the nearest table that encloses it, or else `default`."""
        return find_place(self.places, key, default)


def read_world_file(path: Path) -> Layer:
    """Reads and validates one world file, without following its `extends`."""
    document = read_toml(path)
    tables = validate_world_tables(document.tables, document.where)
    rule_names: set[str] = set()
    for index, rule in enumerate(tables.get("rules", [])):
        name = rule.get("name", "").casefold()
        if name and name in rule_names:
            place = document.places["rules", index, "name"]
            raise JaxworldValueError(f"{place}: another rule is called {rule['name']!r}")
        rule_names.add(name)
    return Layer(tables, document.places)


def stack_layers(base: Layer, top: Layer) -> Layer:
    """Returns `base` with `top` applied to it.

    Tables merge key by key, and any other value is replaced. Spawns and rules are appended, but a rule with the name of
    an earlier one replaces it. A terrain of another type replaces the base's type, with all the keys of that type.
    """
    tables = merge(base.tables, top.tables)
    # The keys whose places in the base no longer apply
    replaced_keys = set(_replaced_keys(base.tables, top.tables, ())) - {(name,) for name in _APPENDED_SECTIONS}

    top_terrain = top.tables.get("terrain", {})
    if top_terrain.keys() & _TERRAIN_TYPES.keys():
        for terrain_type, type_keys in _TERRAIN_TYPES.items():
            if terrain_type not in top_terrain:
                stale_keys = {terrain_type, *type_keys} - top_terrain.keys()
                tables["terrain"] = {key: value for key, value in tables["terrain"].items() if key not in stale_keys}
                replaced_keys |= {("terrain", key) for key in stale_keys}

    is_port = base.is_port
    if "wad" in top_terrain and "ignore_scripts" not in top.tables:
        was_ignoring = tables.pop("ignore_scripts", False)  # the base opted out only for its own maps
        is_port |= was_ignoring and bool(base.tables.keys() & _APPENDED_SECTIONS)

    new_entry_keys: dict[KeyPath, KeyPath] = {}  # by the key of a spawn or a rule in `top`, its key in the result
    for section in top.tables.keys() & _APPENDED_SECTIONS:
        tables[section], indices = _append_entries(base.tables.get(section, []), top.tables[section])
        new_entry_keys |= {(section, old): (section, new) for old, new in enumerate(indices)}
    replaced_keys |= set(new_entry_keys.values())

    places = {key: place for key, place in base.places.items() if replaced_keys.isdisjoint(key_prefixes(key))}
    for key, place in top.places.items():
        entry_key = new_entry_keys.get(key[:2], key[:2])
        places[*entry_key, *key[2:]] = place
    generators = [layer.tables.get("terrain", {}).get("generator") for layer in (base, top)]
    extends_maze = base.extends_maze or "maze" in generators
    return Layer(tables, places, base.omissions + top.omissions, is_port, extends_maze)


def _append_entries(base: list[dict[str, Any]], top: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[int]]:
    """Returns the combined spawns or rules, and the index among them of each entry of `top`."""
    entries = list(base)
    index_by_name = {entry["name"].casefold(): index for index, entry in enumerate(base) if entry.get("name")}
    indices = []
    for entry in top:
        index = index_by_name.get(entry.get("name", "").casefold())
        if index is None:
            index = len(entries)
            entries.append(entry)
        else:
            entries[index] = entry
        indices.append(index)
    return entries, indices


def _replaced_keys(base: dict[str, Any], top: dict[str, Any], prefix: KeyPath) -> Iterator[KeyPath]:
    """Yields the keys whose values `merge` replaces."""
    for name in base.keys() & top.keys():
        if isinstance(base[name], dict) and isinstance(top[name], dict):
            yield from _replaced_keys(base[name], top[name], (*prefix, name))
        else:
            yield (*prefix, name)
