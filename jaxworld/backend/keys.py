"""Random keys among the leaves of a tree."""

from typing import Any

import jax
import jax.numpy as jnp


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def without_key(leaf: Any) -> Any:
    """A key as its plain numbers, and anything else as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf
