"""Splits a pytree into JSON for the manifest and the arrays that are stored beside it.

None, bools, ints, strings and finite floats are plain JSON values. Anything else becomes a node with a "kind":

| Kind | Is |
|---|---|
| "float", "complex", "bytes", "range", "tuple", "list", "dict" | That Python type |
| "array" | A JAX or NumPy array |
| "node", "dataclass", "namedtuple", "enum" | A class that is registered in classes.toml |
| "foreign" | Any other pytree class. Loading it needs a template. |
| "opaque" | Any other static value, such as a function. Loading takes the template's. |
"""

import dataclasses
import enum
import math
import struct
from typing import Any

import jax
import numpy as np

from jaxworld.core.registry import class_category, constructor_fields, stored_name
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_pytree, unset_optional_fields
from jaxworld.storage.checkpoints.leaves import ARRAY_TYPES, Node, pack_array

MAX_DEPTH = 100


@dataclasses.dataclass(frozen=True)
class TreePath:
    """A position in a tree. It prints as a dotted path, for error messages."""

    keys: tuple[str, ...] = ()
    static: bool = False  # whether it is under a static field, where values are structure and not leaves

    def __str__(self) -> str:
        return ".".join(self.keys) or "the tree"

    def child(self, key: object, static: bool = False) -> "TreePath":
        """Returns the path one level down, and enforces `MAX_DEPTH`."""
        if len(self.keys) >= MAX_DEPTH:
            raise JaxworldValueError(f"{self.keys[0]} is nested more than {MAX_DEPTH} deep, the limit of a checkpoint")
        return TreePath((*self.keys, str(key)), self.static or static)


def serialise_tree(tree: Any) -> tuple[Node, dict[str, Any]]:
    """Serialises a tree. Returns its root node, and its non-empty arrays by the names that the nodes give them."""
    serialiser = _Serialiser()
    root = serialiser.visit(tree, TreePath())
    return root, serialiser.arrays


def serialise_opaque(value: Any) -> Node:
    """Returns the node of a static value that cannot be stored. Its type and name can reveal a wrong template."""
    name = value.name if isinstance(value, enum.Enum | np.dtype) else getattr(value, "__name__", None)
    return {"kind": "opaque", "type": type(value).__name__, "name": name if isinstance(name, str) else None}


def flatten_one_level(value: Any) -> tuple[list[str], list[Any], Any]:
    """Returns the names of a pytree's direct children, the children, and the treedef that joins them again."""
    pairs, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in pairs]
    children = [child for _, child in pairs]
    return names, children, structure


def static_field_names(value: Any) -> list[str]:
    """Returns the fields of a pytree dataclass that are not among its children."""
    if not dataclasses.is_dataclass(value) or not is_pytree(value):
        return []
    child_names = set(flatten_one_level(value)[0])
    fields = constructor_fields(type(value))
    if not child_names <= fields.keys():
        return []  # a class that flattens itself may number its children, and then nothing tells which fields they are
    return [name for name in fields if name not in child_names]


class _Serialiser:
    """Walks a tree, and collects its arrays on the way."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def visit(self, value: Any, path: TreePath) -> Node:
        if path.static and isinstance(value, np.generic):
            value = value.item()
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls in (float, complex):
            return {"kind": cls.__name__, "hex": struct.pack("<2d", value.real, value.imag).hex()}
        if cls is bytes:
            return {"kind": "bytes", "hex": value.hex()}
        if cls is range:
            return {"kind": "range", "items": [value.start, value.stop, value.step]}
        if cls in (tuple, list):
            items = [self.visit(item, path.child(index)) for index, item in enumerate(value)]
            return {"kind": cls.__name__, "items": items}
        if cls is dict:
            keys = [self._visit_key(key, path) for key in value]
            items = [self.visit(item, path.child(key)) for key, item in value.items()]
            return {"kind": "dict", "keys": keys, "items": items}
        if class_name := stored_name(cls):
            return self._visit_registered(class_name, value, path)
        if path.static:
            return serialise_opaque(value)
        if isinstance(value, ARRAY_TYPES):
            return self._visit_array(value, path)
        if is_pytree(value):
            return self._visit_foreign(value, path)
        raise JaxworldValueError(
            f"{path} is a {cls.__name__}, which cannot be saved. A leaf must be an array, a number or a string, "
            "and a class must be a pytree, such as a flax.struct.dataclass."
        )

    def _visit_key(self, key: Any, path: TreePath) -> Node:
        if not all(isinstance(part, str | int | float | bytes | np.number) for part in jax.tree.leaves(key)):
            raise JaxworldValueError(f"{path} has the key {key!r}. Keys must be strings, numbers or tuples of them.")
        return self.visit(key, path.child(key, static=True))

    def _visit_array(self, value: Any, path: TreePath) -> Node:
        node, data = pack_array(value, str(path))
        if data.size:  # Orbax refuses empty arrays, and their shape says everything
            name = str(len(self.arrays))
            node["data"] = name
            self.arrays[name] = data
        return node

    def _visit_registered(self, class_name: str, value: Any, path: TreePath) -> Node:
        node: Node = {"kind": class_category(type(value)), "type": class_name}
        if node["kind"] == "enum":
            return node | {"value": self.visit(value.value, path.child("value", static=True))}
        unset = unset_optional_fields(value)
        static = [name for name in static_field_names(value) if name not in unset]
        dynamic = [name for name in constructor_fields(type(value)) if name not in (*static, *unset)]
        return node | {
            "static": self._visit_fields(value, static, path, static=True),
            "fields": self._visit_fields(value, dynamic, path, static=False),
        }

    def _visit_foreign(self, value: Any, path: TreePath) -> Node:
        names, children, _ = flatten_one_level(value)
        return {
            "kind": "foreign",
            "type": type(value).__name__,
            "static": self._visit_fields(value, static_field_names(value), path, static=True),
            "names": names,
            "items": [self.visit(child, path.child(name)) for name, child in zip(names, children, strict=True)],
        }

    def _visit_fields(self, value: Any, names: list[str], path: TreePath, static: bool) -> Node:
        return {name: self.visit(getattr(value, name), path.child(name, static)) for name in names}
