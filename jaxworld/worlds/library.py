"""Resolves the kinds, weapons and specials that a world can name: Doom's, its WADs', and those of its own file."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from jaxworld.config.tables import merge
from jaxworld.config.validation import validator_message
from jaxworld.errors import match_name
from jaxworld.worlds.doom.actors.classes import Actors, read_actors
from jaxworld.worlds.doom.actors.stock import Stock
from jaxworld.worlds.spec import KindSpec, Source, SpecialSpec, WeaponSpec, WorldSpec
from jaxworld.worlds.wads import open_wads

MAX_ANCESTORS = 16  # in a chain of `inherits`

_UNARMED_PLAYER = {"category": "player", "radius": 16, "height": 56, "solid": True, "health": 100, "shape": "figure"}

_Spec = TypeVar("_Spec", KindSpec, WeaponSpec, SpecialSpec)
_Entries = dict[str, dict[str, Any]]  # by name, each entry's keys as plain values


def resolve_kinds(source: Source) -> dict[str, KindSpec]:
    """Returns every kind that a world can name, with inheritance applied.

    On a WAD's map the player is Doom's. Elsewhere it is unarmed, so that the world needs no IWAD.
    """
    player = {"inherits": "doom_player"} if source.spec.terrain.wad else _UNARMED_PLAYER
    built_in = _load_library(_has_zdoom(source))["kinds"] | {"player": player} | resolve_actors(source).kinds.entries
    return _resolve(source, "kinds", built_in, source.spec.kinds, KindSpec)


def resolve_weapons(source: Source) -> dict[str, WeaponSpec]:
    """Returns every weapon that a world can name, with inheritance applied."""
    built_in = _load_library()["weapons"] | resolve_actors(source).weapons.entries
    return _resolve(source, "weapons", built_in, source.spec.weapons, WeaponSpec)


def resolve_actors(source: Source) -> Actors:
    """Returns ZDoom's actor classes in each of a world's WADs, and the kinds and weapons that DECORATE defines."""
    return read_actors(open_wads(source), _load_stock(_has_zdoom(source)), source.spec.ignore_scripts)


def resolve_specials(source: Source) -> dict[str, SpecialSpec]:
    """Returns every special that a world can name, with inheritance applied."""
    return _resolve(source, "specials", _load_library()["specials"], source.spec.specials, SpecialSpec)


def _has_zdoom(source: Source) -> bool:
    return bool(source.spec.terrain.wad) and not source.spec.ignore_scripts


@functools.cache
def _load_library(has_zdoom: bool = False) -> dict[str, _Entries]:
    library: dict[str, _Entries] = {}
    for file in sorted((Path(__file__).parent / "doom" / "library").glob("*.toml")):
        if has_zdoom or file.stem != "zdoom":
            library = merge(library, tomllib.loads(file.read_text(encoding="utf-8")))
    return library


@functools.cache
def _load_stock(has_zdoom: bool) -> Stock:
    source = Source("the library", WorldSpec(), str)
    library = _load_library(has_zdoom)
    kinds = _resolve(source, "kinds", library["kinds"], {}, KindSpec)
    return Stock(kinds, _resolve(source, "weapons", library["weapons"], {}, WeaponSpec))


def _resolve(
    source: Source, section: str, built_in: _Entries, user_entries: Mapping[str, _Spec], model: type[_Spec]
) -> dict[str, _Spec]:
    """Combines one section of the library with the world file's, and applies inheritance.

    A user's entry with a built-in name overrides that entry key by key. If it has `inherits`, it replaces the entry.
    """
    entries = dict(built_in)
    for name, entry in user_entries.items():
        fields = entry.model_dump(exclude_unset=True)
        entries[name] = fields if entry.inherits else merge(built_in.get(name, {}), fields)

    specs = {}
    for name in entries:
        fields = _inherit(source, section, entries, name, ())
        try:
            specs[name] = model(**fields)
        except ValidationError as error:
            source.fail((section, name), validator_message(error))
    return specs


def _inherit(
    source: Source, section: str, entries: _Entries, name: str, descendants: tuple[str, ...]
) -> dict[str, Any]:
    """Returns an entry's keys on top of its ancestors'. `number` is not inherited."""
    parent = entries[name].get("inherits")
    if parent is None:
        return entries[name]
    key = (section, name, "inherits")
    parent = match_name(parent, entries, section.removesuffix("s"), source.where(key))
    chain = (*descendants, name)
    if parent in chain or len(descendants) >= MAX_ANCESTORS:
        path = " -> ".join((*chain, parent))
        source.fail(key, f"{path} inherits in a circle or from more than {MAX_ANCESTORS} ancestors")
    parent_fields = _inherit(source, section, entries, parent, chain)
    inherited = {field: value for field, value in parent_fields.items() if field != "number"}
    return merge(inherited, entries[name])
