"""Builds the sector levels that come from no WAD: numbered mazes, and the text grids of world files."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from jaxworld.errors import suggest_name
from jaxworld.terrain.sectors.layout import SKY
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout
from jaxworld.worlds.generators.grid_specials import GridSectors
from jaxworld.worlds.generators.mazes import generate_maze
from jaxworld.worlds.level import Level, Spot, Thing
from jaxworld.worlds.sector_rules import find_sector_calls
from jaxworld.worlds.spec import CellSpec, Source

MAX_GRID_SIDE = 256  # cells
_DEFAULT_LEGEND = {"#": CellSpec(solid=True), ".": CellSpec(), "@": CellSpec(kind="player")}
_UNINHERITED_FIELDS = {"tag", "kind", "angle", "solid", "special", "target"}  # which other symbols do not take from "."


def build_maze_level(number: int, size: int) -> Level:
    """Builds a maze. Its goal room is tagged "goal". Every other room is a player start, and is tagged "room"."""
    maze = generate_maze(number, size)
    rooms = [Spot(x, y) for x, y in maze.room_centres.tolist() if (x, y) != maze.goal]
    marks = {"goal": [Spot(*maze.goal)], "room": rooms}
    floor_damage = np.zeros(len(maze.layout.sectors.floor))
    return Level(maze.layout, floor_damage, starts=rooms, tagged_spots=marks)


def build_grid_level(source: Source) -> Level:
    """Builds the level that a world file draws in `terrain.grid`, with its starts, things, tags and specials."""
    cell_size = source.spec.terrain.cell
    calls = find_sector_calls(source)
    legend = _resolve_legend(source, {tag for call in calls if call.name == "set_wall_texture" for tag in call.tags})
    rows = _parse_rows(source, legend)
    symbol_numbers = {symbol: number for number, symbol in enumerate(legend)}
    symbols = np.array([[symbol_numbers[symbol] for symbol in row] for row in rows])
    sectors = GridSectors(source, symbols, legend, calls)
    styles = [_cell_style(cell, moves=sector in sectors.moving) for sector, cell in enumerate(sectors.specs)]
    layout = sectors.with_tags(grid_layout(source.where(("terrain", "grid")), sectors.cells, styles, cell_size))

    level = Level(layout, np.array([cell.damage for cell in sectors.specs]), tag_numbers=sectors.tag_numbers)
    for row, column in np.ndindex(symbols.shape):
        cell = legend[rows[row][column]]
        if cell.tag is None and cell.kind is None:
            continue
        x, y = cell_centre(row, column, len(rows), cell_size).tolist()
        spot = Spot(x, y, math.radians(cell.angle))
        if cell.tag is not None and not cell.solid:
            level.tagged_spots.setdefault(str(cell.tag).casefold(), []).append(spot)
        if cell.kind is not None and cell.kind.casefold() == "player":
            level.starts.append(spot)
        elif cell.kind is not None:
            level.things.append(Thing(cell.kind.casefold(), spot))
    return dataclasses.replace(level, specials=sectors.build_wiring(layout, level.tagged_spots))


def _resolve_legend(source: Source, wall_tags: Collection[str]) -> dict[str, CellSpec]:
    """Merges the file's legend into the default one. A symbol looks like "." in whatever it does not set itself.

    `wall_tags` are those whose walls a rule changes.
    """
    file_legend = source.spec.terrain.legend
    inherited = file_legend.get(".", CellSpec()).model_dump(exclude_unset=True, exclude=_UNINHERITED_FIELDS)
    legend = {}
    for symbol, entry in (_DEFAULT_LEGEND | file_legend).items():
        key = ("terrain", "legend", symbol)
        if len(symbol) != 1 or symbol.isspace():
            source.fail(key, f"a legend's key must be one visible character, not {symbol!r}")
        defaults = _DEFAULT_LEGEND.get(symbol, CellSpec()).model_dump(exclude_unset=True)
        settings = inherited | defaults | entry.model_dump(exclude_unset=True)
        cell = CellSpec(**settings)
        if cell.ceiling < cell.floor:
            source.fail(key, f"the floor of {symbol!r} is above its ceiling")
        has_idle_tag = cell.tag is not None and cell.special is None and str(cell.tag).casefold() not in wall_tags
        if cell.solid and (cell.kind is not None or has_idle_tag):
            source.fail(
                key,
                f"{symbol!r} is solid, so it can hold no kind, and a tag only with a special or for set_wall_texture()",
            )
        legend[symbol] = cell
    return legend


def _parse_rows(source: Source, legend: dict[str, CellSpec]) -> list[str]:
    """Returns the grid's rows without blank lines, having checked their size and their symbols."""
    key = ("terrain", "grid")
    lines = (source.spec.terrain.grid or "").split("\n")
    rows = {line_number: line.strip() for line_number, line in enumerate(lines) if line.strip()}
    if not rows:
        source.fail(key, "the grid is empty")
    width = len(next(iter(rows.values())))
    if max(len(rows), width) > MAX_GRID_SIDE:
        source.fail(key, f"the grid is {width} by {len(rows)} cells; the limit is {MAX_GRID_SIDE} a side")
    for line_number, row in rows.items():
        for symbol in row:
            if symbol not in legend:
                source.fail((*key, line_number), f"{symbol!r} is not in the legend. {suggest_name(symbol, legend)}")
        if len(row) != width:
            source.fail((*key, line_number), f"this row of the grid has {len(row)} cells, and the first has {width}")
    return list(rows.values())


def _cell_style(cell: CellSpec, moves: bool) -> CellStyle:
    return CellStyle(
        wall=cell.wall,
        solid=cell.solid,
        floor=cell.floor,
        ceiling=cell.ceiling,
        light=cell.light,
        floor_texture=cell.floor_texture,
        ceiling_texture=SKY if cell.ceiling_texture.casefold() == "sky" else cell.ceiling_texture,
        moves=moves,
    )
