"""A tree as JSON for the manifest, and the arrays that go beside it."""

import dataclasses
import enum
import math
import struct
from typing import Any

import jax
import numpy as np

from jaxworld.core.registry import family_of, field_names, stored_name
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_pytree
from jaxworld.storage.checkpoints.leaves import ARRAYS, Node, pack_array

MAX_DEPTH = 100


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a walk is in a tree. Below a static field, values are part of the structure and not leaves."""

    steps: tuple[str, ...] = ()
    static: bool = False

    def __str__(self) -> str:
        return ".".join(self.steps) or "the tree"

    def inside(self, step: object, static: bool = False) -> "Place":
        if len(self.steps) >= MAX_DEPTH:
            raise JaxworldValueError(f"{self.steps[0]} is nested more than {MAX_DEPTH} deep, the limit of a checkpoint")
        return Place((*self.steps, str(step)), self.static or static)


def children_of(value: Any) -> tuple[list[str], list[Any], Any]:
    """One level of a pytree: the children's names, the children, and the structure that joins them again."""
    pairs, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    return [jax.tree_util.keystr(path, simple=True) for path, _ in pairs], [child for _, child in pairs], structure


def static_names(value: Any) -> list[str]:
    """The fields of a registered dataclass that are not among its children."""
    if not dataclasses.is_dataclass(value) or not is_pytree(value):
        return []
    names, fields = set(children_of(value)[0]), field_names(type(value))
    # A class that flattens itself may number its children, and then nothing tells which fields they are.
    return [name for name in fields if name not in names] if names <= fields.keys() else []


def describe_opaque(value: Any) -> Node:
    """A static value that only `like` can supply, with enough of its name to notice a different one."""
    name = value.name if isinstance(value, enum.Enum | np.dtype) else getattr(value, "__name__", None)
    return {"kind": "opaque", "type": type(value).__name__, "name": name if isinstance(name, str) else None}


def describe(tree: Any) -> tuple[Node, dict[str, Any]]:
    describer = _Describer()
    return describer.visit(tree, Place()), describer.arrays


class _Describer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def visit(self, value: Any, place: Place) -> Node:
        if place.static and isinstance(value, np.generic):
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
            items = [self.visit(item, place.inside(index)) for index, item in enumerate(value)]
            return {"kind": cls.__name__, "items": items}
        if cls is dict:
            keys = [self._key(key, place) for key in value]
            return {"kind": "dict", "keys": keys, "items": [self.visit(value[key], place.inside(key)) for key in value]}
        if name := stored_name(cls):
            return self._ours(name, value, place)
        if place.static:
            return describe_opaque(value)
        if isinstance(value, ARRAYS):
            return self._array(value, place)
        if is_pytree(value):
            return self._foreign(value, place)
        raise JaxworldValueError(
            f"{place} is a {cls.__name__}, which cannot be saved. A leaf must be an array, a number or a string, "
            "and a class must be a pytree, such as a flax.struct.dataclass."
        )

    def _key(self, key: Any, place: Place) -> Node:
        if not all(isinstance(part, str | int | float | bytes | np.number) for part in jax.tree.leaves(key)):
            raise JaxworldValueError(f"{place} has the key {key!r}. Keys must be strings, numbers or tuples of them.")
        return self.visit(key, place.inside(key, static=True))

    def _array(self, value: Any, place: Place) -> Node:
        node, data = pack_array(value, str(place))
        if data.size:  # Orbax refuses empty arrays, and their shape says everything
            node["data"] = str(len(self.arrays))
            self.arrays[node["data"]] = data
        return node

    def _ours(self, name: str, value: Any, place: Place) -> Node:
        node: Node = {"kind": family_of(type(value)), "type": name}
        if node["kind"] == "enum":
            return node | {"value": self.visit(value.value, place.inside("value", static=True))}
        static = static_names(value)
        dynamic = [name for name in field_names(type(value)) if name not in static]
        return node | {
            "static": self._fields(value, static, place, True),
            "fields": self._fields(value, dynamic, place),
        }

    def _foreign(self, value: Any, place: Place) -> Node:
        names, children, _ = children_of(value)
        return {
            "kind": "foreign",
            "type": type(value).__name__,
            "static": self._fields(value, static_names(value), place, True),
            "names": names,
            "items": [self.visit(child, place.inside(name)) for name, child in zip(names, children, strict=True)],
        }

    def _fields(self, value: Any, names: list[str], place: Place, static: bool = False) -> Node:
        return {name: self.visit(getattr(value, name), place.inside(name, static)) for name in names}
