"""What gymnax users ask of `action_space()` and `observation_space()`, without depending on gymnax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray


class Discrete(NamedTuple):
    n: int
    shape: tuple[()] = ()
    dtype: Any = np.dtype(np.int32)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return jax.random.randint(key, (), 0, self.n, self.dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        value = jnp.asarray(value)
        return (value >= 0) & (value < self.n)


class Box(NamedTuple):
    low: float
    high: float
    shape: tuple[int, ...]
    dtype: Any

    @classmethod
    def like(cls, array: jax.ShapeDtypeStruct) -> "Box":
        """All that the array's type can hold."""
        if jnp.issubdtype(array.dtype, jnp.integer):
            return cls(int(np.iinfo(array.dtype).min), int(np.iinfo(array.dtype).max), array.shape, array.dtype)
        low, high = (0, 1) if array.dtype == bool else (-np.inf, np.inf)
        return cls(low, high, array.shape, array.dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        value = jnp.asarray(value)
        return jnp.all((value >= self.low) & (value <= self.high)) & (value.shape == self.shape)
