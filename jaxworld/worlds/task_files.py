"""Finds the ViZDoom .cfg that a world comes from, and how much of the world ViZDoom can play."""

import os
from collections.abc import Collection
from pathlib import Path

from jaxworld.config.files import SCENARIO_PREFIX
from jaxworld.errors import join_names
from jaxworld.worlds.catalogue import CatalogueEntry
from jaxworld.worlds.formats.world_file import read_world_file
from jaxworld.worlds.sources import extends_chain

_METADATA_KEYS = {"version", "description", "extends", "ignore_scripts"}  # of a world file; they do not change play


def find_vizdoom_config(source: str | os.PathLike[str]) -> Path | None:
    """Returns the path of the .cfg that `source` is or extends, or None if there is none."""
    *_, base = extends_chain(os.fspath(source))
    return Path(base.file) if base.format == "cfg" else None


def source_played_by_vizdoom(source: str | os.PathLike[str], supported_tables: Collection[str] = ()) -> str:
    """Returns the name of the world that ViZDoom really plays when it is given `source`.

    ViZDoom cannot apply a world file's own rules or kinds. So this is the outermost of `source` and the files that it
    extends which adds nothing of that sort. A built-in task counts as the .cfg that it ports.

    Args:
        source: A built-in name or a path.
        supported_tables: The tables of a world file that the caller does pass on to ViZDoom.
    """

    def changes_play(entry: CatalogueEntry) -> bool:
        if entry.built_in or entry.format != "toml":
            return False
        return bool(read_world_file(Path(entry.file)).tables.keys() - _METADATA_KEYS - set(supported_tables))

    entries = list(extends_chain(os.fspath(source)))
    base = entries[-1]
    played = base
    for entry in reversed(entries[:-1]):
        if changes_play(entry):
            break
        played = entry

    if played is base and changes_play(base):  # a world file that extends nothing: only its map is played
        tables = read_world_file(Path(base.file)).tables
        wad = tables.get("terrain", {}).get("wad", base.name)
        return wad if isinstance(wad, str) else join_names(wad)
    # The name of an extended file is relative to the file that extends it, so its path is returned instead.
    if played.built_in or played is entries[0] or played.name.casefold().startswith(SCENARIO_PREFIX):
        return played.name
    return played.file
