"""The tokenizer, the sampler, the windows of actions and LoRA, each against plain arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.video.action_conditioning import KEYS, controls_of, windows_of
from jaxworld.learned.video.diffusion import draw_levels, sample
from jaxworld.learned.video.layers import Painter
from jaxworld.learned.video.lora import adapted, first_adapters
from jaxworld.learned.video.tokenizer import Tiling, Tokenizer

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

KEY = jax.random.key(0)
TILING = Tiling((8, 12), 4, 4)


def test_without_a_basis_frames_come_back_exactly():
    rgb = np.random.default_rng(0).integers(256, size=(2, 4, 8, 12, 3), dtype=np.uint8)
    tokenizer = Tokenizer(None, TILING)
    latents = tokenizer.encode(rgb)
    np.testing.assert_array_equal(tokenizer.decode(latents), rgb)
    np.testing.assert_array_equal(tokenizer.colours(latents, frames=1), tokenizer.colours(latents)[:, -1:])


def test_a_fitted_tokenizer_keeps_what_the_frames_have_and_no_more():
    """Patches of one colour a frame have twelve degrees of freedom."""
    colours = np.random.default_rng(0).integers(256, size=(64, 4, 2, 3, 3), dtype=np.uint8)
    rgb = colours.repeat(4, axis=2).repeat(4, axis=3)
    for width, is_whole in ((12, True), (11, False)):
        tokenizer = Tokenizer.fitted(TILING, width, rgb)
        assert tokenizer.encode(rgb).shape == (64, 6, width)
        assert np.array_equal(tokenizer.decode(tokenizer.encode(rgb)), rgb) == is_whole


@pytest.mark.parametrize(("steps", "spread"), [(1, 0.0), (64, 0.5)])
def test_sampling_with_the_exact_denoiser_of_a_gaussian(steps, spread):
    def denoise(noisy, level):
        kept = 1 - level
        return 2 + kept * 0.25 / (kept**2 * 0.25 + level**2) * (noisy - 2 * kept)

    drawn = sample(denoise, (4000,), KEY, steps, 1.0)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [2, spread], atol=0.03)


def test_the_asked_share_of_levels_is_pure_noise():
    assert np.mean(draw_levels(KEY, (4000,), 0.3) == 1) == pytest.approx(0.3, abs=0.03)


def test_a_latent_sees_its_own_actions_and_those_of_the_two_before():
    controls = controls_of(jw.Action(forward=np.arange(1.0, 17), yaw=0.04), 16)
    keys, mouse = windows_of(controls.reshape(1, 4, 4, -1))
    forward = keys[0, :, :, KEYS.index("forward")]
    np.testing.assert_array_equal(forward[np.array([0, 3])], [[0] * 8 + [1, 2, 3, 4], range(5, 17)])
    np.testing.assert_allclose(mouse[0, 1, :, 0], [0] * 4 + [1] * 8)


def test_adapters_start_as_no_change_and_change_a_matrix_by_their_rank():
    weights = {"block": {"layer": {"kernel": jnp.ones((6, 5)), "bias": jnp.ones(5)}}, "places": jnp.ones((2, 2))}
    adapters = first_adapters(weights, 2, KEY)
    jax.tree.map(np.testing.assert_array_equal, adapted(weights, adapters), weights)
    adapters["block"]["layer"]["up"] = jax.random.normal(KEY, (2, 5))
    assert np.linalg.matrix_rank(adapted(weights, adapters)["block"]["layer"]["kernel"] - 1, tol=1e-4) == 2


def test_the_painter_can_copy_the_frame_before_from_further_along_in_each_frame():
    painter, x = Painter(Tiling((8, 8), 4, 4)), jnp.zeros((4, 2))
    source = jax.random.uniform(KEY, (1, 3, 8, 8))
    weights = painter.init(KEY, x, source, None)["params"]
    biases = {"share": 20.0, "blur": -20.0, "moves": np.tile([0, 0, 1, 0], 4)}  # one pixel a frame, along x
    weights |= {name: weights[name] | {"bias": weights[name]["bias"] + bias} for name, bias in biases.items()}
    painted = painter.tiling.join(painter.apply({"params": weights}, x, source, None))[0]
    for frame in range(4):
        np.testing.assert_allclose(painted[frame, ..., : 7 - frame], source[0, ..., frame + 1 :], atol=0.003)
