"""`jw.make`."""

import os
from typing import Any

from jaxworld.core.checks import as_resolution
from jaxworld.core.world import World
from jaxworld.worlds.assemble import assemble
from jaxworld.worlds.sources import open_source


def make(source: str | os.PathLike[str], *, resolution: tuple[int, int] = (120, 160), **options: Any) -> World:
    overrides: dict[str, Any] = {
        "terrain": {k: v for k, v in options.items() if k in ("map", "levels", "monsters", "textures", "iwad")}
    }
    return assemble(open_source(os.fspath(source), overrides), as_resolution(resolution)).world
