"""Procedural mazes, each of which is determined by its number, its size and its number of doors.

A maze is a grid of squares. Those with an odd row and column are rooms, and the square between two rooms is a wall or a
passage. The grid is divided into a few regions, each with its own textures, light and floor height. Rooms are numbered
row by row from the top, and so are squares.

Many mazes are generated together, in arrays whose first axis is the maze.
"""

import itertools
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.terrain.sectors.layout import SKY
from jaxworld.worlds.generators.grid import CellStyle

CELL_SIZE = 96.0  # world units
MAX_MAZE_SIZE = 64  # rooms along a side
DOOR_COLOURS = ("red", "blue", "yellow")  # in the order in which a player meets them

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
_ROOMS_PER_BATCH = 2**17  # bounds the memory of the search

# What a region's style is chosen from. Its code is the flat index of its five choices.
_STYLE_CHOICES = (
    _WALLS,
    _FLOOR_HEIGHTS,
    _INDOOR_LIGHTS + _OUTDOOR_LIGHTS,
    _INDOOR_FLOORS + _OUTDOOR_FLOORS,
    (*_CEILINGS, SKY),
)
_STYLE_SHAPE = tuple(map(len, _STYLE_CHOICES))


class Mazes(NamedTuple):
    """Generated mazes of one size."""

    is_open: Bool[np.ndarray, "mazes rows columns"]
    region: Int[np.ndarray, "mazes rows columns"]
    region_style: Int[np.ndarray, "mazes regions"]  # codes for `decode_style`
    is_start: Bool[np.ndarray, "mazes rooms"]  # where a player may begin
    goal: Int[np.ndarray, " mazes"]  # a room
    doors: Int[np.ndarray, "mazes doors"]  # squares, in the order of DOOR_COLOURS
    keys: Int[np.ndarray, "mazes doors"]  # the room of each door's key


def generate_mazes(numbers: Sequence[int], size: int, doors: int = 0) -> Mazes:
    """Generates connected mazes of `size` by `size` rooms, with a few loops.

    Every way from a start to the goal leads through all the doors, and each key lies before its door. A maze has room
    for as many doors as its size.
    """
    per_batch = _ROOMS_PER_BATCH // size**2
    batches = [
        _generate_batch(numbers[first : first + per_batch], size, doors) for first in range(0, len(numbers), per_batch)
    ]
    return Mazes(*(np.concatenate(field) for field in zip(*batches, strict=True)))


def decode_style(code: int) -> CellStyle:
    """Returns the style of a region's open squares."""
    wall, floor, light, floor_texture, ceiling_texture = np.unravel_index(code, _STYLE_SHAPE)
    return CellStyle(
        wall=_WALLS[wall],
        floor=_FLOOR_HEIGHTS[floor],
        ceiling=_CEILING_HEIGHT,
        light=_STYLE_CHOICES[2][light],
        floor_texture=_STYLE_CHOICES[3][floor_texture],
        ceiling_texture=_STYLE_CHOICES[4][ceiling_texture],
    )


def room_squares(size: int) -> Int[np.ndarray, " rooms"]:
    """Returns the square of each room."""
    side = 2 * size + 1
    return np.arange(side**2).reshape(side, side)[1::2, 1::2].ravel()


class _Draws:
    """Each maze's stream of random numbers. Only `Random.random` gives the same sequence in every Python release."""

    def __init__(self, numbers: Sequence[int], count: int) -> None:
        self._values = np.empty((len(numbers), count))
        rng = Random()
        for values, number in zip(self._values, numbers, strict=True):
            rng.seed(int(number))
            values[:] = list(itertools.starmap(rng.random, itertools.repeat((), count)))
        self.mazes = np.arange(len(numbers))
        self._used = np.zeros(len(numbers), int)

    def uniform(self, where: Bool[np.ndarray, " mazes"] | bool = True) -> Float[np.ndarray, " mazes"]:
        """Returns each maze's next number. It is used up only in the mazes for which `where` holds."""
        values = self._values[self.mazes, self._used]
        self._used += where
        return values

    def uniforms(self, count: int) -> Float[np.ndarray, "mazes count"]:
        """Returns each maze's next few numbers."""
        values = np.take_along_axis(self._values, self._used[:, None] + np.arange(count), axis=1)
        self._used += count
        return values

    def integer(
        self, bound: Int[np.ndarray, " mazes"] | int, where: Bool[np.ndarray, " mazes"] | bool = True
    ) -> Int[np.ndarray, " mazes"]:
        """Returns a whole number below `bound` for each maze."""
        return (self.uniform(where) * bound).astype(int)

    def permutation(self, count: int) -> Int[np.ndarray, "mazes count"]:
        """Returns the numbers below `count` in a random order."""
        return np.argsort(self.uniforms(count), axis=1, kind="stable")

    def choose(self, is_allowed: Bool[np.ndarray, "mazes options"]) -> Int[np.ndarray, " mazes"]:
        """Returns one of each maze's allowed options. A maze that has none draws nothing, and gets 0."""
        allowed_so_far = np.cumsum(is_allowed, axis=1)
        rank = self.integer(allowed_so_far[:, -1], where=allowed_so_far[:, -1] > 0)
        return np.argmax(allowed_so_far > rank[:, None], axis=1)


class _Tree(NamedTuple):
    """A spanning tree of each maze's rooms."""

    parent: Int[np.ndarray, "mazes rooms"]  # the root is its own
    depth: Int[np.ndarray, "mazes rooms"]  # passages from the root


def _generate_batch(numbers: Sequence[int], size: int, doors: int) -> Mazes:
    rooms = size**2
    side = 2 * size + 1
    squares = room_squares(size)
    region_count = min(max(rooms // _ROOMS_PER_REGION, 2), _MAX_REGIONS)
    style_draws = len(_WALLS) + len(_INDOOR_FLOORS) + len(_OUTDOOR_FLOORS) + 4 * region_count
    draws = _Draws(numbers, 3 * rooms + style_draws + 2 * doors + 1)
    mazes = draws.mazes[:, None]

    tree = _search_depth_first(draws, size)
    passage = (squares + squares[tree.parent]) // 2  # by which each room is entered
    is_open = np.zeros((len(numbers), side**2), bool)
    is_open[:, squares] = True
    is_open[mazes, passage] = True
    loop_order = draws.permutation((size - 1) ** 2)  # of the walls that the tree leaves between rooms

    # Each square belongs to the region with the nearest centre.
    centre_row, centre_column = np.divmod(squares[draws.permutation(rooms)[:, :region_count, None]], side)
    row, column = np.divmod(np.arange(side**2), side)
    region = ((row - centre_row) ** 2 + (column - centre_column) ** 2).argmin(axis=1)
    region_style = _choose_styles(draws, region_count)

    goal = tree.depth.argmax(axis=1) if doors else draws.integer(rooms)
    behind_doors, zone = _place_doors(draws, tree, goal, doors)
    keys = np.zeros((len(numbers), doors), int)
    for door in range(doors):
        keys[:, door] = draws.choose(zone == door)
    is_start = zone == 0
    is_start[draws.mazes, goal] = False
    is_start[mazes, keys] = False
    _open_loops(is_open, loop_order, zone, size)
    return Mazes(
        is_open=is_open.reshape(-1, side, side),
        region=region.reshape(-1, side, side).astype(np.uint8),
        region_style=region_style,
        is_start=is_start,
        goal=goal,
        doors=passage[mazes, behind_doors],
        keys=keys,
    )


def _search_depth_first(draws: _Draws, size: int) -> _Tree:
    """Runs a randomised depth-first search from a random room. In each step, a maze advances or backtracks."""
    rooms = size**2
    numbered = np.pad(np.arange(rooms).reshape(size, size), 1, constant_values=rooms)  # the outside counts as visited
    sides = (numbered[:-2, 1:-1], numbered[2:, 1:-1], numbered[1:-1, :-2], numbered[1:-1, 2:])
    neighbours = np.stack(sides, axis=-1).reshape(rooms, 4)

    mazes = draws.mazes
    room = draws.integer(rooms)
    parent = np.repeat(room[:, None], rooms, axis=1)
    depth = np.zeros_like(parent)
    is_unvisited = np.tile(np.arange(rooms + 1) < rooms, (len(mazes), 1))
    for _ in range(2 * rooms - 2):
        is_unvisited[mazes, room] = False
        is_candidate = is_unvisited[mazes[:, None], neighbours[room]]
        advances = is_candidate.any(axis=1)
        next_room = np.where(advances, neighbours[room, draws.choose(is_candidate)], parent[mazes, room])
        entered = (mazes[advances], next_room[advances])
        parent[entered] = room[advances]
        depth[entered] = depth[mazes, room][advances] + 1
        room = next_room
    return _Tree(parent, depth)


def _place_doors(
    draws: _Draws, tree: _Tree, goal: Int[np.ndarray, " mazes"], doors: int
) -> tuple[Int[np.ndarray, "mazes doors"], Int[np.ndarray, "mazes rooms"]]:
    """Spreads doors along the tree's path from its root to the goal.

    The path's first passage gets none, which leaves a room for the first key and another for the player.

    Returns:
        The room behind each door, and each room's zone: the number of doors between it and the root.
    """
    mazes = draws.mazes
    behind_doors = np.zeros((len(mazes), doors), int)
    zone = np.zeros_like(tree.parent)
    passages = tree.depth[mazes, goal] - 1
    for door in range(doors):
        first = door * passages // doors
        depth = 2 + first + draws.integer((door + 1) * passages // doors - first)
        ancestor = _ancestors_at(tree, depth)
        behind_doors[:, door] = ancestor[mazes, goal]
        zone += ancestor == behind_doors[:, door, None]
    return behind_doors, zone


def _ancestors_at(tree: _Tree, depth: Int[np.ndarray, " mazes"]) -> Int[np.ndarray, "mazes rooms"]:
    """Returns each room's ancestor at a depth, by pointer jumping. A room that lies no deeper is its own."""
    rooms = tree.parent.shape[1]
    ancestor = np.where(tree.depth > depth[:, None], tree.parent, np.arange(rooms))
    for _ in range(rooms.bit_length()):
        ancestor = np.take_along_axis(ancestor, ancestor, axis=1)
    return ancestor


def _open_loops(
    is_open: Bool[np.ndarray, "mazes squares"],
    order: Int[np.ndarray, "mazes walls"],
    zone: Int[np.ndarray, "mazes rooms"],
    size: int,
) -> None:
    """Opens the first few walls between rooms, in a random order, but none that would lead round a door."""
    rooms = np.arange(size**2).reshape(size, size)
    first_room = np.concatenate([rooms[:, :-1].ravel(), rooms[:-1].ravel()])
    second_room = np.concatenate([rooms[:, 1:].ravel(), rooms[1:].ravel()])
    between = (room_squares(size)[first_room] + room_squares(size)[second_room]) // 2
    by_square = np.argsort(between)

    mazes = np.arange(len(is_open))[:, None]
    _, closed = np.nonzero(~is_open[:, between[by_square]])
    walls = by_square[closed.reshape(order.shape)[mazes, order]]
    is_within_zone = zone[mazes, first_room[walls]] == zone[mazes, second_room[walls]]
    opens = is_within_zone & (np.cumsum(is_within_zone, axis=1) <= size**2 // _ROOMS_PER_LOOP)
    is_open[mazes, between[walls]] = opens


def _choose_styles(draws: _Draws, region_count: int) -> Int[np.ndarray, "mazes regions"]:
    """Chooses the style of each region. No two share a wall or a floor texture."""
    walls = draws.permutation(len(_WALLS))
    indoor_floors = draws.permutation(len(_INDOOR_FLOORS))
    outdoor_floors = len(_INDOOR_FLOORS) + draws.permutation(len(_OUTDOOR_FLOORS))
    codes = []
    for region in range(region_count):
        is_outdoors = draws.uniform() < _OUTDOOR_PROBABILITY
        floor = draws.integer(len(_FLOOR_HEIGHTS))
        light = draws.integer(np.where(is_outdoors, len(_OUTDOOR_LIGHTS), len(_INDOOR_LIGHTS)))
        light += is_outdoors * len(_INDOOR_LIGHTS)
        floor_texture = np.where(is_outdoors, outdoor_floors[:, region], indoor_floors[:, region])
        ceiling_texture = np.where(is_outdoors, len(_CEILINGS), draws.integer(len(_CEILINGS), where=~is_outdoors))
        codes.append(
            np.ravel_multi_index((walls[:, region], floor, light, floor_texture, ceiling_texture), _STYLE_SHAPE)
        )
    return np.stack(codes, axis=1)
