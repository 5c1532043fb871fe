"""Procedural mazes are connected, varied and reproducible."""

import zlib

import numpy as np
import pytest
from scipy import ndimage

from jaxworld.errors import JaxworldError
from jaxworld.terrain.sectors.layout import NO_SECTOR, SKY
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.worlds.art.textures import NAMES
from jaxworld.worlds.generators.grid import cell_centre
from jaxworld.worlds.generators.mazes import CELL_SIZE, generate_maze


def fingerprint(maze):
    lines = maze.layout.lines
    sectors = maze.layout.sectors
    parts = (lines.ends, lines.texture, sectors.floor, sectors.light, sectors.texture)
    return zlib.crc32(repr([maze.goal, *(part.tolist() for part in parts)]).encode())


@pytest.mark.parametrize("size", [2, 4, 8])
@pytest.mark.parametrize("number", range(4))
def test_every_room_can_be_walked_to(number, size):
    maze = generate_maze(number, size)
    mesh = triangulate(maze.layout)
    side = 2 * size + 1
    centres = cell_centre(*np.indices((side, side)), side, CELL_SIZE)
    is_open = mesh.sector[locate(mesh, centres.reshape(-1, 2))].reshape(side, side) != NO_SECTOR
    assert mesh.notes == ()
    assert ndimage.label(is_open)[1] == 1
    assert is_open[1::2, 1::2].all()
    assert maze.room_centres.tolist() == centres[1::2, 1::2].reshape(-1, 2).tolist()
    assert list(maze.goal) in maze.room_centres.tolist()
    assert np.ptp(maze.layout.sectors.floor) <= 16
    cells_in_a_tree = 2 * size**2 - 1
    assert is_open.sum() > cells_in_a_tree or size == 2


def test_mazes_differ_and_use_only_textures_that_exist():
    mazes = [generate_maze(number) for number in range(100)]
    assert len({maze.layout.lines.ends.tobytes() for maze in mazes}) == 100
    tables = [table for maze in mazes for table in (maze.layout.lines, maze.layout.sectors)]
    used = {name for table in tables for name in table.texture.ravel().tolist()}
    assert used - set(NAMES) == {"", SKY}
    assert mazes[0].layout.sky in NAMES


def test_a_number_always_means_the_same_maze():
    assert [fingerprint(generate_maze(0)), fingerprint(generate_maze(np.int64(1000), 8))] == [3825603775, 219860460]


@pytest.mark.parametrize(("number", "size"), [(-1, 4), (1.5, 4), (0, 1), (0, 1000)])
def test_bad_numbers_and_sizes_are_refused(number, size):
    with pytest.raises(JaxworldError, match="whole number"):
        generate_maze(number, size)
