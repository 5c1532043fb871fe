"""Cache keys for kernels, made from their arguments' types, so that a known kernel is found without tracing it.

That is sound only for jaxworld's own code, whose source is part of the key. A kernel that is given an object of any
other class is traced every time, and then found by the hash of its generated code.
"""

import dataclasses
import enum
import functools
import hashlib
import importlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
import numpy as np
from jax.tree_util import PyTreeDef

PACKAGE = Path(__file__).parents[1]

# Read on import, so that it is of the code that runs even if the files are then edited.
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(PACKAGE.rglob("*.py"))))).hexdigest()
_PLAIN = (type(None), bool, int, float, str, bytes, range, np.dtype, np.generic)
_CONTAINERS = {cls.__name__: cls for cls in (tuple, list, dict, type(None))}
_IRRELEVANT_SETTINGS = ("cache", "log", "devices", "platform", "traceback", "preemption")


class ForeignError(Exception):
    """A value's class or function is defined outside jaxworld, so no signature can cover its code."""


def signature(*parts: Any) -> str | None:
    """Returns a hash of `parts`, jaxworld's source and JAX's settings, or None if a part is not jaxworld's own."""
    settings = [item for item in jax.config.values.items() if not any(word in item[0] for word in _IRRELEVANT_SETTINGS)]
    versions = [library.__version__ for library in (jax, jaxlib, flax, np)]
    try:
        inputs = _SOURCE, versions, sorted(settings), _describe(parts)
    except ForeignError:
        return None
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _qualified_name(thing: type | Callable[..., Any]) -> str:
    if thing in _CONTAINERS.values():
        return thing.__name__
    if thing.__module__.partition(".")[0] != PACKAGE.name or "<" in thing.__qualname__:
        raise ForeignError(thing)
    return f"{thing.__module__}:{thing.__qualname__}"


def _describe(value: Any) -> str:
    """Returns a description of a value that is the same in every process."""
    if isinstance(value, enum.Enum):
        return f"{_qualified_name(type(value))}.{value.value!r}"
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, PyTreeDef):
        return _describe_structure(value)
    if isinstance(value, type | types.FunctionType):
        return _qualified_name(value)
    if isinstance(value, tuple | list):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        raise ForeignError(value)
    return f"{_qualified_name(type(value))}({','.join(map(_describe, parts))})"


@functools.lru_cache(256)  # every stage is given the same world
def _describe_structure(structure: PyTreeDef) -> str:
    cls, static = structure.node_data() or (None, None)
    if labels := _label_positions(cls):
        static = [None if place in labels else part for place, part in enumerate(static or ())]
    return _describe((cls, static, structure.children()))


def _label_positions(cls: Any) -> list[int]:
    """Returns the positions of a class's static fields that only name the object, and so affect no kernel."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    static = [field for field in fields if not field.metadata.get("pytree_node", True)]
    return [place for place, field in enumerate(static) if field.metadata.get("label")]


def encode_structure(structure: PyTreeDef) -> Any:
    """Returns a tree's structure as JSON. Raises ForeignError unless its static parts are strings and integers."""
    if (node := structure.node_data()) is None:
        return None
    cls, static = node
    if any(static[place] for place in _label_positions(cls)):  # the next caller may have others
        raise ForeignError(cls)
    if static is not None and not all(type(part) in (str, int, bool) for part in static):
        raise ForeignError(static)
    return [_qualified_name(cls), static, [encode_structure(child) for child in structure.children()]]


def decode_structure(encoded: Any) -> PyTreeDef:
    """Inverts `encode_structure`. Raises KeyError for a class that jaxworld does not define."""
    if encoded is None:
        return jax.tree.structure(0)
    name, static, children = encoded
    module, _, attribute = name.partition(":")
    if name in _CONTAINERS:
        cls = _CONTAINERS[name]
    elif module.partition(".")[0] == PACKAGE.name:
        cls = vars(importlib.import_module(module))[attribute]
    else:
        raise KeyError(name)
    node = cls, static if static is None or cls is dict else tuple(static)
    return PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, node, list(map(decode_structure, children))
    )
