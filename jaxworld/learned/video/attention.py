"""Multi-head attention, which uses cuDNN's fused kernel where it can."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

HEAD_WIDTH = 32  # channels in one head

_MIN_FUSED_CAPABILITY = 8.0  # Ampere

Heads = Float[Array, "batch tokens heads head_width"]
Bias = Float[np.ndarray, "queries keys"] | None


def attend(
    queries: Float[Array, "batch queries width"],
    keys: Float[Array, "batch keys width"],
    values: Float[Array, "batch keys width"],
    bias: Bias = None,
) -> Heads:
    """Splits the channels into heads, and applies scaled dot-product attention. `bias` is added to the scores."""
    queries, keys, values = (x.reshape(*x.shape[:2], -1, HEAD_WIDTH) for x in (queries, keys, values))
    unfused = functools.partial(_attention, bias=bias, implementation="xla")
    has_even_lengths = queries.shape[1] % 2 == 0 and keys.shape[1] % 2 == 0
    if queries.dtype == jnp.bfloat16 and has_even_lengths and has_fused_attention():
        fused = functools.partial(_attention, bias=bias, implementation="cudnn")
        return lax.platform_dependent(queries, keys, values, cuda=fused, default=unfused)
    return unfused(queries, keys, values)


def has_fused_attention() -> bool:
    """Returns whether the default device has cuDNN's kernel. JAX needs the card even to trace that kernel."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= _MIN_FUSED_CAPABILITY


def _attention(
    queries: Heads, keys: Heads, values: Heads, bias: Bias, implementation: Literal["xla", "cudnn"]
) -> Heads:
    shared_bias = None if bias is None else jnp.asarray(bias, queries.dtype)[None, None]
    return jax.nn.dot_product_attention(queries, keys, values, shared_bias, implementation=implementation)
