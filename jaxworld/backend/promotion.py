"""jaxworld's arithmetic is written for JAX's default promotion of types and ranks, whatever its caller has chosen."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """A context, or a decorator, for each place where a user's program enters that arithmetic."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
