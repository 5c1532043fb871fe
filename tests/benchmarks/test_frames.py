import dataclasses

import numpy as np
import pytest

from jaxworld.core.frame import Semantic
from jaxworld.vizdoom.maps import Pose
from measures.frames import FrameTests, score, view_pairs
from measures.sites import stand, standing_poses
from tests.wadkit import FORMATS

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

SIGHTS = {
    "pegged and unpegged upper walls": Pose(150, 500, 3.05),
    "a grate, and walls pegged to the floor": Pose(301, 903, 1.7),
    "steps": Pose(900, 300, 0.4),
    "the pit's wall": Pose(1400, 200, 2.6),
    "looking up": Pose(700, 300, 4.0, 0.45),
    "looking down": Pose(1100, 300, 2.2, -0.6),
}


@pytest.fixture(scope="module")
def views(freedoom):
    random = np.random.default_rng(0)
    return [(site, pair) for site in freedoom for pair in view_pairs(site, standing_poses(site, 8, random))]


def test_freedoom_passes_the_frame_tests(views):
    tests = FrameTests.of([score(pair.ours, pair.engine) for _, pair in views])
    assert (tests.views, tests.failed) == (24, [])


@pytest.mark.parametrize("format", FORMATS)
def test_drawn_maps_match_nearly_pixel_for_pixel(courses, format):
    pairs = dict(zip(SIGHTS, view_pairs(courses[format], list(SIGHTS.values())), strict=True))
    scores = {name: score(pair.ours, pair.engine) for name, pair in pairs.items()}
    assert not FrameTests.of(list(scores.values())).failed
    assert not {name: found for name, found in scores.items() if found.unmasked_identical < 0.8}
    _, ours, engine = pairs["looking up"]
    sky = ours.semantic == Semantic.SKY
    assert sky.mean() > 0.3 and (sky == engine.sky).mean() > 0.98
    assert (ours.rgb == engine.rgb)[sky].mean() > 0.85


def test_sprites_stand_within_a_pixel_and_are_lit_alike(courses):
    for _, ours, engine in view_pairs(courses["udmf"], [Pose(620, 830, 0.9), Pose(760, 860, 2.9)]):
        mine = ours.instance > 0
        for extreme in (np.min, np.max):
            np.testing.assert_allclose(*(extreme(np.nonzero(mask), axis=1) for mask in (mine, engine.sprites)), atol=1)
        assert ours.rgb[mine].mean() == pytest.approx(engine.rgb[engine.sprites].mean(), rel=0.1)


def _turned(site, pose):
    return site.world.render(stand(site, pose._replace(yaw=pose.yaw + 0.1)))


def _too_low(site, pose):
    world = site.world.with_params({"renderer/eye_height": 32.0})
    return world.render(stand(dataclasses.replace(site, world=world), pose))


def _too_dark(site, pose):
    frame = site.world.render(stand(site, pose))
    return frame.replace(rgb=(np.asarray(frame.rgb) * 0.9).astype(np.uint8))


@pytest.mark.parametrize(
    ("render", "failures"),
    [(_turned, {"PSNR", "correlation"}), (_too_low, {"mean depth", "worst depth"}), (_too_dark, {"brightness"})],
)
def test_a_wrong_renderer_fails(views, render, failures):
    scores = [score(render(site, pair.pose), pair.engine) for site, pair in views]
    assert failures <= set(FrameTests.of(scores).failed)
