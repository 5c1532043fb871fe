"""What one file or one call says, and how a later one changes an earlier."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jaxworld.worlds.library import merge
from jaxworld.worlds.spec import Key

# Each type of terrain, and the keys that mean nothing without it.
_TERRAINS = {"wad": ("map",), "grid": ("cell", "legend"), "generator": ("size", "levels", "biomes"), "vox": ()}
_APPENDED = ("spawns", "rules")


@dataclass(frozen=True)
class Layer:
    tables: dict[str, Any]  # in the shape of a world file
    places: dict[Key, str] = field(default_factory=dict)  # such as "game.toml, line 12"
    omissions: tuple[str, ...] = ()  # as for a Source

    def where(self, key: Key, otherwise: str) -> str:
        """The place of the key, or of the nearest table that holds it."""
        return next((self.places[part] for part in _enclosing(key) if part in self.places), otherwise)


def stack(base: Layer, over: Layer) -> Layer:
    """Tables merge key by key, spawns and rules append, and a rule replaces an earlier one of its name."""
    tables = merge(base.tables, over.tables)
    gone = set(_replaced(base.tables, over.tables, ())) - {(name,) for name in _APPENDED}

    terrain = over.tables.get("terrain", {})
    if terrain.keys() & _TERRAINS.keys():
        stale = {key for name, keys in _TERRAINS.items() if name not in terrain for key in (name, *keys)}
        tables["terrain"] = {key: value for key, value in tables["terrain"].items() if key not in stale - set(terrain)}
        gone |= {("terrain", key) for key in stale}

    if "wad" in terrain and "ignore_scripts" not in over.tables:  # the base vouched only for its own maps
        tables.pop("ignore_scripts", None)

    moved: dict[Key, Key] = {}
    for section in over.tables.keys() & _APPENDED:
        tables[section] = entries = list(base.tables.get(section, []))
        named = {entry["name"].casefold(): index for index, entry in enumerate(entries) if entry.get("name")}
        for index, entry in enumerate(over.tables[section]):
            target = named.get(entry.get("name", "").casefold(), len(entries))
            entries[target : target + 1] = [entry]
            moved[section, index] = (section, target)
    gone |= set(moved.values())

    places = {key: place for key, place in base.places.items() if gone.isdisjoint(_enclosing(key))}
    places |= {(*moved.get(key[:2], key[:2]), *key[2:]): place for key, place in over.places.items()}
    return Layer(tables, places, base.omissions + over.omissions)


def _enclosing(key: Key) -> Iterator[Key]:
    return (tuple(key[:length]) for length in range(len(key), 0, -1))


def _replaced(base: dict[str, Any], over: dict[str, Any], key: Key) -> Iterator[Key]:
    for name in base.keys() & over.keys():
        if isinstance(base[name], dict) and isinstance(over[name], dict):
            yield from _replaced(base[name], over[name], (*key, name))
        else:
            yield (*key, name)
