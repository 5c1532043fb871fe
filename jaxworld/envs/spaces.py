"""The spaces of `jw.Env`. They have the usual members of gymnax's spaces, without depending on gymnax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray


class Discrete(NamedTuple):
    """The integers from 0 to `n - 1`.

    Attributes:
        n: The number of values.
        shape: The shape of a value, which is a scalar.
        dtype: The dtype of a value.
    """

    n: int
    shape: tuple[()] = ()
    dtype: Any = np.dtype(np.int32)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        """Draws a value uniformly at random."""
        return jax.random.randint(key, (), 0, self.n, self.dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        """Returns whether the value is in range."""
        value = jnp.asarray(value)
        return (value >= 0) & (value < self.n)


class Box(NamedTuple):
    """The arrays of one shape whose elements all lie between two bounds.

    Attributes:
        low: The lower bound, inclusive.
        high: The upper bound, inclusive.
        shape: The shape of an array.
        dtype: The dtype of an array.
    """

    low: float
    high: float
    shape: tuple[int, ...]
    dtype: Any

    @classmethod
    def for_array(cls, array: jax.ShapeDtypeStruct) -> "Box":
        """Returns the box with the array's shape and dtype, whose bounds are the whole range of that dtype."""
        if jnp.issubdtype(array.dtype, jnp.integer):
            limits = np.iinfo(array.dtype)
            return cls(int(limits.min), int(limits.max), array.shape, array.dtype)
        if array.dtype == bool:
            return cls(0, 1, array.shape, array.dtype)
        return cls(-np.inf, np.inf, array.shape, array.dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        """Returns whether the value has the box's shape and lies within its bounds."""
        value = jnp.asarray(value)
        return jnp.all((value >= self.low) & (value <= self.high)) & (value.shape == self.shape)
