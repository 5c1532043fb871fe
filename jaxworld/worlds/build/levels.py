"""Reads or generates the levels that a world's [terrain] names."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxworld.core.levels import LevelNumbers
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.terrain.sectors.changes import SectorChanges
from jaxworld.terrain.sectors.layout import SKY, Layout
from jaxworld.terrain.voxels.volume import check_extent
from jaxworld.worlds.art.assets import qualify_name
from jaxworld.worlds.build.unused_keys import check_terrain_keys
from jaxworld.worlds.doom.levels import build_doom_level
from jaxworld.worlds.formats.vox import read_vox_level
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import read_map
from jaxworld.worlds.generators.grid_stack import MAX_SQUARES, is_shareable
from jaxworld.worlds.generators.landscapes import DEFAULT_BLOCK_SIZE, LAYERS, generate_landscape
from jaxworld.worlds.generators.maze_levels import build_maze_levels, stack_mazes
from jaxworld.worlds.generators.mazes import DOOR_COLOURS, MAX_MAZE_SIZE
from jaxworld.worlds.generators.text_grids import TextGrids
from jaxworld.worlds.level import Level, LevelSpecials
from jaxworld.worlds.library import resolve_actors, resolve_specials
from jaxworld.worlds.sector_rules import allow_rule_changes, find_sector_calls
from jaxworld.worlds.spec import MAX_LEVELS, KindSpec, Source, TerrainSpec
from jaxworld.worlds.wads import errors_at_terrain_key, open_wads

MAX_LINES = 2**19  # in all the maps of a world together
# These decide whether levels share a mesh. They must not change, since a stored state names its mesh's triangles.
MAX_ROOMS = 2**19  # in all the mazes of a world together, if each has a mesh of its own
MAX_UNSHARED_GRIDS = 64  # of a world, unless something in it needs a mesh for each
MAX_UNSHARED_SQUARES = 2**21  # in all the grids of a world together, if each has a mesh of its own
_MAX_MAPS_IN_MESSAGE = 4


class _SizeRange(NamedTuple):
    minimum: int
    default: int
    maximum: int


_SIZE_BY_GENERATOR = {"maze": _SizeRange(2, 4, MAX_MAZE_SIZE), "blocks": _SizeRange(16, 128, 512)}


def read_levels(source: Source, kinds: Mapping[str, KindSpec]) -> tuple[dict[int, Level], list[Wad]]:
    """Returns a world's levels by number, and the WADs that they are from, if any.

    If the levels share a mesh, there is one entry, which holds their stack.
    """
    _check_terrain_type(source)
    check_terrain_keys(source)
    _check_is_range(source, source.spec.terrain.levels)

    terrain = source.spec.terrain
    wads = open_wads(source)
    if wads:
        levels = _read_maps(source, wads, kinds)
    elif terrain.generator:
        levels = _generate_levels(source, terrain.generator)
    elif terrain.vox:
        with errors_at_terrain_key(source, "vox"):
            levels = {0: read_vox_level(Path(terrain.vox), _voxel_size(terrain))}
    else:
        levels = _read_grids(source, kinds)
    _check_omissions(source, levels.values(), wads)

    if terrain.is_static:
        levels = {number: _remove_specials(level) for number, level in levels.items()}
    if not terrain.monsters:
        levels = {number: _remove_monsters(level, kinds) for number, level in levels.items()}
    return allow_rule_changes(source, levels), wads


def _check_terrain_type(source: Source) -> None:
    terrain = source.spec.terrain
    if sum(value is not None for value in (terrain.wad, terrain.grid, terrain.generator, terrain.vox)) != 1:
        source.fail(("terrain",), "[terrain] needs exactly one of `wad`, `grid`, `generator` and `vox`")
    if terrain.biomes and terrain.generator != "blocks":
        source.fail(("terrain", "biomes"), "`biomes` are those of a generated landscape, and this world is none")
    if terrain.map is not None and terrain.wad is None:
        source.fail(("terrain", "map"), "`map` picks a map in a WAD, and this world has none")
    if "levels" in terrain.model_fields_set and terrain.generator is None and terrain.grid is None:
        source.fail(("terrain", "levels"), "`levels` picks generated levels or grids; for a WAD, give `map` a list")


def _voxel_size(terrain: TerrainSpec) -> float:
    return DEFAULT_BLOCK_SIZE if isinstance(terrain.voxels, bool) else terrain.voxels


def _read_maps(source: Source, wads: Sequence[Wad], kinds: Mapping[str, KindSpec]) -> dict[int, Level]:
    """Reads each of the maps that `map` names from the first WAD, then from the second, and so on."""
    names = source.spec.terrain.map
    map_names = names if isinstance(names, list) else [names]
    if len(wads) * len(map_names) > MAX_LEVELS:
        source.fail(("terrain", "map"), f"these WADs and maps give too many levels; the limit is {MAX_LEVELS:,}")
    actors = resolve_actors(source)
    specials = resolve_specials(source)
    levels = {}
    num_lines = 0
    for number, (index, name) in enumerate(itertools.product(range(len(wads)), map_names)):
        with errors_at_terrain_key(source, "map"):
            doom_map = read_map(wads[index], name)
        level = build_doom_level(doom_map, kinds, specials, source.spec, actors.classes[index])
        levels[number] = dataclasses.replace(
            level,
            layout=_qualify_textures(doom_map.layout, index),
            omissions=level.omissions + actors.omissions[index],
            changes=_qualify_changes(level.changes, index),
            wad_index=index,
        )
        num_lines += len(doom_map.layout.lines.ends)
        if num_lines > MAX_LINES:
            source.fail(("terrain", "map"), f"these maps have too many lines; the limit is {MAX_LINES:,} in all")
    return levels


def _qualify_textures(layout: Layout, wad_index: int) -> Layout:
    """Makes a layout's names of textures mean those of its own WAD."""
    if wad_index == 0:
        return layout

    qualify = functools.partial(_qualify, wad_index=wad_index)
    qualify_all = np.vectorize(qualify, otypes=[object])
    lines = dataclasses.replace(layout.lines, texture=qualify_all(layout.lines.texture))
    sectors = dataclasses.replace(layout.sectors, texture=qualify_all(layout.sectors.texture))
    return dataclasses.replace(layout, lines=lines, sectors=sectors, sky=qualify(layout.sky))


def _qualify_changes(changes: SectorChanges, wad_index: int) -> SectorChanges:
    """Does the same for the textures that scripts can set."""
    flats = tuple(_qualify(name, wad_index) for name in changes.flats)
    wall_textures = tuple(_qualify(name, wad_index) for name in changes.wall_textures)
    return dataclasses.replace(changes, flats=flats, wall_textures=wall_textures)


def _qualify(name: str, wad_index: int) -> str:
    return name if name in ("", SKY) else qualify_name(name, wad_index)


def _generate_levels(source: Source, generator: str) -> dict[int, Level]:
    terrain = source.spec.terrain
    min_size, default_size, max_size = _SIZE_BY_GENERATOR[generator]
    size = terrain.size or default_size
    if not min_size <= size <= max_size:
        source.fail(("terrain", "size"), f"`size` must be from {min_size} to {max_size} for {generator}, not {size}")

    if generator == "blocks":
        if len(terrain.levels) > MAX_LEVELS:
            source.fail(("terrain", "levels"), f"these are too many landscapes; the limit is {MAX_LEVELS:,}")
        check_extent(source.where(("terrain", "levels")), (size, size, LAYERS), len(terrain.levels))
        return {
            number: generate_landscape(number, size, _voxel_size(terrain), terrain.biomes) for number in terrain.levels
        }

    return _generate_mazes(source, size)


def _generate_mazes(source: Source, size: int) -> dict[int, Level]:
    """Each maze has a mesh of its own wherever jaxworld 0.1 gave it one, since stored states name its triangles."""
    terrain = source.spec.terrain
    numbers = list(dict.fromkeys(terrain.levels))
    if not terrain.doors and len(numbers) <= MAX_LEVELS and size**2 * len(numbers) <= MAX_ROOMS:
        return build_maze_levels(numbers, size)

    obstacle = _obstacle_to_sharing(source)
    if terrain.doors:
        _check_doors(source, size, obstacle)
    elif obstacle:
        source.fail(
            ("terrain", "levels"),
            f"with {obstacle}, the limits are {MAX_LEVELS:,} mazes and {MAX_ROOMS:,} rooms in all. "
            "Use fewer or smaller ones.",
        )
    _check_squares(source, len(numbers), (2 * size + 1) ** 2, MAX_SQUARES)
    return {numbers[0]: stack_mazes(source, _as_level_numbers(source, numbers), size)}


def _check_doors(source: Source, size: int, obstacle: str | None) -> None:
    terrain = source.spec.terrain
    key = ("terrain", "doors")
    if terrain.doors > size:
        source.fail(key, f"a maze of size {size} has room for {size} doors, not {terrain.doors}")
    if obstacle or not terrain.specials:
        source.fail(key, f"a maze cannot have both `doors` and {obstacle or '`specials = false`'}")
    specials = resolve_specials(source)
    for name in (f"{colour}_door" for colour in DOOR_COLOURS[: terrain.doors]):
        if not is_shareable(specials[name]):
            source.fail(("specials", name), "a maze's door can only move its own floor or ceiling")
        if specials[name].on == "use" and "use" not in source.spec.episode.buttons:
            source.fail(("episode", "buttons"), 'the maze has doors, so its `buttons` need "use"')


def _read_grids(source: Source, kinds: Mapping[str, KindSpec]) -> dict[int, Level]:
    grids = TextGrids(source)
    count = len(grids.rows)
    obstacle = _obstacle_to_sharing(source) or grids.obstacle_to_sharing()
    is_few = count <= MAX_UNSHARED_GRIDS and count * math.prod(grids.shape) <= MAX_UNSHARED_SQUARES
    if not is_few and not obstacle:
        _check_squares(source, count, math.prod(grids.shape), MAX_SQUARES)
        numbers = _as_level_numbers(source, list(grids.rows))
        left_out = () if source.spec.terrain.monsters else [name for name in kinds if kinds[name].category == "monster"]
        return {numbers[0]: grids.build_stack(numbers, left_out)}

    if count > MAX_LEVELS:
        source.fail(("terrain", "grid"), f"with {obstacle}, the limit is {MAX_LEVELS:,} grids, and these are {count:,}")
    _check_squares(source, count, math.prod(grids.shape), MAX_UNSHARED_SQUARES)
    return grids.build_levels()


def _obstacle_to_sharing(source: Source) -> str | None:
    """Names a setting for which each level needs a mesh of its own, if there is one."""
    terrain = source.spec.terrain
    if terrain.voxels:
        return "`voxels`"
    if terrain.animations:
        return "`animations`"
    calls = find_sector_calls(source)
    return f"{calls[0].name}()" if calls else None


def _check_squares(source: Source, levels: int, squares_each: int, limit: int) -> None:
    if levels * squares_each > limit:
        source.fail(
            ("terrain", "levels"),
            f"{levels:,} levels of up to {squares_each:,} cells are too many; the limit is {limit:,} cells in all. "
            "Use fewer or smaller ones.",
        )


def _as_level_numbers(source: Source, numbers: Sequence[int]) -> LevelNumbers:
    """Returns `World.levels`: a tuple of a few numbers, or a range of many."""
    if len(numbers) <= MAX_LEVELS:
        return tuple(numbers)
    _check_is_range(source, numbers)
    return range(numbers[0], numbers[-1] + 1, numbers[1] - numbers[0])


def _check_is_range(source: Source, numbers: Sequence[int]) -> None:
    steps = np.diff(numbers)
    if len(numbers) > MAX_LEVELS and not steps.min() == steps.max() > 0:
        source.fail(("terrain", "levels"), f"more than {MAX_LEVELS:,} levels must be a count or an ascending range")


def _check_omissions(source: Source, levels: Iterable[Level], wads: Sequence[Wad]) -> None:
    """Raises if the files hold something that changes play and is not simulated. For Freedoom's maps it only warns."""
    if source.spec.ignore_scripts:
        return
    map_omissions: list[str] = []
    freedoom_omissions: list[str] = []
    for level in levels:
        if level.omissions:
            wad = wads[level.wad_index]
            notes = freedoom_omissions if wad.is_freedoom else map_omissions
            notes.append(f"{wad.path.name}, map {level.metadata['map']} has {'; '.join(level.omissions)}")
    if freedoom_omissions:
        warn(f"{'. '.join(freedoom_omissions)}, which jaxworld does not simulate.")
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
