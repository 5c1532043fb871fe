"""Mazes by number."""

from dataclasses import dataclass
from numbers import Integral
from random import Random
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import SKY, Layout
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout

CELL = 96.0
WALL_HEIGHT = 128.0
LARGEST_SIZE = 64

_WALLS = ("brick", "blue_brick", "stone", "sandstone", "moss", "wood", "metal", "copper", "teal_tiles", "wallpaper")
_INDOOR_FLOORS = ("tiles", "checker", "parquet", "carpet", "marble", "concrete")
_OUTDOOR_FLOORS = ("grass", "sand", "gravel", "dirt", "cobble", "snow")
_CEILINGS = ("plaster", "concrete", "wood")
_FLOOR_HEIGHTS = (0.0, 0.0, 8.0, 16.0)
_INDOOR_LIGHTS = (176.0, 192.0, 208.0)
_OUTDOOR_LIGHTS = (224.0, 240.0)
_OUTDOOR_SHARE = 0.4
_ROOMS_A_REGION, _MOST_REGIONS = 4, 6
_ROOMS_A_LOOP = 8

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Maze:
    layout: Layout
    free: Float[np.ndarray, "rooms 2"]  # the centre of every room, the goal's included
    goal: tuple[float, float]


def generate_maze(number: int, size: int = 4) -> Maze:
    """A connected maze of `size` by `size` rooms, with a few loops. It depends on its two arguments alone."""
    if not isinstance(number, Integral) or number < 0:
        raise JaxworldValueError(f"there is no maze {number!r}. Mazes have whole numbers from 0 up.")
    if not isinstance(size, Integral) or not 2 <= size <= LARGEST_SIZE:
        raise JaxworldValueError(f"a maze's size must be a whole number from 2 to {LARGEST_SIZE}, not {size!r}.")
    # Only Random.random() is promised to give the same sequence in every Python release.
    random = Random(int(number))
    rooms = [(row, column) for row in range(1, 2 * size, 2) for column in range(1, 2 * size, 2)]
    is_open = _carve(random, rooms, size)

    regions = min(max(len(rooms) // _ROOMS_A_REGION, 2), _MOST_REGIONS)
    hearts = np.array(_shuffled(random, rooms)[:regions])
    region = ((np.indices(is_open.shape) - hearts[..., None, None]) ** 2).sum(axis=1).argmin(axis=0)
    styles = _styles(random, regions)
    styles += [CellStyle(style.wall, solid=True) for style in styles]
    layout = grid_layout(f"maze {number}", np.where(is_open, region, regions + region), styles, CELL)

    rows, columns = np.array(rooms).T
    free = cell_centre(rows, columns, len(is_open), CELL)
    x, y = _pick(random, tuple(free.tolist()))
    return Maze(layout, free, (x, y))


def _carve(random: Random, rooms: list[tuple[int, int]], size: int) -> Bool[np.ndarray, "rows columns"]:
    """Opens a depth-first tree of passages, and then a few more walls to make loops."""
    is_open = np.zeros((2 * size + 1, 2 * size + 1), dtype=bool)
    is_open[1::2, 1::2] = True
    trail = [_pick(random, tuple(rooms))]
    unseen = set(rooms) - set(trail)
    while trail:
        row, column = trail[-1]
        around = ((row - 2, column), (row + 2, column), (row, column - 2), (row, column + 2))
        if onward := tuple(room for room in around if room in unseen):
            room = _pick(random, onward)
            is_open[(row + room[0]) // 2, (column + room[1]) // 2] = True
            unseen.remove(room)
            trail.append(room)
        else:
            trail.pop()
    walls = [(row, column) for row, column in (np.argwhere(~is_open[1:-1, 1:-1]) + 1).tolist() if (row + column) % 2]
    for wall in _shuffled(random, walls)[: len(rooms) // _ROOMS_A_LOOP]:
        is_open[wall] = True
    return is_open


def _styles(random: Random, regions: int) -> list[CellStyle]:
    """Open styles of which no two share a wall or a floor texture."""
    walls, indoor, outdoor = (_shuffled(random, list(names)) for names in (_WALLS, _INDOOR_FLOORS, _OUTDOOR_FLOORS))
    styles = []
    for region in range(regions):
        outdoors = random.random() < _OUTDOOR_SHARE
        style = CellStyle(
            wall=walls[region],
            floor=_pick(random, _FLOOR_HEIGHTS),
            ceiling=WALL_HEIGHT,
            light=_pick(random, _OUTDOOR_LIGHTS if outdoors else _INDOOR_LIGHTS),
            floor_texture=(outdoor if outdoors else indoor)[region],
            ceiling_texture=SKY if outdoors else _pick(random, _CEILINGS),
        )
        styles.append(style)
    return styles


def _pick(random: Random, options: tuple[_Item, ...]) -> _Item:
    return options[int(random.random() * len(options))]


def _shuffled(random: Random, items: list[_Item]) -> list[_Item]:
    return sorted(items, key=lambda _: random.random())
