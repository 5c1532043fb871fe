"""A name or a path to a checked source."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.worlds.library import merge
from jaxworld.worlds.spec import Source, WorldSpec


def open_source(name: str, overrides: Mapping[str, Any], ignore_scripts: bool = False) -> Source:
    """`overrides` has the shape of a world file, and comes last."""
    if name.startswith("freedoom"):
        tables = {"terrain": dict(zip(("wad", "map"), name.split("/"), strict=False))}
    elif name.endswith(".wad"):
        tables = {"terrain": {"wad": name}}
    else:
        path = Path(__file__).with_name("maze.toml") if name == "maze" else Path(name)
        tables = tomllib.loads(path.read_text())
    return Source(name, WorldSpec(**merge(tables, overrides)), lambda key: name)
