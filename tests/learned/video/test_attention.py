"""Attention against plain NumPy, and the program that asks cuDNN for its fused kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from scipy.special import softmax

from jaxworld.learned.video import attention

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

INPUTS = np.random.default_rng(0).normal(size=(3, 2, 6, 2 * attention.HEAD_WIDTH))  # the queries, keys and values
CAUSAL = np.triu(np.full((6, 6), -1e4, np.float32), 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_attention_is_scaled_dot_product_attention(dtype, tolerance):
    queries, keys, values = INPUTS.reshape(3, 2, 6, 2, -1)
    scores = np.einsum("bqhc,bkhc->bhqk", queries, keys) / np.sqrt(attention.HEAD_WIDTH)
    expected = np.einsum("bhqk,bkhc->bqhc", softmax(scores + CAUSAL, axis=-1), values)
    actual = jax.jit(lambda inputs: attention.attend(*inputs, CAUSAL))(jnp.asarray(INPUTS, dtype))
    np.testing.assert_allclose(np.asarray(actual, np.float32), expected, atol=tolerance)


@pytest.mark.parametrize("bias", [CAUSAL, None])
def test_a_recent_gpu_gets_cudnn_s_kernels_for_bfloat16(monkeypatch, bias):
    monkeypatch.setattr(attention, "has_fused_attention", lambda: True)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91200)

    def loss(batches):
        return jax.vmap(lambda inputs: attention.attend(*inputs, bias))(batches).astype(jnp.float32).sum()

    def count_fused_calls(dtype, platform):
        traced = jax.jit(jax.grad(loss)).trace(jnp.asarray([INPUTS] * 5, dtype))
        return traced.lower(lowering_platforms=(platform,)).as_text().count("__cudnn$fmha")

    assert count_fused_calls("bfloat16", "cuda") == 2  # forwards and backwards
    assert count_fused_calls("float32", "cuda") == 0
    assert count_fused_calls("bfloat16", "cpu") == 0
