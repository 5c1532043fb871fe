"""Converts between a level's number, which users see, and its index in a world's tables.

A few numbers are a tuple, which is searched. Many are a range, so that no program holds or searches a table of them.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxworld.ops.indexing import take

LevelNumbers = tuple[int, ...] | range


def level_number(levels: LevelNumbers, index: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the number of the level with an index."""
    if isinstance(levels, range):
        return levels.start + levels.step * index
    return take(jnp.array(levels, jnp.int32), index)


def level_index(levels: LevelNumbers, number: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the index of the level with a number, or 0 if there is none."""
    if isinstance(levels, range):
        return jnp.where(has_level(levels, number), (number - levels.start) // levels.step, 0)
    return jnp.argmax(jnp.array(levels) == number)


def has_level(levels: LevelNumbers, number: Array | int) -> Bool[Array, ""]:
    """Returns whether a number is among the levels."""
    if isinstance(levels, range):
        whole = jnp.asarray(number).astype(jnp.int32)
        is_within = (whole >= levels.start) & (whole <= levels[-1])
        is_whole = whole.astype(jnp.result_type(number)) == number
        return is_whole & is_within & ((whole - levels.start) % levels.step == 0)
    return jnp.any(np.array(levels).astype(jnp.result_type(number)) == number)
