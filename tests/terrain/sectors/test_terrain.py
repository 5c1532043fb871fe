"""The sector terrain's queries, compared with brute force over a real map's lines."""

import jax
import numpy as np
import pytest
import shapely

import jaxworld as jw
from jaxworld.core.protocols import STOPS_PLAYERS, STOPS_SIGHT, Body
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


@pytest.fixture(scope="module")
def level():
    """The second of two levels, and random points inside it with their sectors."""
    world = jw.make("freedoom2", map=["MAP31", "MAP01"], monsters=False)
    layout = read_map(Wad.open(installed_iwad("freedoom2")), "MAP01").layout
    mesh = triangulate(layout)
    ends = layout.lines.ends.reshape(-1, 2)
    xy = np.random.default_rng(0).uniform(ends.min(0), ends.max(0), (2000, 2)).astype(np.float32)
    sector = mesh.sector[locate(mesh, xy)]
    points = np.column_stack([xy, layout.sectors.floor[sector]])
    return world.terrain, world.terrain.start(1, jax.random.key(0)), layout, points, sector


def openings(layout):
    """Returns the bottom and the top of the opening in each line. A one-sided line has none."""
    sides = layout.lines.sector
    bottom = layout.sectors.floor[sides].max(axis=1)
    top = layout.sectors.ceiling[sides].min(axis=1)
    return np.where((sides < 0).any(axis=1), np.inf, bottom), top


def test_a_point_finds_its_sector(level):
    terrain, ground, layout, points, sector = level
    footing = jax.jit(jax.vmap(terrain.footing_at, (None, 0)))(ground, points)
    np.testing.assert_array_equal(footing.clear, sector >= 0)
    np.testing.assert_array_equal(footing.ceiling[sector >= 0], layout.sectors.ceiling[sector[sector >= 0]])


def test_a_box_is_blocked_by_the_lines_that_it_overlaps_a_tick_away(level):
    terrain, ground, layout, points, sector = level
    points = points[sector >= 0]
    moved = points + np.random.default_rng(1).uniform(-30, 30, points.shape) * [1, 1, 0]
    body = Body(16.0, 56.0, 24.0, STOPS_PLAYERS)
    blocked = jax.jit(jax.vmap(lambda start, end: terrain.nearby(ground, start).blocks(end, body)))(points, moved)

    boxes = shapely.box(*(moved[:, :2] - 16).T, *(moved[:, :2] + 16).T)
    touched = shapely.intersects(boxes[:, None], shapely.linestrings(layout.lines.ends)[None])
    touched &= (layout.lines.sector[:, 0] != layout.lines.sector[:, 1]) | (layout.lines.stops != 0)
    bottom, top = openings(layout)
    floor = np.where(touched, np.where(layout.lines.stops & STOPS_PLAYERS, np.inf, bottom), -np.inf).max(axis=1)
    ceiling = np.where(touched, top, np.inf).min(axis=1)
    feet = points[:, 2]
    expected = (floor > feet + 24) | (ceiling < np.maximum(floor, feet) + 56)
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(blocked, expected)


def test_a_horizontal_ray_stops_at_the_first_line_closed_at_its_height(level):
    terrain, ground, layout, points, sector = level
    origin = (points + np.array([0, 0, 30.5]))[(sector >= 0) & (layout.sectors.ceiling[sector] > points[:, 2] + 31)]
    angle = np.random.default_rng(2).uniform(0, 2 * np.pi, len(origin))
    ray = 700 * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    cell = jax.vmap(terrain.footing_at, (None, 0))(ground, origin).cell
    free = terrain.trace(ground, cell, origin, ray, STOPS_SIGHT)

    bottom, top = openings(layout)
    closed = (origin[:, 2:] < bottom) | (origin[:, 2:] >= top)
    start = layout.lines.ends[:, 0] - origin[:, None, :2]
    direction = np.diff(layout.lines.ends, axis=1)[None, :, 0]

    def cross(a, b):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]

    ray_fraction = cross(start, direction) / cross(ray[:, None], direction)
    line_fraction = cross(start, ray[:, None]) / cross(ray[:, None], direction)
    expected = np.where(closed & (ray_fraction > 0) & (line_fraction >= 0) & (line_fraction <= 1), ray_fraction, 1).min(
        axis=1
    )
    np.testing.assert_allclose(free, expected, atol=1e-3)
