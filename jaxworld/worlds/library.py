"""The kinds, weapons and specials that a world can name: the game's, with its own file's on top."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from jaxworld.errors import match_name
from jaxworld.worlds.spec import KindSpec, Source, SpecialSpec, WeaponSpec

MAX_ANCESTORS = 16
_PLAYER = {"category": "player", "radius": 16, "height": 56, "solid": True, "health": 100, "shape": "figure"}
_Spec = TypeVar("_Spec", KindSpec, WeaponSpec, SpecialSpec)
Tables = dict[str, dict[str, Any]]


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; anything else is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


@functools.cache
def _game() -> dict[str, Tables]:
    files = sorted((Path(__file__).parent / "doom" / "library").glob("*.toml"))
    return functools.reduce(merge, (tomllib.loads(file.read_text(encoding="utf-8")) for file in files), {})


def all_kinds(source: Source) -> dict[str, KindSpec]:
    """On a WAD's map the player is the game's; elsewhere it is unarmed and needs no IWAD."""
    player = {"inherits": "doom_player"} if source.spec.terrain.wad else _PLAYER
    return _resolve(source, "kinds", _game()["kinds"] | {"player": player}, source.spec.kinds, KindSpec)


def all_weapons(source: Source) -> dict[str, WeaponSpec]:
    return _resolve(source, "weapons", _game()["weapons"], source.spec.weapons, WeaponSpec)


def all_specials(source: Source) -> dict[str, SpecialSpec]:
    return _resolve(source, "specials", _game()["specials"], source.spec.specials, SpecialSpec)


def _resolve(
    source: Source, section: str, game: Tables, own: Mapping[str, _Spec], model: type[_Spec]
) -> dict[str, _Spec]:
    """An entry with the name of one of the game's changes it, unless it inherits from something."""
    tables = dict(game)
    for name, entry in own.items():
        fields = entry.model_dump(exclude_unset=True)
        tables[name] = fields if entry.inherits else merge(game.get(name, {}), fields)

    def flatten(name: str, heirs: tuple[str, ...]) -> dict[str, Any]:
        if (parent := tables[name].get("inherits")) is None:
            return tables[name]
        key = (section, name, "inherits")
        parent = match_name(parent, tables, section[:-1], source.where(key))
        if parent in (*heirs, name) or len(heirs) >= MAX_ANCESTORS:
            line = " -> ".join((*heirs, name, parent))
            source.refuse(key, f"{line} inherits in a circle or from more than {MAX_ANCESTORS} ancestors")
        inherited = {field: value for field, value in flatten(parent, (*heirs, name)).items() if field != "number"}
        return merge(inherited, tables[name])

    def build(name: str) -> _Spec:
        try:
            return model(**flatten(name, ()))
        except ValidationError as error:
            source.refuse((section, name), error.errors()[0]["msg"].removeprefix("Value error, "))

    return {name: build(name) for name in tables}
