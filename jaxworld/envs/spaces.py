"""The spaces of `jw.Env`. They have the usual members of gymnax's spaces, without depending on gymnax."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxworld.core.checks import as_key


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
        return jax.random.randint(as_key(key), (), 0, self.n, self.dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        """Returns whether the value is a whole number in range."""
        value = jnp.asarray(value, float)
        return (value >= 0) & (value < self.n) & (value == jnp.floor(value))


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

    def sample(self, key: PRNGKeyArray) -> Array:
        """Draws an array: uniformly between finite bounds, and otherwise from a standard normal distribution."""
        key = as_key(key)
        if not jnp.issubdtype(self.dtype, jnp.floating):
            return self._sample_integers(key)
        if np.isfinite([self.low, self.high]).all():
            return jax.random.uniform(key, self.shape, self.dtype, self.low, self.high)
        return jnp.clip(jax.random.normal(key, self.shape, self.dtype), self.low, self.high)

    def _sample_integers(self, key: PRNGKeyArray) -> Array:
        dtype = np.dtype(self.dtype)
        if self.high - self.low + 1 == 2 ** (8 * dtype.itemsize):  # `randint` cannot always name the end of this range
            return jax.random.bits(key, self.shape, f"u{dtype.itemsize}").view(dtype)
        return jax.random.randint(key, self.shape, self.low, self.high + 1).astype(dtype)

    def contains(self, value: ArrayLike) -> Bool[Array, ""]:
        """Returns whether the value has the box's shape and lies within its bounds."""
        value = jnp.asarray(value, float)
        return jnp.all((value >= float(self.low)) & (value <= float(self.high))) & (value.shape == self.shape)


class Tree:
    """The space of an observation that is a pytree. Its parts are read like the observation's, as in `space["depth"]`.

    Attributes:
        spaces: The same pytree with a `Box` for each array.
    """

    def __init__(self, spaces: Any) -> None:
        self.spaces = spaces

    def __repr__(self) -> str:
        return f"Tree({self.spaces!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.spaces == other.spaces

    def __getitem__(self, key: Any) -> Any:
        return self.spaces[key]

    def __getattr__(self, name: str) -> Any:
        if name == "spaces" or name.startswith("_"):  # copying and unpickling ask before `spaces` is set
            raise AttributeError(name)
        return getattr(self.spaces, name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.spaces)

    def __len__(self) -> int:
        return len(self.spaces)

    def sample(self, key: PRNGKeyArray) -> Any:
        """Draws a pytree, each array from its own box."""
        boxes, structure = self._flatten()
        keys = jax.random.split(as_key(key), len(boxes))
        return structure.unflatten([box.sample(box_key) for box, box_key in zip(boxes, keys, strict=True)])

    def contains(self, value: Any) -> Bool[Array, ""]:
        """Returns whether the value has this structure, and each of its arrays lies in its box."""
        boxes, structure = self._flatten()
        arrays, value_structure = jax.tree.flatten(value)
        if value_structure != structure:
            return jnp.array(False)
        return jnp.all(jnp.array([box.contains(array) for box, array in zip(boxes, arrays, strict=True)]))

    def _flatten(self) -> tuple[list[Box], Any]:
        return jax.tree.flatten(self.spaces, is_leaf=lambda node: isinstance(node, Box))


def space_for(observation: Any) -> Box | Tree:
    """Returns the space of all observations with the structure, shapes and dtypes of this one."""
    spaces = jax.tree.map(Box.for_array, observation)
    return spaces if isinstance(spaces, Box) else Tree(spaces)
