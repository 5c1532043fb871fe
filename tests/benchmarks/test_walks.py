import dataclasses

import numpy as np
import pytest

from jaxworld.vizdoom.maps import KEYS, Pose, open_walker
from measures.sites import standing_poses
from measures.walks import LATE, MOST_ERROR, SOON, score_walks, walk
from tests.wadkit import FORMATS

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

AHEAD = "move_forward"
# A start, and spells of keys that add up to 100 ticks.
FEATS = {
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


def hold(spells):
    return np.concatenate([np.tile([key in keys.split() for key in KEYS], (ticks, 1)) for keys, ticks in spells])


@pytest.fixture(scope="module", params=FORMATS)
def course(courses, request):
    site = courses[request.param]
    with open_walker(site.wad, site.map.name) as walker:
        yield site, walker


@pytest.mark.parametrize("feat", FEATS)
def test_body_and_eye_follow_the_engine_tick_by_tick(course, feat):
    pose, spells = FEATS[feat]
    ours, engine = walk(*course, pose, hold(spells))
    assert np.ptp(engine.position, axis=0).max() > 10
    # Each tick of a slide magnifies the last one's rounding.
    np.testing.assert_allclose(ours.position, engine.position, atol=0.25 if feat == "along a slanted wall" else 0.1)
    # The engine bobs by a speed of its own, which parts a little from the body's along a wall.
    np.testing.assert_allclose(ours.eye, engine.eye, atol=0.25)


def test_the_mouse_turns_alike_and_pitch_stops_at_the_same_limits(course):
    mouse = np.array([[0.02, 0.05]] * 30 + [[-0.01, -0.05]] * 70)
    ours, engine = walk(*course, Pose(300, 300, 1), hold([("", 100)]), mouse)
    np.testing.assert_allclose(ours.pitch, engine.pitch, atol=0.005)
    np.testing.assert_allclose(ours.yaw, engine.yaw, atol=0.005)


def median_errors(sites, walks):
    random = np.random.default_rng(0)
    scores = [found for site in sites for found in score_walks(site, standing_poses(site, walks, random), random)]
    assert len(scores) == walks * len(sites)
    return np.median(scores, axis=0)[:2]


def test_random_walks_on_freedoom_stay_with_the_engine(freedoom):
    soon, late = median_errors(freedoom, 10)
    assert soon <= MOST_ERROR[SOON] and late <= MOST_ERROR[LATE]


def test_slightly_wrong_friction_fails(freedoom):
    site = dataclasses.replace(freedoom[0], world=freedoom[0].world.with_params({"movement/friction": 0.9}))
    assert median_errors([site], 6)[0] > MOST_ERROR[SOON]
