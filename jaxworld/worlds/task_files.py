"""The ViZDoom .cfg that a world comes from, and how much of the world the engine can play."""

import os
from collections.abc import Collection
from pathlib import Path

from jaxworld.config.files import SCENARIO_PREFIX
from jaxworld.worlds.formats.world_file import read_world_file
from jaxworld.worlds.sources import lineage

_LABELS = {"version", "description", "extends", "ignore_scripts"}  # the keys that change nothing in play


def find_config(source: str | os.PathLike[str]) -> Path | None:
    """The .cfg that `source` is or extends, if any."""
    *_, root = lineage(os.fspath(source))
    return Path(root.file) if root.format == "cfg" else None


def played_source(source: str | os.PathLike[str], followed: Collection[str] = ()) -> str:
    """The first of `source` and what it extends that ViZDoom plays whole. A built-in task is the .cfg that it ports.

    Args:
        followed: the tables of a world file that the engine is set up from.
    """
    entries = list(lineage(os.fspath(source)))
    played = entries[-1]
    for entry in reversed(entries[:-1]):
        if not entry.built_in and read_world_file(Path(entry.file)).tables.keys() - _LABELS - set(followed):
            break
        played = entry
    if played.format == "toml" and not played.built_in and played is entries[-1]:  # it names its map itself
        tables = read_world_file(Path(played.file)).tables
        if tables.keys() - _LABELS - set(followed):
            return str(tables.get("terrain", {}).get("wad", played.name))
    is_named = played.built_in or played is entries[0] or played.name.casefold().startswith(SCENARIO_PREFIX)
    return played.name if is_named else played.file
