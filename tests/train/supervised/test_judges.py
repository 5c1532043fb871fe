"""The judges' training examples. tests/evaluate/video checks what the shipped judges have learned."""

import types

import chex
import jax
import numpy as np
import pytest

from jaxworld.learned.judges import preprocess_frames, true_motion
from jaxworld.train.supervised.video import judges
from jaxworld.train.supervised.video.judges import JudgeModel, JudgeSettings

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def test_true_motion_is_in_the_cameras_own_frame():
    position = np.array([[0, 0, 0], [0, 12, 0], [12, 12, 0], [12, 8, 0], [12, 8, 0]], float)
    _, signs = true_motion(position, np.pi / 2 + np.array([0, 0, 0, 0, 0.2]))
    np.testing.assert_array_equal(signs, [[1, 0, 0], [0, 1, 0], [np.nan, 0, 0], [0, 0, 1]])


def test_a_large_frame_is_averaged():
    frame = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    means = frame.reshape(32, 2, 32, 3, 3).mean((1, 3)).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(jax.jit(preprocess_frames)(frame), means, atol=1e-5)


@pytest.mark.parametrize(("reads", "num_frames"), [("bodies", 1), ("motion", 2)])
def test_examples_pair_frames_with_the_move_between_them(monkeypatch, reads, num_frames):
    # Every pixel of a frame has the camera's x as its value.
    x = np.arange(8.0)[None].repeat(2, axis=0) ** 2
    rgb = np.broadcast_to(x[..., None, None, None], (2, 8, 64, 64, 3)).astype(np.uint8)
    position = np.stack([x, 0 * x, 0 * x], -1)
    clips = judges._label_clips(rgb, rgb[..., 0], x > 9, position, np.zeros_like(x), np.random.default_rng(0))
    monkeypatch.setattr(judges, "_render_clips", lambda *_: clips)

    class FakeDataset:
        where = ""
        recordings = (types.SimpleNamespace(about={"repeat": 2}),)

        def world(self):
            return types.SimpleNamespace(players=1, name="room")

    model = JudgeModel(JudgeSettings(reads=reads, width=4, views=16), FakeDataset())
    batch = next(model.batches(FakeDataset(), 16, 0, 0))
    camera_x = batch.rgb[:, :, 0, 0, 0]
    chex.assert_shape(camera_x, (16, num_frames))
    np.testing.assert_array_equal(batch.flash, camera_x > 9)
    if reads == "motion":
        np.testing.assert_allclose(6 * batch.amounts[:, 0, 0], camera_x[:, 1] - camera_x[:, 0], rtol=1e-5)
    key = jax.random.key(0)
    loss, _ = jax.eval_shape(model.loss, jax.eval_shape(model.init, key), batch, key)
    assert loss.shape == ()
