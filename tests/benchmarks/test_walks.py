"""The player moves as in ViZDoom, under the same keys."""

import dataclasses

import numpy as np
import pytest

from jaxworld.vizdoom.env import Pose
from measures.maps import sample_poses
from measures.vizdoom_maps import KEYS, open_walker
from measures.walks import LONG_HORIZON, MAX_MEDIAN_ERROR, SHORT_HORIZON, compare_walk, score_walks
from tests.wadkit import FORMATS

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

AHEAD = "move_forward"
# A start, and keys with the ticks for which they are held, which add up to 100.
MANOEUVRES = {
    "walking and stopping": (Pose(100, 100, 0.7), [(AHEAD, 40), ("", 60)]),
    "turning": (Pose(300, 300, 2), [("turn_left", 20), ("turn_right speed move_left", 30), ("move_backward", 50)]),
    "steps and a fall": (Pose(950, 300, 0), [(AHEAD, 70), ("", 30)]),
    "a wall too high": (Pose(1300, 300, 2.8), [(f"{AHEAD} speed", 100)]),
    "running jumps": (Pose(100, 300, 0), [(AHEAD, 10), (f"{AHEAD} jump", 70), ("", 20)]),
    "a jump after a hard landing": (Pose(1100, 300, 0), [(AHEAD, 30), ("jump", 70)]),
    "jumps under a low ceiling": (Pose(-100, 700, 0), [("jump", 100)]),
    "a jump from a crouch": (Pose(300, 300, 0), [(f"{AHEAD} crouch", 30), ("crouch jump", 70)]),
    "a crawlway": (Pose(60, 300, np.pi), [(f"{AHEAD} crouch", 40), (AHEAD, 25), ("move_backward", 35)]),
    "round a barrel": (Pose(400, 890, 0.1), [(AHEAD, 100)]),
    "a run into a barrel": (Pose(60, 850, -0.55), [(f"{AHEAD} speed move_left", 30), ("", 70)]),
    "on to a barrel": (Pose(440, 900, 0), [(AHEAD, 8), (f"{AHEAD} jump", 5), ("", 47), (AHEAD, 40)]),
    "along a slanted wall": (Pose(100, 100, -0.9), [(AHEAD, 100)]),
    "along a grate": (Pose(300, 980, 1.0), [(AHEAD, 100)]),
}


def hold(holds):
    return np.concatenate([np.tile([key in keys.split() for key in KEYS], (ticks, 1)) for keys, ticks in holds])


@pytest.fixture(scope="module", params=FORMATS)
def course(obstacle_courses, request):
    loaded = obstacle_courses[request.param]
    with open_walker(loaded.wad, loaded.map.name) as walker:
        yield loaded, walker


@pytest.mark.parametrize("manoeuvre", MANOEUVRES)
def test_body_and_eye_follow_vizdoom_tick_by_tick(course, manoeuvre):
    pose, holds = MANOEUVRES[manoeuvre]
    ours, reference = compare_walk(*course, pose, hold(holds))
    assert np.ptp(reference.position, axis=0).max() > 10
    # Each tick of a slide magnifies the last one's rounding.
    np.testing.assert_allclose(
        ours.position, reference.position, atol=0.25 if manoeuvre == "along a slanted wall" else 0.1
    )
    # ViZDoom bobs by a speed of its own, which parts a little from the body's along a wall.
    np.testing.assert_allclose(ours.eye, reference.eye, atol=0.25)


def test_the_mouse_turns_alike_and_pitch_stops_at_the_same_limits(course):
    mouse = np.array([[0.02, 0.05]] * 30 + [[-0.01, -0.05]] * 70)
    ours, reference = compare_walk(*course, Pose(300, 300, 1), hold([("", 100)]), mouse)
    np.testing.assert_allclose(ours.pitch, reference.pitch, atol=0.005)
    np.testing.assert_allclose(ours.yaw, reference.yaw, atol=0.005)


def median_errors(maps, walks):
    rng = np.random.default_rng(0)
    scores = [score for loaded in maps for score in score_walks(loaded, sample_poses(loaded, walks, rng), rng)]
    assert len(scores) == walks * len(maps)
    return np.median(scores, axis=0)[:2]


def test_random_walks_on_freedoom_stay_with_vizdoom(freedoom):
    short_error, long_error = median_errors(freedoom, 10)
    assert short_error <= MAX_MEDIAN_ERROR[SHORT_HORIZON] and long_error <= MAX_MEDIAN_ERROR[LONG_HORIZON]


def test_slightly_wrong_friction_fails(freedoom):
    loaded = dataclasses.replace(freedoom[0], world=freedoom[0].world.with_params({"movement/friction": 0.9}))
    assert median_errors([loaded], 6)[0] > MAX_MEDIAN_ERROR[SHORT_HORIZON]
