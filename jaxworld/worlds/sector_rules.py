"""Finds what a world file's rules change about sectors, before its levels are built, and allows it in the levels."""

import ast
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from jaxworld.config.tables import KeyPath
from jaxworld.stages.rules.parser import find_identifiers, parse_statement
from jaxworld.stages.rules.sector_calls import (
    ROLL,
    SECTOR_EFFECTS,
    SECTOR_FUNCTIONS,
    SectorNames,
    parse_tags,
    parse_texture,
)
from jaxworld.stages.rules.symbols import bind_arguments, callee_name
from jaxworld.terrain.sectors.changes import SectorChanges
from jaxworld.terrain.sectors.layout import Layout
from jaxworld.worlds.level import Level
from jaxworld.worlds.spec import Expression, Source

_SIGNATURES = SECTOR_EFFECTS | SECTOR_FUNCTIONS
_WORDS_THAT_VARY = {"under", ROLL, "uniform", "integer", "chance"}  # with one, a call may treat each tag differently


class SectorCall(NamedTuple):
    """One call about sectors in a world file."""

    key: KeyPath
    name: str
    tags: list[str]
    texture: str | None
    crushes: bool
    varies: bool  # it may treat each of its tags differently


def find_sector_calls(source: Source) -> list[SectorCall]:
    """Returns the calls about sectors in a world file's rules."""
    calls = []
    for key, text in _all_code(source):
        with source.errors_at(key):
            for node in ast.walk(parse_statement(str(text))):
                if isinstance(node, ast.Call) and (name := callee_name(node)) in _SIGNATURES:
                    arguments = bind_arguments(node, _SIGNATURES, "effect")
                    tags, _ = parse_tags(arguments["tag"])
                    texture = parse_texture(name, arguments["texture"]) if "texture" in arguments else None
                    varies = not _WORDS_THAT_VARY.isdisjoint(find_identifiers(node))
                    calls.append(SectorCall(key, name, tags, texture, "crush" in arguments, varies))
    return calls


def _all_code(source: Source) -> Iterator[tuple[KeyPath, Expression]]:
    for index, rule in enumerate(source.spec.rules):
        for field in ("when", "after", "then"):
            code = getattr(rule, field)
            if isinstance(code, list):
                yield from ((("rules", index, field, position), text) for position, text in enumerate(code))
            elif code is not None:
                yield ("rules", index, field), code


def allow_rule_changes(source: Source, levels: dict[int, Level]) -> dict[int, Level]:
    """Adds what the rules change to each level's `changes`. Their textures get the same indices in every level."""
    calls = find_sector_calls(source)
    if not calls:
        return levels
    if source.spec.terrain.voxels or not all(isinstance(level.layout, Layout) for level in levels.values()):
        source.fail(calls[0].key, f"{calls[0].name}() needs a terrain of sectors, and this world has voxels")

    names = {call.name for call in calls}
    sector_calls = [call for call in calls if call.name != "set_wall_texture"]
    sector_tags = sector_names(list(levels.values())).sector_tags
    changes = SectorChanges(
        floors="move_floor" in names,
        ceilings="move_ceiling" in names,
        crush=any(call.crushes for call in calls),
        waggle="waggle_floor" in names,
        damage="set_floor_damage" in names,
        lights=not names.isdisjoint({"set_light", "glow_light"}),
        flats=_textures(sector_calls),
        wall_textures=_textures([call for call in calls if call.name == "set_wall_texture"]),
        tags=frozenset(tag for call in sector_calls for name in call.tags for tag in sector_tags.get(name, ())),
    )
    flats = max(len(level.changes.flats) for level in levels.values())
    walls = max(len(level.changes.wall_textures) for level in levels.values())

    def allow(level: Level) -> Level:
        own = level.changes
        padded = dataclasses.replace(own, flats=_pad(own.flats, flats), wall_textures=_pad(own.wall_textures, walls))
        return dataclasses.replace(level, changes=padded | changes)

    return {number: allow(level) for number, level in levels.items()}


def sector_names(levels: Sequence[Level]) -> SectorNames:
    """Returns the tags that any of the levels has, and the indices of the textures that the rules name."""
    first = levels[0]
    if not isinstance(first.layout, Layout):
        return SectorNames()
    layouts = [cast(Layout, level.layout) for level in levels]
    sector_tags = _numbered([layout.sectors.tag for layout in layouts])
    line_ids = _numbered([layout.lines.id for layout in layouts])
    if first.tag_numbers:
        sector_tags = _named({"0": [0]} | first.tag_numbers, sector_tags)
        line_ids = _named(first.tag_numbers, line_ids)
    else:
        line_ids.pop("0", None)
    return SectorNames(
        sector_tags,
        line_ids,
        flats={name: index for index, name in enumerate(first.changes.flats)},
        wall_textures={name: index for index, name in enumerate(first.changes.wall_textures)},
    )


def _numbered(columns: Sequence[np.ndarray | None]) -> dict[str, list[int]]:
    """Names each number that the columns hold by its digits. A missing column holds only 0."""
    numbers = {number for column in columns for number in ([0] if column is None else np.unique(column).tolist())}
    return {str(number): [number] for number in sorted(numbers)}


def _named(tag_numbers: dict[str, list[int]], numbered: dict[str, list[int]]) -> dict[str, list[int]]:
    """Returns a grid's tags with those of their numbers that are in use."""
    in_use = {name: [number for number in numbers if str(number) in numbered] for name, numbers in tag_numbers.items()}
    return {name: numbers for name, numbers in in_use.items() if numbers}


def _textures(calls: Sequence[SectorCall]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(call.texture for call in calls if call.texture is not None))


def _pad(names: tuple[str, ...], length: int) -> tuple[str, ...]:
    return names + ("",) * (length - len(names))
