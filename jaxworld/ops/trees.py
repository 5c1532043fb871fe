"""Pytree leaves by name."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

# The metadata of a static field that only names its object. Objects that differ in nothing else share compiled code.
LABEL = {"label": True}


def named_leaves(tree: Any, separator: str = ".") -> dict[str, Any]:
    """Leaves in flattening order, under names such as "entities.position"."""
    paths = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=separator): leaf for path, leaf in paths}


def is_under(name: str, prefixes: tuple[str, ...], separator: str = ".") -> bool:
    return any(name == prefix or name.startswith(prefix + separator) for prefix in prefixes)


def is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))


def strong_array(leaf: Any) -> jax.Array:
    """Python's numbers become weakly typed arrays, which would make a loop's second turn trace again."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def from_numpy(tree_type: Callable[..., T]) -> Callable[..., T]:
    """A pytree's constructor, for host arrays. A world is built from them and then moved to the device at once."""
    return tree_type


def padded_rows(rows: Sequence[Sequence[Any]], filler: Any) -> np.ndarray:
    """Lists, one for each level, as a table with at least one column. `filler` pads it and gives it its dtype."""
    width = max(1, *map(len, rows))
    return np.array([[*row, *[filler] * (width - len(row))] for row in rows], np.asarray(filler).dtype)


def in_batches(function: Callable[..., Any], size: int, *trees: Any) -> Any:
    """`function` of host arrays, `size` rows at a time. So calls of one shape, and one program, serve any number."""
    rows, made = len(jax.tree.leaves(trees)[0]), None
    for start in range(0, rows, size):
        some = np.minimum(np.arange(start, start + size), rows - 1)
        part, structure = jax.tree.flatten(function(*jax.tree.map(operator.itemgetter(some), trees)))
        made = made or [np.empty((rows, *field.shape[1:]), field.dtype) for field in part]
        for whole, field in zip(made, part, strict=True):
            whole[start : start + size] = np.asarray(field)[: rows - start]
    return jax.tree.unflatten(structure, made or [])


def is_pytree(value: Any) -> bool:
    """False for an object that JAX would treat as one opaque leaf."""
    return not jax.tree_util.all_leaves([value])


def first_difference(expected: Any, found: Any) -> str | None:
    """Says how two trees differ in structure, shapes or dtypes, if they do."""
    wanted, got = named_leaves(expected), named_leaves(found)
    if odd := sorted(wanted.keys() ^ got.keys()):
        return f"{odd[0]} is {'missing' if odd[0] in wanted else 'not expected'}"
    for name, leaf in wanted.items():
        before, after = jax.typeof(leaf), jax.typeof(got[name])
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            return f"{name} is {after.dtype}{list(after.shape)}, not {before.dtype}{list(before.shape)}"
    return None if operator.eq(*map(jax.tree.structure, (expected, found))) else "its types or static fields differ"
