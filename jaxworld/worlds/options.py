"""The options of `jw.make`, as changes to a world file."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxworld.config.files import shareable_path
from jaxworld.config.validation import check_tables
from jaxworld.errors import JaxworldValueError, suggestion
from jaxworld.storage.recordings.metadata import RecordedName
from jaxworld.validation import as_resolution
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.recorded_files import located
from jaxworld.worlds.sources import open_source, wad_path
from jaxworld.worlds.spec import MAX_LEVELS, MAX_POOL, Source

USUAL_RESOLUTION = (120, 160)

_TABLES = {
    **dict.fromkeys(("map", "levels", "monsters", "textures", "iwad", "specials", "voxels", "biomes"), "terrain"),
    **dict.fromkeys(("players", "bots", "skill", "combat", "slots"), "episode"),
    **dict.fromkeys(("weapon", "crosshair", "greyscale", "status_bar"), "view"),
    **dict.fromkeys(("softness", "float_textures"), "gradients"),
}
_MOST_ITEMS = {"map": MAX_LEVELS, "levels": MAX_LEVELS, "textures": MAX_POOL, "biomes": MAX_POOL}


def open_with_options(source: Any, options: Mapping[str, Any]) -> tuple[Source, tuple[int, int]]:
    """The source and the resolution that `jw.make(source, **options)` asks for."""
    if not isinstance(name := _plain(source), str):
        raise JaxworldValueError(f'the source must be a name such as "maze" or the path of a file, not {source!r}')
    known = [*_TABLES, "resolution", "ignore_scripts"]
    if unknown := [option for option in options if option not in known]:
        raise JaxworldValueError(f"unknown option {unknown[0]!r}. {suggestion(unknown[0], known)}")
    given = {option: value for option, value in options.items() if value is not None}
    resolution = given.pop("resolution", USUAL_RESOLUTION)
    resolution = as_resolution(resolution.tolist() if hasattr(resolution, "tolist") else resolution)

    tables: dict[str, Any] = {}
    for option, value in given.items():
        table = tables.setdefault(_TABLES[option], {}) if option in _TABLES else tables
        table[option] = _listed(option, value) if option in _MOST_ITEMS else _plain(value)
    if isinstance(given.get("biomes"), str):
        tables["terrain"]["biomes"] = [given["biomes"]]
    tables = check_tables(tables, lambda key: name)
    if "iwad" in given:
        tables["terrain"]["iwad"] = wad_path(tables["terrain"]["iwad"], Path(), f"{name}: `iwad`")
    if not tables.get("ignore_scripts"):  # False is the default, so it leaves the file's own choice
        tables.pop("ignore_scripts", None)
    opened = open_source(name, tables)
    return dataclasses.replace(opened, options=_settled(opened, given)), resolution


def _settled(source: Source, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as JSON that names no folder."""
    spec = source.spec
    values = {name: getattr(getattr(spec, _TABLES[name]), name) for name in sorted(given) if name in _TABLES}
    if values.get("iwad") not in (None, *GAMES):
        values["iwad"] = shareable_path(_plain(given["iwad"]))
    return values | ({"ignore_scripts": True} if given.get("ignore_scripts") else {})


def _plain(value: Any) -> Any:
    """NumPy's and JAX's scalars and paths as Python's numbers and strings."""
    if isinstance(value, RecordedName):
        return located(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _listed(option: str, value: Any) -> Any:
    """Reads no further than the limit, since an iterable may have no end."""
    value, most = _plain(value), _MOST_ITEMS[option]
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        return value
    items = value[: most + 1].tolist() if hasattr(value, "tolist") else list(itertools.islice(value, most + 1))  # type: ignore[index]
    if len(items) > most:
        raise JaxworldValueError(f"`{option}` has too many items; the limit is {most:,}")
    items = [_plain(item) for item in items]
    # A set's order differs between processes, and the order of levels is part of a world.
    return sorted(items, key=lambda item: (len(str(item)), str(item))) if isinstance(value, set | frozenset) else items
