"""Helpers for the typed PRNG keys among the leaves of a pytree."""

from typing import Any

import jax
import jax.numpy as jnp


def is_key(leaf: Any) -> bool:
    """Returns whether a leaf is a typed PRNG key."""
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_key(leaf: Any) -> Any:
    """Returns a key's raw uint32 data, and any other leaf unchanged."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf
