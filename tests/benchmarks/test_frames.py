"""Our frames match ViZDoom's, and the metrics notice when they do not."""

import dataclasses

import numpy as np
import pytest

from jaxworld.core.frame import Semantic
from jaxworld.vizdoom.env import Pose
from measures.frames import FrameMetrics, score_view, view_pairs
from measures.maps import sample_poses, state_at
from tests.wadkit import FORMATS

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

POSES = {
    "pegged and unpegged upper walls": Pose(150, 500, 3.05),
    "a grate, and walls pegged to the floor": Pose(301, 903, 1.7),
    "steps": Pose(900, 300, 0.4),
    "the pit's wall": Pose(1400, 200, 2.6),
    "looking up": Pose(700, 300, 4.0, 0.45),
    "looking down": Pose(1100, 300, 2.2, -0.6),
}


@pytest.fixture(scope="module")
def views(freedoom):
    rng = np.random.default_rng(0)
    return [(loaded, pair) for loaded in freedoom for pair in view_pairs(loaded, sample_poses(loaded, 8, rng))]


def test_freedoom_passes_the_frame_tests(views):
    metrics = FrameMetrics.from_scores([score_view(pair.ours, pair.reference) for _, pair in views])
    assert (metrics.views, metrics.failed) == (24, [])


@pytest.mark.parametrize("format", FORMATS)
def test_drawn_maps_match_nearly_pixel_for_pixel(obstacle_courses, format):
    pairs = dict(zip(POSES, view_pairs(obstacle_courses[format], list(POSES.values())), strict=True))
    scores = {name: score_view(pair.ours, pair.reference) for name, pair in pairs.items()}
    assert not FrameMetrics.from_scores(list(scores.values())).failed
    assert not {name: score for name, score in scores.items() if score.unmasked_identical < 0.8}
    _, ours, reference = pairs["looking up"]
    sky = ours.semantic == Semantic.SKY
    assert sky.mean() > 0.3 and (sky == reference.sky).mean() > 0.98
    assert (ours.rgb == reference.rgb)[sky].mean() > 0.85


def test_sprites_stand_within_a_pixel_and_are_lit_alike(obstacle_courses):
    for _, ours, reference in view_pairs(obstacle_courses["udmf"], [Pose(620, 830, 0.9), Pose(760, 860, 2.9)]):
        sprites = ours.instance > 0
        for extreme in (np.min, np.max):
            np.testing.assert_allclose(
                *(extreme(np.nonzero(mask), axis=1) for mask in (sprites, reference.sprites)), atol=1
            )
        assert ours.rgb[sprites].mean() == pytest.approx(reference.rgb[reference.sprites].mean(), rel=0.1)


def _turned(loaded, pose):
    return loaded.world.render(state_at(loaded, pose._replace(yaw=pose.yaw + 0.1)))


def _too_low(loaded, pose):
    world = loaded.world.with_params({"renderer/eye_height": 32.0})
    return world.render(state_at(dataclasses.replace(loaded, world=world), pose))


def _too_dark(loaded, pose):
    frame = loaded.world.render(state_at(loaded, pose))
    return frame.replace(rgb=(np.asarray(frame.rgb) * 0.9).astype(np.uint8))


@pytest.mark.parametrize(
    ("render", "failures"),
    [(_turned, {"PSNR", "correlation"}), (_too_low, {"mean depth", "worst depth"}), (_too_dark, {"brightness"})],
)
def test_a_wrong_renderer_fails(views, render, failures):
    scores = [score_view(render(loaded, pair.pose), pair.reference) for loaded, pair in views]
    assert failures <= set(FrameMetrics.from_scores(scores).failed)
