"""Reads or generates the levels that a world's [terrain] names, and opens its WADs."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxworld.config.tables import KeyPath
from jaxworld.errors import JaxworldError, JaxworldValueError, warn
from jaxworld.terrain.voxels.volume import check_extent
from jaxworld.worlds.build.unused_keys import check_terrain_keys
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.doom.levels import build_doom_level
from jaxworld.worlds.formats.vox import read_vox_level
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map
from jaxworld.worlds.generators.landscapes import DEFAULT_BLOCK_SIZE, LAYERS, generate_landscape
from jaxworld.worlds.generators.levels import build_grid_level, build_maze_level
from jaxworld.worlds.generators.mazes import MAX_MAZE_SIZE
from jaxworld.worlds.level import Level, LevelSpecials
from jaxworld.worlds.library import resolve_specials
from jaxworld.worlds.sector_rules import allow_rule_changes
from jaxworld.worlds.spec import KindSpec, Source, TerrainSpec

MAX_ROOMS = 2**19  # in all the levels of a maze together
MAX_LINES = 2**19  # in all the maps of a world together
_MAX_MAPS_IN_MESSAGE = 4


class _SizeRange(NamedTuple):
    minimum: int
    default: int
    maximum: int


_SIZE_BY_GENERATOR = {"maze": _SizeRange(2, 4, MAX_MAZE_SIZE), "blocks": _SizeRange(16, 128, 512)}


def read_levels(source: Source, kinds: Mapping[str, KindSpec]) -> tuple[dict[int, Level], Wad | None]:
    """Returns a world's levels by number, and the WAD that they are from, if any."""
    _check_terrain_type(source)
    check_terrain_keys(source)

    terrain = source.spec.terrain
    wad = None
    if terrain.wad:
        wad = open_wad(source, "wad")
        levels = _read_maps(source, wad, kinds)
    elif terrain.generator:
        levels = _generate_levels(source, terrain.generator)
    elif terrain.vox:
        with _errors_at_key(source, ("terrain", "vox")):
            levels = {0: read_vox_level(Path(terrain.vox), _voxel_size(terrain))}
    else:
        levels = {0: build_grid_level(source)}
    _check_omissions(source, levels.values(), wad)

    if terrain.is_static:
        levels = {number: _remove_specials(level) for number, level in levels.items()}
    if not terrain.monsters:
        levels = {number: _remove_monsters(level, kinds) for number, level in levels.items()}
    return allow_rule_changes(source, levels), wad


def open_wad(source: Source, key: str) -> Wad:
    """Opens the file that a key of [terrain] names. The key is "wad" or "iwad"."""
    name = getattr(source.spec.terrain, key)
    with _errors_at_key(source, ("terrain", key)):
        if name.casefold() in GAMES:
            return _open_installed_iwad(name.casefold())
        return Wad.open(Path(name).expanduser())


@functools.cache
def _open_installed_iwad(name: str) -> Wad:
    return Wad.open(installed_iwad(name))


@contextlib.contextmanager
def _errors_at_key(source: Source, key: KeyPath) -> Iterator[None]:
    """Prefixes the key's file and line to an error, if a file set the key. Otherwise the error says enough."""
    try:
        yield
    except JaxworldError as error:
        if source.where(key) == source.name:
            raise
        raise error.with_prefix(source.where(key)) from None


def _check_terrain_type(source: Source) -> None:
    terrain = source.spec.terrain
    if sum(value is not None for value in (terrain.wad, terrain.grid, terrain.generator, terrain.vox)) != 1:
        source.fail(("terrain",), "[terrain] needs exactly one of `wad`, `grid`, `generator` and `vox`")
    if terrain.biomes and terrain.generator != "blocks":
        source.fail(("terrain", "biomes"), "`biomes` are those of a generated landscape, and this world is none")
    if terrain.map is not None and terrain.wad is None:
        source.fail(("terrain", "map"), "`map` picks a map in a WAD, and this world has none")
    if "levels" in terrain.model_fields_set and terrain.generator is None:
        source.fail(("terrain", "levels"), "`levels` picks generated levels; for a WAD, give `map` a list")


def _voxel_size(terrain: TerrainSpec) -> float:
    return DEFAULT_BLOCK_SIZE if isinstance(terrain.voxels, bool) else terrain.voxels


def _read_maps(source: Source, wad: Wad, kinds: Mapping[str, KindSpec]) -> dict[int, Level]:
    names = source.spec.terrain.map
    levels = {}
    num_lines = 0
    for number, name in enumerate(names if isinstance(names, list) else [names]):
        with _errors_at_key(source, ("terrain", "map")):
            doom_map = read_map(wad, name)
        levels[number] = build_doom_level(doom_map, kinds, resolve_specials(source), source.spec)
        num_lines += len(doom_map.layout.lines.ends)
        if num_lines > MAX_LINES:
            source.fail(("terrain", "map"), f"these maps have too many lines; the limit is {MAX_LINES:,} in all")
    return levels


def _generate_levels(source: Source, generator: str) -> dict[int, Level]:
    terrain = source.spec.terrain
    min_size, default_size, max_size = _SIZE_BY_GENERATOR[generator]
    size = terrain.size or default_size
    if not min_size <= size <= max_size:
        source.fail(("terrain", "size"), f"`size` must be from {min_size} to {max_size} for {generator}, not {size}")

    if generator == "blocks":
        check_extent(source.where(("terrain", "levels")), (size, size, LAYERS), len(terrain.levels))
        return {
            number: generate_landscape(number, size, _voxel_size(terrain), terrain.biomes) for number in terrain.levels
        }

    num_rooms = size**2 * len(terrain.levels)
    if num_rooms > MAX_ROOMS:
        source.fail(
            ("terrain", "levels"),
            f"these mazes have {num_rooms:,} rooms in all; the limit is {MAX_ROOMS:,}. Use fewer or smaller ones.",
        )
    return {number: build_maze_level(number, size) for number in terrain.levels}


def _check_omissions(source: Source, levels: Iterable[Level], wad: Wad | None) -> None:
    """Raises if the files hold something that changes play and is not simulated. For Freedoom's maps it only warns."""
    if source.spec.ignore_scripts:
        return
    prefix = f"{wad.path.name}, map" if wad else ""
    map_omissions = [
        f"{prefix} {level.metadata['map']} has {'; '.join(level.omissions)}" for level in levels if level.omissions
    ]
    if map_omissions and wad and wad.is_freedoom:
        warn(f"{'. '.join(map_omissions)}, which jaxworld does not simulate.")
        map_omissions = []
    if omissions := [*source.omissions, *map_omissions[:_MAX_MAPS_IN_MESSAGE]]:
        raise JaxworldValueError(
            f"{source.name}: jaxworld does not simulate all of this task, and the rest is a different one. "
            f"{'. '.join(omissions)}. Port that to a world file with `ignore_scripts = true`, as docs/porting.md "
            "shows, or load the task without it: ignore_scripts=True, --ignore-scripts."
        )


def _remove_specials(level: Level) -> Level:
    unsimulated = list(level.unsimulated)
    if level.specials != LevelSpecials():
        unsimulated.append("doors, lifts, switches, teleports, exits and changing lights")
    return dataclasses.replace(level, specials=LevelSpecials(), unsimulated=unsimulated)


def _remove_monsters(level: Level, kinds: Mapping[str, KindSpec]) -> Level:
    things = [thing for thing in level.things if thing.kind not in kinds or kinds[thing.kind].category != "monster"]
    return dataclasses.replace(level, things=things)
