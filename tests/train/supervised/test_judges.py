"""The judges' examples. tests/evaluate/video checks what the shipped ones have learned."""

import types

import jax
import numpy as np
import pytest

from jaxworld.learned.judges import as_pictures, true_motion
from jaxworld.train.supervised.video.judges import JudgeModel, JudgeSettings, _as_runs

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def test_true_motion_is_in_the_viewers_own_frame():
    position = np.array([[0, 0, 0], [0, 12, 0], [12, 12, 0], [12, 8, 0], [12, 8, 0]], float)
    signs = true_motion(position, np.pi / 2 + np.array([0, 0, 0, 0, 0.2]))[1]
    np.testing.assert_array_equal(signs, [[1, 0, 0], [0, 1, 0], [np.nan, 0, 0], [0, 0, 1]])


def test_a_large_frame_is_averaged():
    frame = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    means = frame.reshape(32, 2, 32, 3, 3).mean((1, 3)).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(jax.jit(as_pictures)(frame), means, atol=1e-5)


@pytest.mark.parametrize(("reads", "frames"), [("bodies", 1), ("motion", 2)])
def test_examples_pair_frames_with_the_move_between_them(monkeypatch, reads, frames):
    x = np.arange(8.0)[None].repeat(2, axis=0) ** 2
    rgb = np.broadcast_to(x[..., None, None, None], (2, 8, 64, 64, 3)).astype(np.uint8)
    runs = _as_runs(rgb, rgb[..., 0], x > 9, np.stack([x, 0 * x, 0 * x], -1), 0 * x, np.random.default_rng(0))
    monkeypatch.setattr("jaxworld.train.supervised.video.judges._draw_runs", lambda *_: runs)

    class Data:
        where, recordings = "", (types.SimpleNamespace(about={"repeat": 2}),)

        def world(self):
            return types.SimpleNamespace(players=1, name="room")

    model, key = JudgeModel(JudgeSettings(reads=reads, width=4, views=16), Data()), jax.random.key(0)
    batch = next(model.examples(Data(), 16, 0, 0))
    shades = batch.rgb[:, :, 0, 0, 0]
    assert shades.shape == (16, frames) and (batch.flash == (shades > 9)).all()
    if reads == "motion":
        np.testing.assert_allclose(6 * batch.amounts[:, 0, 0], shades[:, 1] - shades[:, 0], rtol=1e-5)
    assert jax.eval_shape(model.loss, jax.eval_shape(model.init, key), batch, key)[0].shape == ()
