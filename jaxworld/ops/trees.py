"""Helpers that name, compare and build pytrees."""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.keys import unwrap_key

T = TypeVar("T")

# The metadata of a static field that only names its object. Objects that differ in nothing else share compiled code.
LABEL = {"label": True}
# The metadata of a field that follows from how its object was made. If a checkpoint lacks it, the template's is taken.
DERIVED = {"derived": True}
# The metadata of a field that a checkpoint leaves out while it has its default. A stage that gains such a field keeps
# its hash, and so does every world file that names it.
OPTIONAL = {"optional": True}


def derived_fields(cls: type) -> list[str]:
    """Returns the names of a class's fields that are marked `DERIVED`."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in fields if field.metadata.get("derived")]


def unset_optional_fields(value: Any) -> list[str]:
    """Returns the names of an object's fields that are marked `OPTIONAL` and have their defaults."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    optional = [field for field in fields if field.metadata.get("optional")]
    return [field.name for field in optional if getattr(value, field.name) is field.default]


def hash_leaves(tree: Any) -> str:
    """Returns the SHA-256 of the bytes of a pytree's arrays."""
    data = b"".join(np.asarray(unwrap_key(leaf)).tobytes() for leaf in jax.tree.leaves(tree))
    return hashlib.sha256(data).hexdigest()


def named_leaves(tree: Any, separator: str = ".") -> dict[str, Any]:
    """Returns a pytree's leaves in flattening order, by paths such as "entities.position"."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=separator): leaf for path, leaf in leaves}


def is_under(name: str, prefixes: tuple[str, ...], separator: str = ".") -> bool:
    """Returns whether a path is one of `prefixes` or lies under one, as "entities.yaw" lies under "entities"."""
    return any(name == prefix or name.startswith(prefix + separator) for prefix in prefixes)


def is_float(leaf: Any) -> bool:
    """Returns whether a leaf is a Python float or an array of floats."""
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))


def is_pytree(value: Any) -> bool:
    """Returns whether JAX looks inside an object, instead of treating it as one opaque leaf."""
    return not jax.tree_util.all_leaves([value])


def first_difference(expected: Any, actual: Any) -> str | None:
    """Describes the first difference between two pytrees in structure, shapes or dtypes. None if there is none."""
    expected_leaves = named_leaves(expected)
    actual_leaves = named_leaves(actual)
    if unmatched := expected_leaves.keys() ^ actual_leaves.keys():
        name = min(unmatched)
        return f"{name} is missing" if name in expected_leaves else f"{name} is not expected"
    for name, leaf in expected_leaves.items():
        wanted = jax.typeof(leaf)
        got = jax.typeof(actual_leaves[name])
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if operator.ne(jax.tree.structure(expected), jax.tree.structure(actual)):
        return "its types or static fields differ"
    return None


def strong_array(leaf: Any) -> jax.Array:
    """Converts a leaf to an array that is not weakly typed.

    A Python number becomes a weakly typed array, which would make a loop's second iteration trace again.
    """
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def from_numpy(tree_type: Callable[..., T]) -> Callable[..., T]:
    """Returns a pytree's constructor unchanged, but typed so that it accepts NumPy arrays.

    A world is built from NumPy arrays, and then moved to the device all at once.
    """
    return tree_type


def pad_rows(rows: Sequence[Sequence[Any]], filler: Any) -> np.ndarray:
    """Pads lists of unequal length to a table with at least one column. `filler` pads it and gives it its dtype."""
    width = max(1, *map(len, rows))
    return np.array([[*row, *[filler] * (width - len(row))] for row in rows], np.asarray(filler).dtype)


def map_in_batches(function: Callable[..., Any], size: int, *trees: Any) -> Any:
    """Applies a function to pytrees of NumPy arrays, `size` rows at a time, and concatenates the results.

    The last batch is padded by repeating its last row, so one compiled program serves any number of rows.
    """
    rows = len(jax.tree.leaves(trees)[0])
    outputs: list[np.ndarray] = []
    for start in range(0, rows, size):
        indices = np.minimum(np.arange(start, start + size), rows - 1)
        batch = jax.tree.map(operator.itemgetter(indices), trees)
        results, treedef = jax.tree.flatten(function(*batch))
        if not outputs:
            outputs = [np.empty((rows, *result.shape[1:]), result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[start : start + size] = np.asarray(result)[: rows - start]
    return jax.tree.unflatten(treedef, outputs)
