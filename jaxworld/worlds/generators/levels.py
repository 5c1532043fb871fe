"""Levels that come from no WAD: mazes by number, and text grids."""

import dataclasses
import math

import numpy as np

from jaxworld.errors import suggestion
from jaxworld.terrain.sectors.layout import SKY
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout
from jaxworld.worlds.generators.grid_specials import Patches
from jaxworld.worlds.generators.mazes import generate_maze
from jaxworld.worlds.level import Level, Spot, Thing
from jaxworld.worlds.spec import CellSpec, Source

MAX_GRID_SIDE = 256  # cells
_PLAIN_LEGEND = {"#": CellSpec(solid=True), ".": CellSpec(), "@": CellSpec(kind="player")}


def maze_level(number: int, size: int) -> Level:
    """The goal's room is tagged "goal", and every other "room"."""
    maze = generate_maze(number, size)
    rooms = [Spot(x, y) for x, y in maze.free.tolist() if (x, y) != maze.goal]
    marks = {"goal": [Spot(*maze.goal)], "room": rooms}
    return Level(maze.layout, np.zeros(len(maze.layout.sectors.floor)), starts=rooms, marks=marks)


def grid_level(source: Source) -> Level:
    terrain = source.spec.terrain
    legend = _legend(source)
    rows = _rows(source, legend)
    symbols = list(legend)
    cells = np.array([[symbols.index(symbol) for symbol in row] for row in rows])
    patches = Patches(source, cells, legend)
    styles = [_style(cell, sector in patches.moved) for sector, cell in enumerate(patches.specs)]
    layout = grid_layout(source.where(("terrain", "grid")), patches.cells, styles, terrain.cell)
    level = Level(layout, np.array([cell.damage for cell in patches.specs]))
    for (row, column), symbol in np.ndenumerate(cells):
        cell = legend[symbols[symbol]]
        if cell.tag is None and cell.kind is None:
            continue
        x, y = cell_centre(row, column, len(rows), terrain.cell).tolist()
        spot = Spot(x, y, math.radians(cell.angle))
        if cell.tag is not None and not cell.solid:
            level.marks.setdefault(str(cell.tag).casefold(), []).append(spot)
        if cell.kind is not None and cell.kind.casefold() == "player":
            level.starts.append(spot)
        elif cell.kind is not None:
            level.things.append(Thing(cell.kind.casefold(), spot))
    return dataclasses.replace(level, wiring=patches.wiring(layout, level.marks))


def _legend(source: Source) -> dict[str, CellSpec]:
    """An open cell looks like "." in whatever it does not set itself."""
    given = source.spec.terrain.legend
    ground = given.get(".", CellSpec()).model_dump(
        exclude_unset=True, exclude={"tag", "kind", "angle", "solid", "special", "target"}
    )
    legend = {}
    for symbol, cell in (_PLAIN_LEGEND | given).items():
        if len(symbol) != 1 or symbol.isspace():
            source.refuse(
                ("terrain", "legend", symbol), f"a legend's key must be one visible character, not {symbol!r}"
            )
        plain = _PLAIN_LEGEND.get(symbol, CellSpec()).model_dump(exclude_unset=True)
        legend[symbol] = cell = CellSpec(**ground | plain | cell.model_dump(exclude_unset=True))
        if cell.ceiling < cell.floor:
            source.refuse(("terrain", "legend", symbol), f"the floor of {symbol!r} is above its ceiling")
        if cell.solid and (cell.kind is not None or (cell.tag is not None and cell.special is None)):
            source.refuse(
                ("terrain", "legend", symbol),
                f"{symbol!r} is solid, so it can hold no kind, and a tag only with a special",
            )
    return legend


def _rows(source: Source, legend: dict[str, CellSpec]) -> list[str]:
    lines = (source.spec.terrain.grid or "").split("\n")
    rows = {number: line.strip() for number, line in enumerate(lines) if line.strip()}
    if not rows:
        source.refuse(("terrain", "grid"), "the grid is empty")
    width = len(next(iter(rows.values())))
    if max(len(rows), width) > MAX_GRID_SIDE:
        source.refuse(
            ("terrain", "grid"), f"the grid is {width} by {len(rows)} cells; the limit is {MAX_GRID_SIDE} a side"
        )
    for number, row in rows.items():
        if unknown := [symbol for symbol in row if symbol not in legend]:
            source.refuse(
                ("terrain", "grid", number), f"{unknown[0]!r} is not in the legend. {suggestion(unknown[0], legend)}"
            )
        if len(row) != width:
            source.refuse(
                ("terrain", "grid", number), f"this row of the grid has {len(row)} cells, and the first has {width}"
            )
    return list(rows.values())


def _style(cell: CellSpec, moves: bool) -> CellStyle:
    overhead = SKY if cell.ceiling_texture.casefold() == "sky" else cell.ceiling_texture
    return CellStyle(cell.wall, cell.solid, cell.floor, cell.ceiling, cell.light, cell.floor_texture, overhead, moves)
