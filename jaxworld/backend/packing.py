"""A tree of arrays as one array of bytes. A call from Python costs some microseconds for each array that it passes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import PyTreeDef
from jaxtyping import Array, UInt8

from jaxworld.backend.keys import is_key, without_key


class _Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    key_impl: str | None  # of a key, whose plain numbers have that shape and type

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


class Packing(NamedTuple):
    """How trees of one structure and shape lie in their bytes."""

    structure: PyTreeDef
    fields: tuple[_Field, ...]

    @classmethod
    def of(cls, like: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(like)
        impls = [str(jax.random.key_impl(leaf)) if is_key(leaf) else None for leaf in leaves]
        plain = map(without_key, leaves)
        return cls(structure, tuple(_Field(one.shape, one.dtype, impl) for one, impl in zip(plain, impls, strict=True)))

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    def pack(self, tree: Any) -> UInt8[Array, " bytes"]:
        arrays = [jnp.asarray(without_key(leaf)) for leaf in self.structure.flatten_up_to(tree)]
        pieces = [
            one.astype(jnp.uint8) if one.dtype == bool else lax.bitcast_convert_type(one, jnp.uint8) for one in arrays
        ]
        return jnp.concatenate([piece.ravel() for piece in pieces])

    def unpack(self, packed: UInt8[Array, " bytes"]) -> Any:
        leaves = []
        for field, piece in zip(self.fields, lax.split(packed, [field.size for field in self.fields]), strict=True):
            leaf = (
                piece.view(field.dtype).reshape(field.shape) if field.dtype != bool else piece.reshape(field.shape) != 0
            )
            leaves.append(leaf if field.key_impl is None else jax.random.wrap_key_data(leaf, impl=field.key_impl))
        return self.structure.unflatten(leaves)
