"""Procedural mazes, each of which is determined by its number and size.

A maze is a grid of cells. Those with an odd row and column are rooms, and the cell between two rooms is a wall or a
passage. The grid is divided into a few regions, each with its own textures, light and floor height.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from random import Random
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import SKY, Layout
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout

CELL_SIZE = 96.0  # world units
MAX_MAZE_SIZE = 64  # rooms along a side

_CEILING_HEIGHT = 128.0
_WALLS = ("brick", "blue_brick", "stone", "sandstone", "moss", "wood", "metal", "copper", "teal_tiles", "wallpaper")
_INDOOR_FLOORS = ("tiles", "checker", "parquet", "carpet", "marble", "concrete")
_OUTDOOR_FLOORS = ("grass", "sand", "gravel", "dirt", "cobble", "snow")
_CEILINGS = ("plaster", "concrete", "wood")
_FLOOR_HEIGHTS = (0.0, 0.0, 8.0, 16.0)
_INDOOR_LIGHTS = (176.0, 192.0, 208.0)
_OUTDOOR_LIGHTS = (224.0, 240.0)
_OUTDOOR_PROBABILITY = 0.4
_ROOMS_PER_REGION = 4
_MAX_REGIONS = 6
_ROOMS_PER_LOOP = 8

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Maze:
    """A generated maze."""

    layout: Layout
    room_centres: Float[np.ndarray, "rooms 2"]  # the world x and y of every room, including the goal's
    goal: tuple[float, float]


def generate_maze(number: int, size: int = 4) -> Maze:
    """Generates a connected maze of `size` by `size` rooms, with a few loops. It depends only on the arguments."""
    if not isinstance(number, Integral) or number < 0:
        raise JaxworldValueError(f"there is no maze {number!r}. Mazes have whole numbers from 0 up.")
    if not isinstance(size, Integral) or not 2 <= size <= MAX_MAZE_SIZE:
        raise JaxworldValueError(f"a maze's size must be a whole number from 2 to {MAX_MAZE_SIZE}, not {size!r}.")
    rng = Random(int(number))
    rooms = [(row, column) for row in range(1, 2 * size, 2) for column in range(1, 2 * size, 2)]
    is_open = _carve_passages(rng, rooms, size)

    # Each cell belongs to the region with the nearest centre.
    region_count = min(max(len(rooms) // _ROOMS_PER_REGION, 2), _MAX_REGIONS)
    region_centres = np.array(_shuffle(rng, rooms)[:region_count])
    squared_distances = ((np.indices(is_open.shape) - region_centres[..., None, None]) ** 2).sum(axis=1)
    region = squared_distances.argmin(axis=0)

    open_styles = _choose_styles(rng, region_count)
    solid_styles = [CellStyle(style.wall, solid=True) for style in open_styles]
    cells = np.where(is_open, region, region_count + region)
    layout = grid_layout(f"maze {number}", cells, open_styles + solid_styles, CELL_SIZE)

    rows, columns = np.array(rooms).T
    room_centres = cell_centre(rows, columns, len(is_open), CELL_SIZE)
    goal_x, goal_y = _choose(rng, room_centres.tolist())
    return Maze(layout, room_centres, (goal_x, goal_y))


def _carve_passages(rng: Random, rooms: list[tuple[int, int]], size: int) -> Bool[np.ndarray, "rows columns"]:
    """Returns which cells are open: a spanning tree from a randomised depth-first search, and a few loops."""
    is_open = np.zeros((2 * size + 1, 2 * size + 1), dtype=bool)
    is_open[1::2, 1::2] = True
    stack = [_choose(rng, rooms)]
    unvisited = set(rooms) - set(stack)
    while stack:
        row, column = stack[-1]
        neighbours = ((row - 2, column), (row + 2, column), (row, column - 2), (row, column + 2))
        candidates = [room for room in neighbours if room in unvisited]
        if not candidates:
            stack.pop()
            continue
        room = _choose(rng, candidates)
        is_open[(row + room[0]) // 2, (column + room[1]) // 2] = True
        unvisited.remove(room)
        stack.append(room)

    inner_solid_cells = (np.argwhere(~is_open[1:-1, 1:-1]) + 1).tolist()
    walls_between_rooms = [(row, column) for row, column in inner_solid_cells if (row + column) % 2]
    for wall in _shuffle(rng, walls_between_rooms)[: len(rooms) // _ROOMS_PER_LOOP]:
        is_open[wall] = True
    return is_open


def _choose_styles(rng: Random, region_count: int) -> list[CellStyle]:
    """Chooses the style of each region's open cells. No two share a wall or a floor texture."""
    walls = _shuffle(rng, _WALLS)
    indoor_floors = _shuffle(rng, _INDOOR_FLOORS)
    outdoor_floors = _shuffle(rng, _OUTDOOR_FLOORS)
    styles = []
    for region in range(region_count):
        is_outdoors = rng.random() < _OUTDOOR_PROBABILITY
        style = CellStyle(
            wall=walls[region],
            floor=_choose(rng, _FLOOR_HEIGHTS),
            ceiling=_CEILING_HEIGHT,
            light=_choose(rng, _OUTDOOR_LIGHTS if is_outdoors else _INDOOR_LIGHTS),
            floor_texture=outdoor_floors[region] if is_outdoors else indoor_floors[region],
            ceiling_texture=SKY if is_outdoors else _choose(rng, _CEILINGS),
        )
        styles.append(style)
    return styles


# These stand in for `rng.choice` and `rng.shuffle`: only `rng.random` gives the same sequence in every Python release.
def _choose(rng: Random, options: Sequence[_Item]) -> _Item:
    return options[int(rng.random() * len(options))]


def _shuffle(rng: Random, items: Sequence[_Item]) -> list[_Item]:
    """Returns a shuffled copy."""
    return sorted(items, key=lambda _: rng.random())
