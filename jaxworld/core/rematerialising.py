"""A scan whose backward pass needs memory for only about the square root of its length."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

_ONE_BLOCK = 64  # steps; keeping so few states costs less than playing them again


def scan_in_blocks(advance: Callable[[Any, Int[Array, ""]], tuple[Any, Any]], carry: Any, steps: int) -> Any:
    """`lax.scan(advance, carry, arange(steps))`. A backward pass keeps each block's first carry, and plays it again."""
    advance = jax.checkpoint(advance, prevent_cse=False)
    if steps <= _ONE_BLOCK:
        return lax.scan(advance, carry, jnp.arange(steps))
    root = math.isqrt(steps)
    size = min(range(root // 2, 2 * root), key=lambda size: (steps % size > 0, abs(size - root)))
    blocks = -(-steps // size)

    def advance_unless_past(carry: Any, step: Int[Array, ""]) -> tuple[Any, Any]:
        """A second scan for the steps that are left over would compile the step twice."""
        after, output = advance(carry, jnp.minimum(step, steps - 1))
        return jax.tree.map(lambda new, old: jnp.where(step < steps, new, old), after, carry), output

    def run_block(carry: Any, numbers: Int[Array, " size"]) -> tuple[Any, Any]:
        return lax.scan(advance_unless_past if steps % size else advance, carry, numbers)

    numbers = jnp.arange(blocks * size).reshape(blocks, size)
    carry, outputs = lax.scan(jax.checkpoint(run_block, prevent_cse=False), carry, numbers)
    return carry, jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:steps], outputs)
