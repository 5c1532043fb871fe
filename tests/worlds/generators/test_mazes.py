"""Procedural mazes are connected, varied and reproducible, and those with doors can be solved."""

import zlib

import numpy as np
import pytest
from scipy import ndimage

import jaxworld as jw
from jaxworld.terrain.sectors.layout import NO_SECTOR, SKY
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.worlds.art.textures import NAMES
from jaxworld.worlds.generators.grid import cell_centre
from jaxworld.worlds.generators.maze_levels import build_maze_levels
from jaxworld.worlds.generators.mazes import CELL_SIZE, generate_mazes, room_squares


def fingerprint(level):
    lines = level.layout.lines
    sectors = level.layout.sectors
    parts = (lines.ends, lines.texture, sectors.floor, sectors.light, sectors.texture)
    return zlib.crc32(repr([level.tagged_spots["goal"][0][:2], *(part.tolist() for part in parts)]).encode())


@pytest.mark.parametrize("size", [2, 4, 8])
def test_every_room_can_be_walked_to(size):
    side = 2 * size + 1
    centres = cell_centre(*np.indices((side, side)), side, CELL_SIZE)
    for level in build_maze_levels(range(4), size).values():
        mesh = triangulate(level.layout)
        is_open = mesh.sector[locate(mesh, centres.reshape(-1, 2))].reshape(side, side) != NO_SECTOR
        assert mesh.notes == ()
        assert ndimage.label(is_open)[1] == 1
        assert is_open[1::2, 1::2].all()
        rooms = [[spot.x, spot.y] for spot in level.tagged_spots["room"] + level.tagged_spots["goal"]]
        assert sorted(rooms) == sorted(centres[1::2, 1::2].reshape(-1, 2).tolist())
        assert np.ptp(level.layout.sectors.floor) <= 16
        cells_in_a_tree = 2 * size**2 - 1
        assert is_open.sum() > cells_in_a_tree or size == 2


def test_mazes_differ_and_use_only_textures_that_exist():
    layouts = [level.layout for level in build_maze_levels(range(100), 4).values()]
    assert len({layout.lines.ends.tobytes() for layout in layouts}) == 100
    tables = [table for layout in layouts for table in (layout.lines, layout.sectors)]
    used = {name for table in tables for name in table.texture.ravel().tolist()}
    assert used - set(NAMES) == {"", SKY}
    assert layouts[0].sky in NAMES


def test_a_number_always_means_the_same_maze():
    levels = [build_maze_levels([7, 0], 4)[0], build_maze_levels([1000], 8)[1000]]
    assert list(map(fingerprint, levels)) == [3825603775, 219860460]


def test_a_number_always_means_the_same_doors_and_keys():
    mazes = generate_mazes([3, 1000], 5, 3)
    assert [mazes.doors[1].tolist(), mazes.keys[1].tolist(), mazes.goal[1]] == [[61, 35, 41], [13, 10, 7], 3]


@pytest.mark.parametrize(("size", "doors"), [(2, 1), (2, 2), (3, 3), (4, 2), (9, 3)])
def test_each_key_can_be_reached_before_its_door_and_no_door_can_be_avoided(size, doors):
    mazes = generate_mazes(range(300), size, doors)
    rooms = room_squares(size)
    for maze in (type(mazes)(*fields) for fields in zip(*mazes, strict=True)):

        def reach(closed, maze=maze):
            """Flood fills from each start, and returns the squares that all of them reach, and that any does."""
            is_open = maze.is_open.copy()
            is_open.flat[closed] = False
            patch = ndimage.label(is_open)[0].ravel()
            reached = patch[:, None] == patch[rooms[maze.is_start]][None]
            return reached.all(axis=1), reached.any(axis=1)

        assert maze.is_start.any() and not maze.is_start[[maze.goal, *maze.keys]].any()
        assert reach([])[0][rooms].all()
        for door in range(doors):
            assert reach(maze.doors[door:])[0][rooms[maze.keys[door]]]
            assert not reach(maze.doors[[door]])[1][rooms[maze.goal]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("terrain = { doors = 3, size = 2 }", "line 2: a maze of size 2 has room for 2 doors"),
        ("terrain = { doors = 1, specials = false }", "both `doors` and `specials = false`"),
        ('terrain.doors = 1\nepisode.buttons = ["move_forward"]', 'line 3: .* need "use"'),
        ("terrain = { doors = 2, size = 2 }\nepisode.players = 2", "maze 0 has starts for only 1 of 2 players"),
        ("terrain = { levels = 5000, voxels = true }", "with `voxels`, the limits are 4,096 mazes"),
        ("terrain = { levels = 5000, size = 64 }", "the limit is 33,554,432 cells in all"),
        ("terrain.levels = { start = 5, end = 9 }", "line 2: a range of `levels` has"),
        (f"terrain.levels = {[*range(5000), 6000]}", "must be a count or an ascending range"),
    ],
    ids=lambda value: value[:24],
)
def test_mazes_that_cannot_be_made_are_refused(world_from, text, message):
    with pytest.raises(jw.JaxworldError, match=message):
        world_from(f'extends = "maze"\n{text}')
