"""Opens what a source points at: its levels, and the files that hold its pictures."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from jaxworld.errors import JaxworldError, JaxworldValueError, warn
from jaxworld.terrain.sectors.layout import Layout
from jaxworld.terrain.voxels.volume import check_extent
from jaxworld.worlds.build.unused_keys import check_terrain_keys
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.doom.levels import doom_level
from jaxworld.worlds.formats.vox import vox_level
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map
from jaxworld.worlds.generators.landscapes import BLOCK, LAYERS, landscape
from jaxworld.worlds.generators.levels import grid_level, maze_level
from jaxworld.worlds.generators.mazes import LARGEST_SIZE
from jaxworld.worlds.level import Level, Wiring
from jaxworld.worlds.library import all_specials
from jaxworld.worlds.spec import Key, KindSpec, Source

_SIZES = {"maze": (2, 4, LARGEST_SIZE), "blocks": (16, 128, 512)}  # the least, the usual and the greatest
_MAX_MAPS_NAMED = 4
MAX_ROOMS = 2**19  # of all the levels of a maze
MAX_LINES = 2**19  # of all the maps of a world


def open_wad(source: Source, field: str) -> Wad:
    """The file that `terrain.wad` or `terrain.iwad` names."""
    name = getattr(source.spec.terrain, field)
    try:
        return _installed(name.casefold()) if name.casefold() in GAMES else Wad.open(Path(name).expanduser())
    except JaxworldError as error:
        raise _placed(source, ("terrain", field), error) from None


@functools.cache
def _installed(name: str) -> Wad:
    return Wad.open(installed_iwad(name))


def _placed(source: Source, key: Key, error: JaxworldError) -> JaxworldError:
    """Adds the line of the file that led to the error, if there is such a file."""
    where = source.where(key)
    return error if where == source.name else JaxworldValueError(f"{where}: {error}")


def read_levels(source: Source, kinds: Mapping[str, KindSpec]) -> tuple[dict[int, Level], Wad | None]:
    """The levels by number, and the WAD that they are from."""
    terrain = source.spec.terrain
    if [terrain.wad, terrain.grid, terrain.generator, terrain.vox].count(None) != 3:
        source.refuse(("terrain",), "[terrain] needs exactly one of `wad`, `grid`, `generator` and `vox`")
    if terrain.biomes and terrain.generator != "blocks":
        source.refuse(("terrain", "biomes"), "`biomes` are those of a generated landscape, and this world is none")
    if terrain.map is not None and terrain.wad is None:
        source.refuse(("terrain", "map"), "`map` picks a map in a WAD, and this world has none")
    if "levels" in terrain.model_fields_set and terrain.generator is None:
        source.refuse(("terrain", "levels"), "`levels` picks generated levels; for a WAD, give `map` a list")
    check_terrain_keys(source)
    block = BLOCK if isinstance(terrain.voxels, bool) else terrain.voxels
    wad = open_wad(source, "wad") if terrain.wad else None
    if wad:
        levels = _read_maps(source, wad, kinds)
    elif terrain.generator:
        least, usual, most = _SIZES[terrain.generator]
        if not least <= (size := terrain.size or usual) <= most:
            source.refuse(
                ("terrain", "size"), f"`size` must be from {least} to {most} for {terrain.generator}, not {size}"
            )
        if terrain.generator == "blocks":
            check_extent(source.where(("terrain", "levels")), (size, size, LAYERS), len(terrain.levels))
        elif (rooms := size**2 * len(terrain.levels)) > MAX_ROOMS:
            source.refuse(
                ("terrain", "levels"),
                f"these mazes have {rooms:,} rooms in all; the limit is {MAX_ROOMS:,}. Use fewer or smaller ones.",
            )
        levels = {
            number: maze_level(number, size)
            if terrain.generator == "maze"
            else landscape(number, size, block, terrain.biomes)
            for number in terrain.levels
        }
    elif terrain.vox:
        try:
            levels = {0: vox_level(Path(terrain.vox), block)}
        except JaxworldError as error:
            raise _placed(source, ("terrain", "vox"), error) from None
    else:
        levels = {0: grid_level(source)}
    _check_omissions(source, levels.values(), wad)
    if terrain.is_still:
        levels = {number: _stilled(level) for number, level in levels.items()}
    return {number: _cleared(level, kinds) for number, level in levels.items()} if not terrain.monsters else levels, wad


def _stilled(level: Level) -> Level:
    note = ["doors, lifts, switches, teleports, exits and changing lights"] * (level.wiring != Wiring())
    return dataclasses.replace(level, wiring=Wiring(), unsimulated=level.unsimulated + note)


def _wad_level(source: Source, wad: Wad, name: str | None, kinds: Mapping[str, KindSpec]) -> Level:
    try:
        found = read_map(wad, name)
    except JaxworldError as error:
        raise _placed(source, ("terrain", "map"), error) from None
    return doom_level(found, kinds, all_specials(source), source.spec)


def _check_omissions(source: Source, levels: Iterable[Level], wad: Wad | None) -> None:
    """Refuses a task that would not be the one in its files. Freedoom's few omissions are warned of instead."""
    if source.spec.ignore_scripts:
        return
    place = f"{wad.path.name}, map" if wad else ""
    in_maps = [f"{place} {level.facts['map']} has {'; '.join(level.omissions)}" for level in levels if level.omissions]
    if wad and wad.is_game and wad.lump("FREEDOOM"):
        if in_maps:
            warn(f"{'. '.join(in_maps)}, which jaxworld does not simulate.")
        in_maps = []
    if found := [*source.omissions, *in_maps[:_MAX_MAPS_NAMED]]:
        raise JaxworldValueError(
            f"{source.name}: jaxworld does not simulate all of this task, and the rest is a different one. "
            f"{'. '.join(found)}. Port that to a world file with `ignore_scripts = true`, as docs/porting.md shows, "
            "or load the task without it: ignore_scripts=True, --ignore-scripts."
        )


def _read_maps(source: Source, wad: Wad, kinds: Mapping[str, KindSpec]) -> dict[int, Level]:
    names = source.spec.terrain.map
    levels, lines = dict[int, Level](), 0
    for number, name in enumerate(names if isinstance(names, list) else [names]):
        levels[number] = _wad_level(source, wad, name, kinds)
        if (lines := lines + len(cast(Layout, levels[number].layout).lines.ends)) > MAX_LINES:
            source.refuse(("terrain", "map"), f"these maps have too many lines; the limit is {MAX_LINES:,} in all")
    return levels


def _cleared(level: Level, kinds: Mapping[str, KindSpec]) -> Level:
    things = [thing for thing in level.things if thing.kind not in kinds or kinds[thing.kind].category != "monster"]
    return dataclasses.replace(level, things=things)
