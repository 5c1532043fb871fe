"""The tokenizer, the sampler, the action windows, LoRA and the pixel head, each against plain arithmetic."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.video.action_conditioning import KEYS, action_windows, encode_actions
from jaxworld.learned.video.diffusion import sample_latent, sample_noise_levels
from jaxworld.learned.video.lora import init_adapters, merge_adapters
from jaxworld.learned.video.pixel_head import PixelHead
from jaxworld.learned.video.tokenizer import Tiling, Tokenizer

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

KEY = jax.random.key(0)
TILING = Tiling((8, 12), 4, 4)


@jax.jit
def round_trip(tokenizer, rgb):
    latents = tokenizer.encode(rgb)
    return latents, tokenizer.decode(latents)


def test_without_a_basis_frames_come_back_exactly():
    rgb = np.random.default_rng(0).integers(256, size=(2, 4, 8, 12, 3), dtype=np.uint8)
    tokenizer = Tokenizer(None, TILING)
    latents, decoded = jax.device_get(round_trip(tokenizer, rgb))
    np.testing.assert_array_equal(decoded, rgb)
    last_frame = tokenizer.decode_normalised(latents, frames=1)
    np.testing.assert_array_equal(last_frame, tokenizer.decode_normalised(latents)[:, -1:])


@pytest.mark.parametrize(("width", "is_lossless"), [(12, True), (11, False)])
def test_a_fitted_tokenizer_keeps_what_the_frames_have_and_no_more(width, is_lossless):
    """A patch with one colour in each of four frames has twelve degrees of freedom."""
    colours = np.random.default_rng(0).integers(256, size=(64, 4, 2, 3, 3), dtype=np.uint8)
    rgb = colours.repeat(4, axis=2).repeat(4, axis=3)
    latents, decoded = round_trip(Tokenizer.fit(TILING, width, rgb), rgb)
    chex.assert_shape(latents, (64, 6, width))
    assert np.array_equal(decoded, rgb) == is_lossless


@pytest.mark.parametrize(("steps", "std"), [(1, 0.0), (64, 0.5)])
def test_sampling_with_the_exact_denoiser_of_a_gaussian(steps, std):
    def denoise(noisy, level):
        signal = 1 - level
        return 2 + signal * 0.25 / (signal**2 * 0.25 + level**2) * (noisy - 2 * signal)

    samples = np.asarray(sample_latent(denoise, (4000,), KEY, steps, 1.0))
    np.testing.assert_allclose([samples.mean(), samples.std()], [2, std], atol=0.03)


def test_the_requested_fraction_of_noise_levels_is_pure_noise():
    levels = np.asarray(sample_noise_levels(KEY, (4000,), 0.3))
    assert np.mean(levels == 1) == pytest.approx(0.3, abs=0.03)


def test_a_latent_sees_its_own_actions_and_those_of_the_two_before():
    @jax.jit
    def windows(actions):
        return action_windows(encode_actions(actions, 16).reshape(1, 4, 4, -1))

    keys, mouse = jax.device_get(windows(jw.Action(forward=np.arange(1.0, 17), yaw=0.04)))
    forward = keys[0, :, :, KEYS.index("forward")]
    np.testing.assert_array_equal(forward[[0, 3]], [[0] * 8 + [1, 2, 3, 4], range(5, 17)])
    np.testing.assert_allclose(mouse[0, 1, :, 0], [0] * 4 + [1] * 8)


def test_adapters_start_as_no_change_and_change_a_matrix_by_their_rank():
    layer = {"kernel": np.ones((6, 5), np.float32), "bias": np.ones(5, np.float32)}
    weights = {"block": {"layer": layer}, "places": np.ones((2, 2), np.float32)}
    adapters = jax.jit(init_adapters, static_argnums=1)(weights, 2, KEY)
    merge = jax.jit(merge_adapters)
    chex.assert_trees_all_equal(merge(weights, adapters), weights)
    adapters["block"]["layer"]["up"] = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    kernel = np.asarray(merge(weights, adapters)["block"]["layer"]["kernel"])
    assert np.linalg.matrix_rank(kernel - 1, tol=1e-4) == 2


def test_the_pixel_head_can_warp_the_previous_frame_further_in_each_frame():
    head = PixelHead(Tiling((8, 8), 4, 4))
    tokens = np.zeros((4, 2), np.float32)
    previous = np.random.default_rng(0).random((1, 3, 8, 8), np.float32)
    shapes = jax.eval_shape(head.init, KEY, tokens, previous, None)["params"]
    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes)
    weights["share"]["bias"][:] = 20  # only the warped colour
    weights["blur"]["bias"][:] = -20  # only the sharp frame
    weights["moves"]["bias"][:] = np.tile([0, 0, 1, 0], 4)  # one pixel a frame, along x
    patches = jax.jit(head.apply)({"params": weights}, tokens, previous, None)
    frames = head.tiling.unpatchify(np.asarray(patches))[0]
    for index in range(4):
        np.testing.assert_allclose(frames[index, ..., : 7 - index], previous[0, ..., index + 1 :], atol=0.003)
