"""Triangulation of clean, broken and real floor plans, and point location in the result."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import shapely

from jaxworld.errors import JaxworldError
from jaxworld.terrain.sectors import delaunay
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout, Lines, Sectors
from jaxworld.terrain.sectors.mesh import MARGIN, locate, triangulate
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map

VOID = NO_SECTOR


def ring(corners, inside, outside=VOID):
    """Returns the lines round clockwise corners, as (start, end, right sector, left sector)."""
    return [(start, end, inside, outside) for start, end in zip(corners, corners[1:] + corners[:1], strict=True)]


def box(left, bottom, right, top, inside, outside=VOID):
    return ring([(left, bottom), (left, top), (right, top), (right, bottom)], inside, outside)


def make_layout(rows):
    count = len(rows)
    sectors = 8
    lines = Lines(
        ends=np.array([row[:2] for row in rows], dtype=float).reshape(count, 2, 2),
        sector=np.array([row[2:] for row in rows], dtype=int).reshape(count, 2),
        stops=np.zeros(count, int),
        muffles=np.zeros(count, bool),
        texture=np.full((count, 2, 3), ""),
        offset=np.zeros((count, 2, 3, 2)),
        scale=np.ones((count, 2, 3, 2)),
        light=np.zeros((count, 2)),
        upper_from_top=np.zeros(count, bool),
        lower_from_bottom=np.zeros(count, bool),
    )
    zeros = np.zeros(sectors)
    return Layout(
        "test.wad E1", lines, Sectors(zeros, zeros, zeros, np.full((sectors, 2), ""), np.zeros((sectors, 2, 2)))
    )


def cross(a, b):
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def areas(mesh):
    return cross(mesh.corners[:, 1] - mesh.corners[:, 0], mesh.corners[:, 2] - mesh.corners[:, 0]) / 2


def sector_area(mesh, sector):
    return areas(mesh)[mesh.sector == sector].sum()


def half_edge_ends(mesh):
    return np.stack([mesh.corners, np.roll(mesh.corners, -1, axis=1)], axis=2).reshape(-1, 2, 2)


def checked_mesh(layout):
    """Triangulates a layout, and asserts the invariants of every mesh."""
    mesh = triangulate(layout)
    ends = half_edge_ends(mesh)
    lines = layout.lines.ends
    assert (mesh.corners.astype(np.float32) == mesh.corners).all()
    assert areas(mesh).min() > 0
    assert areas(mesh).sum() == pytest.approx(np.prod(np.ptp(lines, axis=(0, 1)) + 2 * MARGIN), rel=1e-4)

    inner = np.flatnonzero(mesh.twin >= 0)
    assert len(ends) - len(inner) == 4
    assert (ends[mesh.twin[inner], ::-1] == ends[inner]).all()
    assert ((mesh.line[inner] >= 0) == (mesh.line[mesh.twin[inner]] >= 0)).all()
    assert (mesh.sector[np.flatnonzero(mesh.twin < 0) // 3] == VOID).all()

    on_line = np.flatnonzero(mesh.line >= 0)
    source_lines = lines[mesh.line[on_line]]
    assert shapely.distance(shapely.points(ends[on_line]), shapely.linestrings(source_lines)[:, None]).max() < 0.01
    heading = ((ends[on_line, 1] - ends[on_line, 0]) * (source_lines[:, 1] - source_lines[:, 0])).sum(axis=1)
    assert ((heading > 0) == mesh.side[on_line]).all()

    nonempty = lines[(lines[:, 0] != lines[:, 1]).any(axis=1)]
    samples = shapely.points(
        np.concatenate([nonempty[:, 0] * fraction + nonempty[:, 1] * (1 - fraction) for fraction in (0.1, 0.7)])
    )
    covered, _ = shapely.STRtree(shapely.linestrings(ends[on_line])).query(samples, "dwithin", 0.01)
    assert len(set(covered)) == len(samples)
    return mesh


def sectors_at(mesh, *points):
    return mesh.sector[locate(mesh, np.array(points))].tolist()


def is_delaunay(mesh):
    for half in np.flatnonzero((mesh.line < 0) & (mesh.twin > np.arange(len(mesh.twin)))):
        apex = mesh.corners[mesh.twin[half] // 3, (mesh.twin[half] + 2) % 3]
        a, b, c = (np.array([Fraction(x), Fraction(y)]) for x, y in mesh.corners[half // 3] - apex)
        if a @ a * cross(b, c) + b @ b * cross(c, a) + c @ c * cross(a, b) > 0:
            return False
    return True


ROOM = box(0, 0, 256, 256, 0)


def test_a_clean_room_needs_no_repairs_and_no_extra_points():
    mesh = checked_mesh(make_layout(ROOM + box(64, 64, 96, 96, VOID, 0) + box(128, 128, 192, 192, 1, 0)))
    assert mesh.notes == ()
    assert len(np.unique(mesh.corners.reshape(-1, 2), axis=0)) == 12 + 4
    assert (sector_area(mesh, 0), sector_area(mesh, 1)) == (256**2 - 32**2 - 64**2, 64**2)


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param([((50, 50), (200, 90), 0, 0)], id="dangling"),
        pytest.param([((50, 50), (200, 90), 0, VOID)], id="dangling with one side"),
        pytest.param([((0, 100), (256, 130), 0, 0)], id="T-junctions"),
        pytest.param([((10, 10), (201, 240), 0, 0), ((10, 233), (250, 17), 0, 0)], id="crossing"),
        pytest.param([((100, 100), (400, 120), 0, 0)], id="poking through a wall"),
        pytest.param([((9, 9), (9, 9), 0, 0)], id="no length"),
        pytest.param(box(64, 64, 128, 128, VOID, VOID), id="no sides"),
        pytest.param([*ROOM, ((0, 50), (0, 90), 0, VOID)], id="duplicate and overlapping"),
    ],
)
def test_stray_lines_become_edges_and_leave_the_room_whole(extra):
    assert sector_area(checked_mesh(make_layout(ROOM + extra)), 0) == 256**2


def test_back_to_back_walls_each_show_their_own_side():
    layout = make_layout(ROOM + box(256, 64, 400, 192, 1))
    mesh = checked_mesh(layout)
    facing = np.flatnonzero((mesh.line >= 0) & (mesh.sector.repeat(3) != VOID))
    assert (layout.lines.sector[mesh.line[facing], mesh.side[facing]] == mesh.sector[facing // 3]).all()
    assert (sector_area(mesh, 0), sector_area(mesh, 1)) == (256**2, 144 * 128)


@pytest.mark.parametrize("gap", [0.25, 8, 200])
def test_a_gap_in_an_outer_wall_is_closed_where_it_is(gap):
    mesh = checked_mesh(make_layout([((0, 0), (0, 20), 0, VOID), ((0, 20 + gap), (0, 256), 0, VOID), *ROOM[1:]]))
    assert sector_area(mesh, 0) == 256**2
    assert mesh.notes == ("1 gap in outer walls closed",)


def test_two_leaking_rooms_keep_their_own_sectors():
    mesh = checked_mesh(make_layout(ROOM[1:] + box(400, 0, 500, 100, 1)[:-1]))
    assert (sector_area(mesh, 0), sector_area(mesh, 1)) == (256**2, 100**2)
    assert mesh.notes == ("2 gaps in outer walls closed",)


def test_a_missing_border_is_drawn_across_the_doorway():
    west = ring([(100, 40), (100, 0), (0, 0), (0, 100), (100, 100), (100, 60)], 0)[:-1]
    east = ring([(100, 60), (150, 120), (250, 120), (250, -20), (150, -20), (100, 40)], 1)[:-1]
    mesh = checked_mesh(make_layout(west + east))
    assert (sector_area(mesh, 0), sector_area(mesh, 1)) == (100**2, 100 * 140 + 50 * 80)
    assert mesh.notes == ("1 open border between sectors closed",)


def test_one_side_naming_the_wrong_sector_is_outvoted():
    mesh = checked_mesh(make_layout([(*ROOM[0][:2], 5, VOID), *ROOM[1:]]))
    assert sector_area(mesh, 0) == 256**2
    assert mesh.notes == ("1 side naming the wrong sector overruled",)


def test_a_self_referencing_sector_keeps_to_its_own_ring():
    mesh = checked_mesh(make_layout(ROOM + box(4, 4, 252, 252, 1, 1)))
    assert sectors_at(mesh, (128, 128), (2, 128), (-2, 128)) == [1, 0, VOID]


def test_far_and_fractional_corners_stay_exact_in_float32():
    mesh = checked_mesh(make_layout(ring([(32000.1, -32700.7), (32000.3, -32600.2), (32700.9, -32650.4)], 0)))
    assert sectors_at(mesh, (32100, -32650)) == [0]


@pytest.mark.parametrize("with_qhull", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_random_crossing_lines_give_a_constrained_delaunay_mesh(seed, with_qhull, monkeypatch):
    if not with_qhull:
        monkeypatch.setattr(delaunay, "_qhull", lambda points: None)
    rng = np.random.default_rng(seed)
    # A coarse lattice makes overlaps and shared circles common; a fine one makes slivers.
    spacing = [32, 1, 0.01][seed % 3]
    ends = rng.integers(0, int(256 / spacing), (14, 2, 2)) * spacing
    random_lines = [(*pair, *rng.integers(-1, 4, 2)) for pair in ends]
    mesh = checked_mesh(make_layout(ROOM + random_lines))
    assert is_delaunay(mesh)


def test_close_points_in_a_vast_level_are_all_kept():
    tiny_lines = [((30000 + step / 256, 30000), (30000 + step / 256, 30000 + 1 / 256), 0, 0) for step in range(9)]
    mesh = checked_mesh(make_layout(box(-32000, -32000, 32000, 32000, 0) + tiny_lines))
    assert len(np.unique(mesh.corners.reshape(-1, 2), axis=0)) == 4 + 18 + 4


@pytest.mark.parametrize("count", [50, 20_000])
def test_locate_finds_a_triangle_that_holds_the_point(count):
    rng = np.random.default_rng(0)
    mesh = triangulate(make_layout(ROOM + [(*pair, 0, 0) for pair in rng.uniform(0, 256, (20, 2, 2))]))
    points = np.concatenate([rng.uniform(-300, 556, (count, 2)), mesh.corners[:, 0], [[np.nan, 0]]])
    located = locate(mesh, points)
    inside = (np.abs(points - 128) <= 128 + MARGIN).all(axis=1)
    assert (located[~inside] == -1).all()
    triangles = shapely.polygons(mesh.corners)[located[inside]]
    assert shapely.distance(triangles, shapely.points(points[inside])).max() < 1e-6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no lines"),
        ([((1, 1), (1, 1), 0, VOID)], "enclose no area"),
        ([((0, 0), (64, 0), 0, VOID), ((64, 0), (128, 0), 0, VOID)], "enclose no area"),
        (box(0, 0, 64, 64, VOID), "enclose no area"),
        ([*ROOM, ((0, 0), (np.nan, 0), 0, 0)], "line 4"),
        ([*ROOM, ((0, 0), (1e12, 0), 0, 0)], "line 4"),
    ],
)
def test_degenerate_layouts_are_refused_by_name(rows, message):
    with pytest.raises(JaxworldError, match=f"broken.*{message}"):
        triangulate(replace(make_layout(rows), name="broken"))


def sector_by_ray(lines, x, y):
    """Returns the sector named by the first side due east of a point."""
    crossed = np.flatnonzero((lines.ends[:, 0, 1] > y) != (lines.ends[:, 1, 1] > y))
    (x0, y0), (x1, y1) = lines.ends[crossed].transpose(1, 2, 0)
    distance = x0 + (y - y0) / (y1 - y0) * (x1 - x0) - x
    if not (distance > 0).any():
        return VOID
    first = np.where(distance > 0, distance, np.inf).argmin()
    return lines.sector[crossed[first], int(y1[first] > y0[first])]


@pytest.mark.parametrize(("iwad", "name"), [("freedoom1", "E1M1"), ("freedoom2", "MAP01"), ("freedoom2", "MAP12")])
def test_real_maps_keep_every_line_start_and_sector(iwad, name):
    level = read_map(Wad.open(installed_iwad(iwad)), name)
    mesh = checked_mesh(level.layout)
    lines = level.layout.lines
    assert set(mesh.line.tolist()) == {-1, *range(len(lines.ends))}
    assert VOID not in sectors_at(mesh, *level.things.position[level.things.type == 1, :2])
    points = np.random.default_rng(0).uniform(lines.ends.min(axis=(0, 1)), lines.ends.max(axis=(0, 1)), (500, 2))
    assert sectors_at(mesh, *points) == [sector_by_ray(lines, x, y) for x, y in points]
