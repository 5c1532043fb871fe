"""The ViZDoom .cfg that a world comes from, for what only the engine's own interfaces take from it."""

import os
from pathlib import Path

from jaxworld.worlds.catalogue import find_entry
from jaxworld.worlds.options import open_with_options
from jaxworld.worlds.sources import MAX_EXTENDS
from jaxworld.worlds.worldfile import read_world_file


def find_config(source: str | os.PathLike[str]) -> Path | None:
    """The .cfg that `source` is or extends, if any."""
    entry = find_entry(os.fspath(source))
    for _ in range(MAX_EXTENDS + 1):
        path = Path(entry.file)
        if entry.format != "toml":
            return path if entry.format == "cfg" else None
        layer = read_world_file(path)
        if "extends" not in layer.tables:
            return None
        entry = find_entry(layer.tables["extends"], path.parent, layer.places["extends",])
    open_with_options(source, {})  # which refuses the circle, and says where it is
    return None
