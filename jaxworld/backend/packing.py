"""Packs a pytree into one array of bytes, since a jitted call costs some microseconds for each array passed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import PyTreeDef
from jaxtyping import Array, UInt8

from jaxworld.backend.keys import is_key, unwrap_key


class _Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    key_impl: str | None  # of a key, whose plain numbers have that shape and type

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


class Packing(NamedTuple):
    """The byte layout of pytrees of one structure and shape."""

    structure: PyTreeDef
    fields: tuple[_Field, ...]

    @classmethod
    def from_example(cls, like: Any) -> "Packing":
        """Returns the layout for trees like `like`."""
        leaves, structure = jax.tree.flatten(like)
        impls = [str(jax.random.key_impl(leaf)) if is_key(leaf) else None for leaf in leaves]
        plain = map(unwrap_key, leaves)
        return cls(
            structure, tuple(_Field(array.shape, array.dtype, impl) for array, impl in zip(plain, impls, strict=True))
        )

    @property
    def size(self) -> int:
        """The number of bytes in a packed tree."""
        return sum(field.size for field in self.fields)

    def pack(self, tree: Any) -> UInt8[Array, " bytes"]:
        """Returns the bytes of the tree's leaves, one after another."""
        arrays = [jnp.asarray(unwrap_key(leaf)) for leaf in self.structure.flatten_up_to(tree)]
        pieces = [
            array.astype(jnp.uint8) if array.dtype == bool else lax.bitcast_convert_type(array, jnp.uint8)
            for array in arrays
        ]
        return jnp.concatenate([piece.ravel() for piece in pieces])

    def unpack(self, packed: UInt8[Array, " bytes"]) -> Any:
        """Returns the tree that `pack` was given."""
        leaves = []
        for field, piece in zip(self.fields, lax.split(packed, [field.size for field in self.fields]), strict=True):
            leaf = (
                piece.view(field.dtype).reshape(field.shape) if field.dtype != bool else piece.reshape(field.shape) != 0
            )
            leaves.append(leaf if field.key_impl is None else jax.random.wrap_key_data(leaf, impl=field.key_impl))
        return self.structure.unflatten(leaves)
