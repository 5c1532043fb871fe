"""The warp against a plain shift, and the pretrained video model against the actions that it is given."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.video.tokenizer import Tiling
from jaxworld.learned.video.warping_network import warp

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def model():
    return jw.pretrained("doom/video")


@pytest.fixture(scope="module")
def first_frames(model):
    pytest.importorskip("vizdoom")
    world = jw.make("doom/arena", resolution=model.resolution)
    return np.stack([world.render(world.reset(jax.random.key(seed))).rgb for seed in range(4)])


def generate(model, first_frame, action, count):
    carry = model.begin(frames=first_frame[None])
    video = [first_frame]
    for key in jax.random.split(KEY, count):
        frames, carry = model.advance(carry, action, None, key)
        video += list(np.asarray(frames))
    return np.stack(video)


@pytest.mark.usefixtures("inside_jaxworld")
def test_a_constant_flow_shifts_the_frame():
    tiling = Tiling((8, 16), 4, 1)
    image = np.random.default_rng(0).uniform(-1, 1, (8, 16, 3)).astype(np.float32)
    flow = np.broadcast_to(np.float32([0.5, -1.0]), (1, tiling.tokens, 2))  # in eighths of the width
    warped = warp(tiling, tiling.patchify(image[None, None])[:, :, 0], flow)
    result = np.moveaxis(tiling.unpatchify(warped[:, :, None])[0, 0], 0, -1)
    np.testing.assert_allclose(result[:-1, 2:], image[1:, :-2], atol=0.01)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("axis", "field", "amount"), [(0, "forward", 1.0), (1, "strafe", 1.0), (2, "yaw", 0.05)])
def test_the_judge_recognises_each_action(model, first_frames, axis, field, amount, sign):
    action = jw.Action(**{"forward": 0.0, "strafe": 0.0, "yaw": 0.0, field: sign * amount})
    videos = [generate(model, frame, action, 6)[2:] for frame in first_frames]
    judge = jw.pretrained("judges/motion")
    motion = np.concatenate([judge(video[:-1], video[1:]) for video in videos])
    assert np.mean(motion[:, axis] == sign) >= 0.7


def test_the_picture_is_still_sharp_after_a_hundred_frames(model, first_frames):
    def contrast(video):
        return np.abs(np.diff(np.float32(video), axis=2)).mean()

    video = generate(model, first_frames[0], jw.Action(forward=0.0, strafe=0.0, yaw=0.05), 130)
    assert 0.5 < contrast(video[100:]) / contrast(first_frames) < 1.5


def test_a_key_that_it_has_never_seen_does_nothing(model, first_frames):
    still, jumping = (generate(model, first_frames[0], jw.Action(jump=jump), 2) for jump in (0.0, 1.0))
    np.testing.assert_array_equal(still, jumping)
