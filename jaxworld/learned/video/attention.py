"""Multi-head attention, as one fused kernel where cuDNN has one."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

HEAD = 32  # channels in one head

Heads = Float[Array, "batch tokens heads head"]
Bias = Float[np.ndarray, "queries keys"] | None

_MIN_FUSED_CAPABILITY = 8.0  # Ampere


def attend(inputs: Sequence[Float[Array, "batch tokens width"]], bias: Bias = None) -> Heads:
    """Scaled dot-product attention. `inputs` are the queries, the keys and the values."""
    queries, keys, values = (one.reshape(*one.shape[:2], -1, HEAD) for one in inputs)
    has_even_lengths = queries.shape[1] % 2 == keys.shape[1] % 2 == 0
    if queries.dtype == jnp.bfloat16 and has_even_lengths and has_fused_attention():
        fused, plain = functools.partial(_fused, bias=bias), functools.partial(_plain, bias=bias)
        return lax.platform_dependent(queries, keys, values, cuda=fused, default=plain)
    return _plain(queries, keys, values, bias)


def has_fused_attention() -> bool:
    """Whether the default device has cuDNN's kernel. JAX needs the card even to trace it."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= _MIN_FUSED_CAPABILITY


def _fused(queries: Heads, keys: Heads, values: Heads, bias: Bias) -> Heads:
    shared = None if bias is None else jnp.asarray(bias, queries.dtype)[None, None]
    return jax.nn.dot_product_attention(queries, keys, values, shared, implementation="cudnn")


def _plain(queries: Heads, keys: Heads, values: Heads, bias: Bias) -> Heads:
    queries, keys, values = (one.swapaxes(1, 2) for one in (queries, keys, values))
    scores = jnp.matmul(queries, keys.swapaxes(2, 3), preferred_element_type=jnp.float32) * HEAD**-0.5
    weights = jax.nn.softmax(scores if bias is None else scores + bias[None, None])
    return (weights.astype(values.dtype) @ values).swapaxes(1, 2)
