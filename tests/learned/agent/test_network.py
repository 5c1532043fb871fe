"""The convolutional encoders, against the published networks and XLA's own convolution."""

import jax
import numpy as np
import pytest

from jaxworld.learned.agent.network import Policy
from tests.accelerators import export, run_on_cpu

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def make_inputs(height, width):
    """Returns a batch of frames, an empty memory and the done flags."""
    frames = np.random.default_rng(0).integers(256, size=(3, 1, height, width, 3), dtype=np.uint8)
    return frames, np.zeros((3, 0), np.float32), np.zeros((3, 1), bool)


# The parameters in the convolutions for RGB input, and the size of their output for an 84x84 frame
@pytest.mark.parametrize(("encoder", "count", "features"), [("nature", 75_936, 3136), ("impala", 97_600, 3872)])
def test_an_encoder_has_the_published_size(encoder, count, features):
    weights = jax.eval_shape(Policy(4, (), (8,), False, encoder).init, jax.random.key(0), *make_inputs(84, 84))[
        "params"
    ]
    convolutions = [layer for name, layer in weights.items() if name.startswith(("conv", "stack"))]
    assert sum(leaf.size for leaf in jax.tree.leaves(convolutions)) == count
    assert weights["hidden0"]["kernel"].shape == (features, 8)


@pytest.mark.parametrize(("encoder", "size"), [("nature", (37, 46)), ("impala", (7, 10))])
def test_im2col_and_bfloat16_agree_with_a_gpu_s_convolutions(encoder, size):
    full = Policy(4, (), (8,), False, encoder, "float32")
    half = Policy(4, (), (8,), False, encoder, "bfloat16")
    inputs = make_inputs(*size)
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(full.init, jax.random.key(0), *inputs)["params"]
    weights = jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.1, leaf.shape)), shapes)
    exported = export(full.run, weights, *inputs)
    assert "stablehlo.convolution" in exported.mlir_module()
    expected = np.asarray(run_on_cpu(exported)(weights, *inputs)[1])
    np.testing.assert_allclose(jax.jit(full.run)(weights, *inputs)[1], expected, atol=1e-4)
    actual = np.asarray(jax.jit(half.run)(weights, *inputs)[1])
    assert actual.dtype == np.float32
    assert 0 < np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()
