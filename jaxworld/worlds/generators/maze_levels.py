"""Builds the levels of generated mazes, each with a mesh of its own or all as one stack.

The goal's room is tagged "goal". Every room in which a player may begin is a start, and is tagged "room".
"""

from collections.abc import Sequence

import numpy as np

from jaxworld.core.levels import LevelNumbers
from jaxworld.worlds.contents import Contents
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout
from jaxworld.worlds.generators.grid_stack import square_spots, summarise_stack
from jaxworld.worlds.generators.mazes import CELL_SIZE, DOOR_COLOURS, decode_style, generate_mazes, room_squares
from jaxworld.worlds.level import GridStack, Level, Spot, Trigger, trigger_causes
from jaxworld.worlds.library import resolve_specials
from jaxworld.worlds.spec import Source


def build_maze_levels(numbers: Sequence[int], size: int) -> dict[int, Level]:
    """Builds mazes without doors as separate levels."""
    mazes = generate_mazes(numbers, size)
    side = 2 * size + 1
    rooms = [Spot(x, y) for x, y in cell_centre(*np.divmod(room_squares(size), side), side, CELL_SIZE).tolist()]
    levels = {}
    for index, number in enumerate(numbers):
        open_styles = [decode_style(code) for code in mazes.region_style[index]]
        styles = open_styles + [CellStyle(style.wall, solid=True) for style in open_styles]
        squares = mazes.region[index] + len(open_styles) * ~mazes.is_open[index]
        layout = grid_layout(f"maze {number}", squares, styles, CELL_SIZE)
        starts = [room for room, is_start in zip(rooms, mazes.is_start[index], strict=True) if is_start]
        tagged = {"goal": [rooms[mazes.goal[index]]], "room": starts}
        levels[number] = Level(layout, np.zeros(len(styles)), starts=starts, tagged_spots=tagged)
    return levels


def stack_mazes(source: Source, numbers: LevelNumbers, size: int) -> Level:
    """Builds mazes that share a mesh."""
    colours = DOOR_COLOURS[: source.spec.terrain.doors]
    mazes = generate_mazes(numbers, size, len(colours))
    count, *shape = mazes.is_open.shape
    players = source.spec.episode.total_players
    start_counts = mazes.is_start.sum(axis=1)
    if colours and start_counts.min() < players:
        source.fail(
            ("terrain", "doors"),
            f"before its first door, maze {numbers[start_counts.argmin()]} has starts for only {start_counts.min()} of "
            f"{players} players. Use a larger `size`, fewer `doors` or other `levels`.",
        )

    # The doors' styles come first, then those of open squares and then those of solid ones.
    codes, code_of_region = np.unique(mazes.region_style.ravel(), return_inverse=True)
    open_styles = [decode_style(code) for code in codes]
    solid_styles = [CellStyle(style.wall, solid=True) for style in open_styles]
    door_styles = [CellStyle(f"{colour}_door", ceiling=0, moves=True) for colour in colours]
    numbering: dict[CellStyle, int] = {}
    style_numbers = [numbering.setdefault(style, len(numbering)) for style in door_styles + open_styles + solid_styles]
    open_style, solid_style = np.array(style_numbers[len(colours) :], np.int16).reshape(2, -1)[:, code_of_region]

    index = np.arange(count)[:, None]
    region = mazes.region.reshape(count, -1)
    squares = np.where(
        mazes.is_open.reshape(count, -1),
        open_style.reshape(count, -1)[index, region],
        solid_style.reshape(count, -1)[index, region],
    )
    squares[index, mazes.doors] = np.arange(len(colours))

    rooms = room_squares(size)
    start_level, start_room = np.nonzero(mazes.is_start)
    starts = square_spots(start_level, rooms[start_room], shape, CELL_SIZE)
    contents = Contents(
        levels=count,
        name=lambda index: f"maze {numbers[index]}",
        starts=starts,
        tagged={"goal": square_spots(index.ravel(), rooms[mazes.goal], shape, CELL_SIZE), "room": starts},
        things=square_spots(index.repeat(len(colours)), rooms[mazes.keys].ravel(), shape, CELL_SIZE),
        thing_kinds=np.tile(np.array([f"{colour}_key" for colour in colours], object), count),
    )
    stack = GridStack(numbers, squares.reshape(count, *shape), list(numbering), CELL_SIZE, contents)

    specials = resolve_specials(source) if colours else {}
    triggers = {}
    for style, colour in enumerate(colours):
        special = specials[f"{colour}_door"]
        triggers[style] = Trigger(special, causes=trigger_causes(special), targets=(style,), tag=f"{colour}_door")
    return summarise_stack(stack, np.zeros(len(numbering)), triggers)
