"""Opens what a source points at: its levels, and the files that hold its pictures."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from jaxworld.core.errors import JaxworldError, warn
from jaxworld.terrain.voxels.volume import check_extent
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.doom.levels import doom_level
from jaxworld.worlds.doom.maps import read_map
from jaxworld.worlds.doom.wad import Wad, installed_iwad
from jaxworld.worlds.generated import grid_level, maze_level
from jaxworld.worlds.landscapes import BLOCK, LAYERS, landscape
from jaxworld.worlds.levels import Level, Wiring
from jaxworld.worlds.library import all_specials
from jaxworld.worlds.mazes import LARGEST_SIZE
from jaxworld.worlds.spec import Key, KindSpec, Source
from jaxworld.worlds.vox import vox_level

_SIZES = {"maze": (2, 4, LARGEST_SIZE), "blocks": (16, 128, 512)}  # the least, the usual and the greatest
_PORTING = "Port them to a world file, as docs/porting.md shows"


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
    return error if where == source.name else JaxworldError(f"{where}: {error}")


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
    block = BLOCK if isinstance(terrain.voxels, bool) else terrain.voxels
    wad = open_wad(source, "wad") if terrain.wad else None
    if wad:
        names = terrain.map if isinstance(terrain.map, list) else [terrain.map]
        levels = dict(enumerate(_wad_level(source, wad, name, kinds) for name in names))
    elif terrain.generator:
        least, usual, most = _SIZES[terrain.generator]
        if not least <= (size := terrain.size or usual) <= most:
            source.refuse(
                ("terrain", "size"), f"`size` must be from {least} to {most} for {terrain.generator}, not {size}"
            )
        if terrain.generator == "blocks":
            check_extent(source.where(("terrain", "levels")), (size, size, LAYERS), len(terrain.levels))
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
    if found.has_scripts and source.scripts == "refuse":
        raise JaxworldError(
            f"{source.name}: {found.layout.name} has compiled ACS scripts, which jaxworld does not run, and without "
            f"them it is a different task. {_PORTING}, or load it without them: ignore_scripts=True, --ignore-scripts."
        )
    if found.has_scripts and source.scripts == "warn":
        warn(f"{found.layout.name}: its ACS scripts are not run, so what they spawn or reward is missing. {_PORTING}.")
    return doom_level(found, kinds, all_specials(source), source.spec.episode)


def _cleared(level: Level, kinds: Mapping[str, KindSpec]) -> Level:
    things = [thing for thing in level.things if thing.kind not in kinds or kinds[thing.kind].category != "monster"]
    return dataclasses.replace(level, things=things)
