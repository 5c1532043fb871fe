"""Bodies stay inside the map, and the check notices when they do not."""

import dataclasses

import numpy as np
import pytest

from measures.containment import check_containment, count_crossings, is_inside

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def test_no_body_passes_a_wall(freedoom):
    for loaded in freedoom:
        assert check_containment(loaded, 32_000, np.random.default_rng(0)) == (32_000, 0, 0)


def test_a_world_whose_walls_are_not_the_maps_is_caught(freedoom):
    loaded = freedoom[0]
    lines = dataclasses.replace(loaded.map.layout.lines, ends=loaded.map.layout.lines.ends + 40)
    moved = dataclasses.replace(loaded.map, layout=dataclasses.replace(loaded.map.layout, lines=lines))
    result = check_containment(dataclasses.replace(loaded, map=moved), 1, np.random.default_rng(0))
    assert result.crossings > 0 and result.outside > 0


def test_a_body_that_climbs_walls_is_caught(freedoom):
    loaded = dataclasses.replace(freedoom[0], world=freedoom[0].world.with_params({"movement/step_height": 500.0}))
    assert check_containment(loaded, 32_000, np.random.default_rng(0)).crossings > 0


@pytest.mark.parametrize(
    ("start", "end", "crossings"),
    [
        ((1020, 300, 0), (1030, 300, 16), 0),  # a step
        ((100, 1020, 0), (100, 1030, 0), 1),  # an outer wall
        ((300, 1020, 0), (300, 1030, 20), 1),  # the grate
        ((1160, 300, -100), (1150, 300, 40), 1),  # out of the pit
        ((5, 300, 30), (-5, 300, 30), 1),  # through the wall over the crawlway
        ((300, 300, 0), (np.nan, 300, 0), 1),
    ],
)
def test_which_moves_count_as_crossings(obstacle_courses, start, end, crossings):
    assert count_crossings(obstacle_courses["doom"].map.layout, np.array([[start], [end]], float)) == crossings


def test_inside_and_outside(obstacle_courses):
    points = np.array([[300, 300], [1500, 10], [-100, 700], [100, 1100], [-300, 300], [5000, 0]], float)
    assert is_inside(obstacle_courses["doom"].map.layout, points).tolist() == [True] * 3 + [False] * 3
