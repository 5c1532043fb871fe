"""Names a kernel by what it is given, so that a known one is found without tracing it again.

That is sound only for jaxworld's own code, whose source is part of the name. A kernel that is given an object of any
other class is traced every time, and then found by the hash of its code.
"""

import dataclasses
import enum
import functools
import hashlib
import sys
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
_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, dict, type(None))}
_IRRELEVANT_SETTINGS = ("cache", "log", "devices", "platform", "traceback", "preemption")


class ForeignError(Exception):
    """Something is not jaxworld's own."""


def signature(*parts: Any) -> str | None:
    """A hash of functions, tree structures, plain values and all else that decides a trace. None if any is foreign."""
    settings = [item for item in jax.config.values.items() if not any(word in item[0] for word in _IRRELEVANT_SETTINGS)]
    versions = [library.__version__ for library in (jax, jaxlib, flax, np)]
    try:
        facts = _SOURCE, versions, sorted(settings), _described(parts)
    except ForeignError:
        return None
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _own_name(thing: type | Callable[..., Any]) -> str:
    if thing in _CONTAINERS.values():
        return thing.__name__
    if thing.__module__.partition(".")[0] != PACKAGE.name or "<" in thing.__qualname__:
        raise ForeignError(thing)
    return f"{thing.__module__}:{thing.__qualname__}"


def _described(value: Any) -> str:
    """Words that are the same in any process."""
    if isinstance(value, enum.Enum):
        return f"{_own_name(type(value))}.{value.value!r}"
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, PyTreeDef):
        return _described_structure(value)
    if isinstance(value, type | types.FunctionType):
        return _own_name(value)
    if isinstance(value, tuple | list):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        raise ForeignError(value)
    return f"{_own_name(type(value))}({','.join(map(_described, parts))})"


@functools.lru_cache(256)  # every stage is given the same world
def _described_structure(structure: PyTreeDef) -> str:
    kind, static = structure.node_data() or (None, None)
    if labels := _labels_of(kind):
        static = [None if place in labels else part for place, part in enumerate(static or ())]
    return _described((kind, static, structure.children()))


def _labels_of(kind: Any) -> list[int]:
    """Which of a class's static fields only name the object, by their metadata. They decide nothing in a kernel."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    static = [field for field in fields if not field.metadata.get("pytree_node", True)]
    return [place for place, field in enumerate(static) if field.metadata.get("label")]


def encode_structure(structure: PyTreeDef) -> Any:
    """A tree's structure as JSON. Its static parts must be strings and whole numbers, and its labels empty."""
    if (node := structure.node_data()) is None:
        return None
    kind, static = node
    if any(static[place] for place in _labels_of(kind)):  # the next caller may have others
        raise ForeignError(kind)
    if static is not None and not all(type(part) in (str, int, bool) for part in static):
        raise ForeignError(static)
    return [_own_name(kind), static, [encode_structure(child) for child in structure.children()]]


def decode_structure(encoded: Any) -> PyTreeDef:
    """Raises KeyError for a class whose module is not imported."""
    if encoded is None:
        return jax.tree.structure(0)
    name, static, children = encoded
    module, _, attribute = name.partition(":")
    kind = _CONTAINERS[name] if name in _CONTAINERS else vars(sys.modules[module])[attribute]
    node = kind, static if static is None or kind is dict else tuple(static)
    return PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, node, list(map(decode_structure, children))
    )
