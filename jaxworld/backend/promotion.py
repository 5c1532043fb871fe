"""Runs jaxworld's arithmetic under JAX's default dtype and rank promotion, even if the caller has set strict ones."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Restores default promotion. Use it, as a context or a decorator, wherever a user's program calls into
    jaxworld.
    """
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
