"""Attention against JAX's own, and the program that asks cuDNN for its fused kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from jaxworld.learned.video import layers

INPUTS = np.random.default_rng(0).normal(size=(3, 2, 6, 2 * layers.HEAD))
CAUSAL = np.triu(np.full((6, 6), -1e4, np.float32), 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_attention_is_scaled_dot_product_attention(dtype, tolerance):
    expected = jax.nn.dot_product_attention(*np.float32(INPUTS).reshape(3, 2, 6, 2, -1), is_causal=True)
    found = layers.attend(jnp.asarray(INPUTS, dtype), CAUSAL)
    np.testing.assert_allclose(found.astype(jnp.float32), expected, atol=tolerance)


@pytest.mark.parametrize("bias", [CAUSAL, None])
def test_a_recent_gpu_gets_cudnn_s_kernels_for_bfloat16(monkeypatch, bias):
    monkeypatch.setattr(layers, "has_fused_attention", lambda: True)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91200)

    def loss(batches):
        return jax.vmap(lambda inputs: layers.attend(inputs, bias))(batches).astype(jnp.float32).sum()

    def fused_calls(dtype, platform):
        traced = jax.jit(jax.grad(loss)).trace(jnp.asarray([INPUTS] * 5, dtype))
        return traced.lower(lowering_platforms=(platform,)).as_text().count("__cudnn$fmha")

    assert fused_calls("bfloat16", "cuda") == 2  # forwards and backwards
    assert fused_calls("float32", "cuda") == fused_calls("bfloat16", "cpu") == 0
