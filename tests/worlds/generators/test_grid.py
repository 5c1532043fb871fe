"""Turning a grid of cells into sectors and lines."""

import numpy as np
import pytest

from jaxworld.errors import JaxworldError
from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, NO_SECTOR, SKY, UPPER
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout

STYLES = [
    CellStyle("brick"),
    CellStyle("stone", solid=True),
    CellStyle("wood", floor=16, ceiling=96, light=100, floor_texture="grass", ceiling_texture=SKY),
    CellStyle("metal", solid=True),
]


@pytest.mark.parametrize("seed", range(5))
def test_every_cell_lies_in_the_sector_of_its_style(seed):
    cells = np.random.default_rng(seed).integers(0, 4, (6, 9))
    mesh = triangulate(grid_layout("grid", cells, STYLES, 48))
    centres = cell_centre(*np.indices(cells.shape), rows=6, cell_size=48).reshape(-1, 2)
    assert mesh.sector[locate(mesh, centres)].tolist() == np.where(cells % 2, NO_SECTOR, cells).ravel().tolist()
    assert mesh.notes == ()


def test_row_zero_is_the_top_and_the_origin_is_bottom_left():
    lines = grid_layout("grid", np.array([[0, 1], [1, 1], [1, 1]]), STYLES, 10).lines
    assert (lines.ends.min(axis=(0, 1)).tolist(), lines.ends.max(axis=(0, 1)).tolist()) == ([0, 20], [10, 30])
    assert cell_centre(0, 0, rows=3, cell_size=10).tolist() == [5, 25]


def test_a_plain_room_is_four_lines_lit_by_direction():
    lines = grid_layout("grid", np.zeros((3, 5), int), STYLES, 64).lines
    along_x = lines.ends[:, 0, 1] == lines.ends[:, 1, 1]
    assert lines.sector.tolist() == [[0, NO_SECTOR]] * 4
    assert lines.texture[:, 0, MIDDLE].tolist() == ["brick"] * 4
    assert lines.light[:, 0].tolist() == np.where(along_x, -16, 16).tolist()


def test_a_step_shows_its_own_wall_texture_to_the_lower_side_only():
    layout = grid_layout("grid", np.array([[0, 2]]), STYLES, 64)
    (step,) = np.flatnonzero((layout.lines.sector != NO_SECTOR).all(axis=1))
    low = layout.lines.sector[step].tolist().index(0)
    assert layout.lines.texture[step, low, [UPPER, MIDDLE, LOWER]].tolist() == ["wood", "", "wood"]
    assert layout.lines.texture[step, 1 - low].tolist() == ["", "", ""]
    assert layout.lines.stops[step] == 0
    assert layout.sectors.texture[2].tolist() == ["grass", SKY]


def test_a_texture_continues_where_one_wall_is_cut_into_several_lines():
    lines = grid_layout("grid", np.array([[1, 1, 1], [0, 2, 0]]), STYLES, 40).lines
    wall = np.flatnonzero(lines.texture[:, 0, MIDDLE] == "stone")
    wall = wall[np.argsort(lines.ends[wall, 0, 0])]
    offset_u, offset_v = lines.offset[wall, 0, MIDDLE].T
    assert np.diff(offset_u).tolist() == [40, 40]
    assert (offset_v + np.array([128, 96, 128])).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("cells", "styles", "size", "message"),
    [
        ([0, 0], STYLES, 64, "shape"),
        ([[0.5]], STYLES, 64, "whole numbers"),
        ([[0, 4]], STYLES, 64, "row 0, column 1"),
        ([[1, 3]], STYLES, 64, "every cell is solid"),
        ([[0]], STYLES, 0, "cell size"),
        ([[0]], [CellStyle(floor=200)], 64, "above its ceiling"),
    ],
)
def test_bad_grids_are_refused_by_name(cells, styles, size, message):
    with pytest.raises(JaxworldError, match=f"yard.txt.*{message}"):
        grid_layout("yard.txt", np.array(cells), styles, size)
