"""Opens the WADs that a world's [terrain] names."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from jaxworld.errors import JaxworldError
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.spec import Source


def open_wads(source: Source) -> list[Wad]:
    """Opens the files that `wad` names. A world with another type of terrain has none."""
    return [_open(source, "wad", name) for name in source.spec.terrain.wads]


def open_iwad(source: Source) -> Wad:
    """Opens the file that `iwad` names."""
    return _open(source, "iwad", source.spec.terrain.iwad)


@contextlib.contextmanager
def errors_at_terrain_key(source: Source, key: str) -> Iterator[None]:
    """Prefixes the key's file and line to an error, if a file set the key. Otherwise the error says enough."""
    try:
        yield
    except JaxworldError as error:
        where = source.where(("terrain", key))
        if where == source.name:
            raise
        raise error.with_prefix(where) from None


def _open(source: Source, key: str, name: str) -> Wad:
    with errors_at_terrain_key(source, key):
        if name.casefold() in GAMES:
            return _open_installed_iwad(name.casefold())
        return Wad.open(Path(name).expanduser())


@functools.cache
def _open_installed_iwad(name: str) -> Wad:
    return Wad.open(installed_iwad(name))
