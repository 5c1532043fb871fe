"""Rebuilds a pytree from a manifest's JSON, and checks it against the template `like` if there is one."""

import struct
from collections.abc import Iterable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.core.registry import class_category, constructor_fields, find_class, stored_name
from jaxworld.core.variants import register_variant
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import derived_fields, is_pytree
from jaxworld.storage.checkpoints.leaves import (
    ARRAY_TYPES,
    NUMBER_DTYPES,
    Node,
    dtype_name,
    restore_array,
    unpack_array,
)
from jaxworld.storage.checkpoints.serialise import TreePath, flatten_one_level, serialise_opaque, static_field_names
from jaxworld.storage.kind_names import register_kind_names

_NO_LIKE: Any = object()  # None cannot mean that there is no template, since None is a tree too
_SHAPED_TYPES = (*ARRAY_TYPES, jax.ShapeDtypeStruct)
_FINGERPRINT_FIELDS = {"State": "fingerprint", "World": "origin"}  # by stored class name
# These fields of a World only say how it was made, so `like` may differ in them. The fingerprint identifies it.
_WORLD_LABELS = ("name", "options", "variant_of")


def deserialise_tree(node: Node, arrays: dict[str, np.ndarray], like: Any, saved_version: str) -> Any:
    """Rebuilds a saved tree.

    Args:
        node: The manifest's "tree".
        arrays: The stored arrays, by the names that the nodes give.
        like: The template, or None.
        saved_version: The version of jaxworld that wrote the manifest, for error messages.
    """
    return _Deserialiser(arrays, saved_version).visit(node, _NO_LIKE if like is None else like, TreePath())


class _Deserialiser:
    """Walks the manifest's nodes and the template side by side."""

    def __init__(self, arrays: dict[str, np.ndarray], saved_version: str) -> None:
        self.arrays = arrays
        self.saved_version = saved_version

    def visit(self, node: Node, like: Any, path: TreePath) -> Any:
        match node["kind"] if isinstance(node, dict) else None:
            case None | "float" | "complex" | "bytes" | "range":
                value = _decode_scalar(node)
                _check_scalar(value, like, path)
                return value
            case "array":
                _check_array(node, like, path)
                return restore_array(node, unpack_array(node, self.arrays), like, str(path))
            case "tuple" | "list":
                return self._visit_sequence(node, like, path)
            case "dict":
                return self._visit_dict(node, like, path)
            case "enum":
                value = self.visit(node["value"], _NO_LIKE, path.child("value"))
                member = self._find_class(node, like, path)(value)
                _check_scalar(member, like, path)
                return member
            case "node" | "dataclass" | "namedtuple":
                return self._visit_registered(node, like, path)
            case "foreign":
                return self._visit_foreign(node, like, path)
            case "opaque":
                _require_like(node, like, path)
                like_node = serialise_opaque(like)
                if like_node != node:
                    _raise_mismatch(path, node["name"] or f"a {node['type']}", like_node["name"] or _describe(like))
                return like
        raise ValueError(f"unknown kind {node['kind']!r}")

    def _visit_sequence(self, node: Node, like: Any, path: TreePath) -> Any:
        cls = tuple if node["kind"] == "tuple" else list
        items = node["items"]
        if like is _NO_LIKE:
            like = [_NO_LIKE] * len(items)
        elif type(like) is not cls or len(like) != len(items):
            _raise_mismatch(path, f"a {cls.__name__} of {len(items)}", _describe(like))
        return cls([self.visit(item, like[index], path.child(index)) for index, item in enumerate(items)])

    def _visit_dict(self, node: Node, like: Any, path: TreePath) -> Any:
        keys = [self.visit(key, _NO_LIKE, path.child("keys")) for key in node["keys"]]
        if like is _NO_LIKE:
            like = dict.fromkeys(keys, _NO_LIKE)
        elif type(like) is not dict:
            _raise_mismatch(path, "a dict", _describe(like))
        _check_same_names(keys, like, path)
        items = zip(keys, node["items"], strict=True)
        return {key: self.visit(item, like[key], path.child(key)) for key, item in items}

    def _visit_registered(self, node: Node, like: Any, path: TreePath) -> Any:
        """Builds an instance of one of the classes in classes.toml."""
        cls = self._find_class(node, like, path)
        saved = node["static"] | node["fields"]
        self._check_fields(node["type"], saved, cls, path)
        values = {}
        if like is not _NO_LIKE:
            _check_fingerprint(node["type"], saved, like, path)  # first, since it explains any other difference
            if node["type"] == "World":
                values = {name: getattr(like, name) for name in _WORLD_LABELS}
            values |= {name: getattr(like, name) for name in derived_fields(cls) if name not in saved}
        for name, child in saved.items():
            if name not in values:
                child_like = like if like is _NO_LIKE else getattr(like, name)
                values[name] = self.visit(child, child_like, path.child(name, static=name in node["static"]))
        instance = cls(**values)
        if isinstance(instance, World):
            register_kind_names(instance)
            register_variant(instance)
        return instance

    def _visit_foreign(self, node: Node, like: Any, path: TreePath) -> Any:
        """Fills the template's own structure, for a pytree class that is not jaxworld's."""
        _require_like(node, like, path)
        if type(like).__name__ != node["type"] or not is_pytree(like):
            _raise_mismatch(path, f"a {node['type']}", _describe(like))
        names, children, structure = flatten_one_level(like)
        _check_same_names(node["names"], names, path)
        for name in static_field_names(like):
            if name in node["static"]:
                self.visit(node["static"][name], getattr(like, name), path.child(name, static=True))
        # Stable sorts pair the children by name, and keep the order of any that share a name.
        saved = sorted(zip(node["names"], node["items"], strict=True), key=lambda pair: pair[0])
        indices = sorted(range(len(names)), key=lambda index: names[index])
        for index, (name, child) in zip(indices, saved, strict=True):
            children[index] = self.visit(child, children[index], path.child(name))
        return structure.unflatten(children)

    def _find_class(self, node: Node, like: Any, path: TreePath) -> Any:
        if like is not _NO_LIKE:
            like_name = stored_name(type(like)) or type(like).__name__
            if like_name != node["type"] or not type(like).__module__.startswith("jaxworld."):
                _raise_mismatch(path, f"jaxworld's {node['type']}", _describe(like))
            return type(like)
        cls = find_class(node["type"])
        if cls is None or class_category(cls) != node["kind"]:
            raise JaxworldValueError(
                f"{path} is a {node['type']} of jaxworld {self.saved_version}, and this release has no such class. "
                "Upgrade jaxworld, or pass `like`."
            )
        return cls

    def _check_fields(self, class_name: str, saved: dict[str, Node], cls: type, path: TreePath) -> None:
        """Raises if the class has lost a saved field, or has gained one without a default."""
        fields = constructor_fields(cls)
        if unknown := [name for name in saved if name not in fields]:
            raise JaxworldValueError(
                f"{path.child(unknown[0])} was saved by jaxworld {self.saved_version}, and this release's "
                f"{class_name} has no such field. Load it with that release."
            )
        if missing := [name for name, optional in fields.items() if not optional and name not in saved]:
            raise JaxworldValueError(
                f"{path.child(missing[0])} is missing: this release's {class_name} needs it, and jaxworld "
                f"{self.saved_version} did not save it. Load it with that release."
            )


def _decode_scalar(node: Node) -> Any:
    if not isinstance(node, dict):
        return node
    if node["kind"] == "range":
        return range(*node["items"])
    if node["kind"] == "bytes":
        return bytes.fromhex(node["hex"])
    real, imaginary = struct.unpack("<2d", bytes.fromhex(node["hex"]))
    return real if node["kind"] == "float" else complex(real, imaginary)


def _check_fingerprint(class_name: str, saved: dict[str, Node], like: Any, path: TreePath) -> None:
    name = _FINGERPRINT_FIELDS.get(class_name)
    if name is not None and saved[name] != getattr(like, name):
        raise JaxworldValueError(
            f"{path} is from another world: its fingerprint is {saved[name]}, and that of `like` is "
            f"{getattr(like, name)}. Make the world with the same source, options and version of jaxworld."
        )


def _check_scalar(value: Any, like: Any, path: TreePath) -> None:
    """A static value must equal the template's. A leaf need only have its type."""
    if like is _NO_LIKE:
        return
    is_number = type(value) in NUMBER_DTYPES
    if path.static:
        comparable = isinstance(like, np.generic | type(value)) or (is_number and type(like) in NUMBER_DTYPES)
        matches = comparable and (value == like or (value != value and like != like))  # NaN matches NaN
    elif isinstance(like, _SHAPED_TYPES):  # jit and eval_shape turn numbers into arrays
        matches = is_number and like.shape == () and jnp.issubdtype(like.dtype, NUMBER_DTYPES[type(value)])
    else:
        matches = type(like) is type(value)
    if not matches:
        _raise_mismatch(path, _describe(value), _describe(like))


def _check_array(node: Node, like: Any, path: TreePath) -> None:
    if like is _NO_LIKE:
        return
    if type(like) in NUMBER_DTYPES:  # such as a step count that starts as 0 and comes out of jit as an array
        matches = not node["shape"] and "key" not in node and jnp.issubdtype(node["dtype"], NUMBER_DTYPES[type(like)])
    else:
        is_shaped = isinstance(like, _SHAPED_TYPES)
        matches = is_shaped and list(like.shape) == node["shape"] and dtype_name(like) == node["dtype"]
    if not matches:
        _raise_mismatch(path, f"{node['dtype']}{node['shape']}", _describe(like))


def _check_same_names(saved: Iterable[Any], expected: Iterable[Any], path: TreePath) -> None:
    if extra := sorted(set(saved) - set(expected), key=str):
        raise JaxworldValueError(f"{path.child(extra[0])} is in the checkpoint but not in `like`")
    if missing := sorted(set(expected) - set(saved), key=str):
        raise JaxworldValueError(f"{path.child(missing[0])} is in `like` but not in the checkpoint")


def _require_like(node: Node, like: Any, path: TreePath) -> None:
    if like is _NO_LIKE:
        raise JaxworldValueError(
            f"{path} is a {node['type']}, which jaxworld cannot build by itself. Pass a tree of the same structure, "
            "as in jw.load(path, like=tree); its arrays may be shapes from jax.eval_shape."
        )


def _describe(value: Any) -> str:
    if isinstance(value, _SHAPED_TYPES):
        return f"{dtype_name(value)}{list(value.shape)}"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, str | int | float | None):
        return f"{value!r:.60}"
    return f"of type {type(value).__name__}"


def _raise_mismatch(path: TreePath, saved: str, expected: str) -> NoReturn:
    raise JaxworldValueError(f"{path} is {saved} in the checkpoint but {expected} in `like`")
