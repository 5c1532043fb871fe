"""A tree from a manifest's description, checked against `like` where there is one."""

import struct
from collections.abc import Iterable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.core.registry import family_of, field_names, find_class, stored_name
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_pytree
from jaxworld.storage.checkpoints.leaves import ARRAYS, NUMBERS, Node, dtype_name, restore_array, unpack_array
from jaxworld.storage.checkpoints.serialise import Place, children_of, describe_opaque, static_names

_UNGUIDED: Any = object()  # stands for no `like`, since None is a tree too
_SHAPED = (*ARRAYS, jax.ShapeDtypeStruct)
_RECIPE = ("name", "options")  # of a World. They say how it was made, and its fingerprint says which it is.


def rebuild(node: Node, arrays: dict[str, np.ndarray], like: Any, release: str) -> Any:
    """`release` is the version of jaxworld that wrote the description."""
    return _Builder(arrays, release).visit(node, _UNGUIDED if like is None else like, Place())


class _Builder:
    def __init__(self, arrays: dict[str, np.ndarray], release: str) -> None:
        self.arrays, self.release = arrays, release

    def visit(self, node: Node, like: Any, place: Place) -> Any:
        match node["kind"] if isinstance(node, dict) else None:
            case None | "float" | "complex" | "bytes" | "range":
                return _checked_scalar(_scalar(node), like, place)
            case "array":
                _check_array(node, like, place)
                return restore_array(node, unpack_array(node, self.arrays), like, str(place))
            case "tuple" | "list":
                return self._sequence(node, like, place)
            case "dict":
                return self._dict(node, like, place)
            case "enum":
                value = self.visit(node["value"], _UNGUIDED, place.inside("value"))
                return _checked_scalar(self._class(node, like, place)(value), like, place)
            case "node" | "dataclass" | "namedtuple":
                return self._ours(node, like, place)
            case "foreign":
                return self._foreign(node, like, place)
            case "opaque":
                _require_like(node, like, place)
                if (found := describe_opaque(like)) != node:
                    _refuse(place, node["name"] or f"a {node['type']}", found["name"] or _show(like))
                return like
        raise ValueError(f"unknown kind {node['kind']!r}")

    def _sequence(self, node: Node, like: Any, place: Place) -> Any:
        cls, items = tuple if node["kind"] == "tuple" else list, node["items"]
        if like is _UNGUIDED:
            like = [_UNGUIDED] * len(items)
        elif type(like) is not cls or len(like) != len(items):
            _refuse(place, f"a {cls.__name__} of {len(items)}", _show(like))
        return cls([self.visit(item, like[index], place.inside(index)) for index, item in enumerate(items)])

    def _dict(self, node: Node, like: Any, place: Place) -> Any:
        keys = [self.visit(key, _UNGUIDED, place.inside("keys")) for key in node["keys"]]
        if like is _UNGUIDED:
            like = dict.fromkeys(keys, _UNGUIDED)
        elif type(like) is not dict:
            _refuse(place, "a dict", _show(like))
        _check_names(keys, like, place)
        return {
            key: self.visit(item, like[key], place.inside(key)) for key, item in zip(keys, node["items"], strict=True)
        }

    def _class(self, node: Node, like: Any, place: Place) -> Any:
        if like is not _UNGUIDED:
            if (stored_name(type(like)) or type(like).__name__) != node["type"] or not _is_ours(type(like)):
                _refuse(place, f"jaxworld's {node['type']}", _show(like))
            return type(like)
        if (cls := find_class(node["type"])) is None or family_of(cls) != node["kind"]:
            raise JaxworldValueError(
                f"{place} is a {node['type']} of jaxworld {self.release}, and this release has no such class. "
                "Upgrade jaxworld, or pass `like`."
            )
        return cls

    def _ours(self, node: Node, like: Any, place: Place) -> Any:
        cls = self._class(node, like, place)
        saved, fields = node["static"] | node["fields"], field_names(cls)
        if unknown := [name for name in saved if name not in fields]:
            raise JaxworldValueError(
                f"{place.inside(unknown[0])} was saved by jaxworld {self.release}, and this release's "
                f"{node['type']} has no such field. Load it with that release."
            )
        if absent := [name for name, optional in fields.items() if not optional and name not in saved]:
            raise JaxworldValueError(
                f"{place.inside(absent[0])} is missing: this release's {node['type']} needs it, and jaxworld "
                f"{self.release} did not save it. Load it with that release."
            )
        # First, since it explains any other difference.
        for name in {"State": ["fingerprint"], "World": ["origin"]}.get(node["type"], []):
            if like is not _UNGUIDED and saved[name] != getattr(like, name):
                raise JaxworldValueError(
                    f"{place} is from another world: its fingerprint is {saved[name]}, and that of `like` is "
                    f"{getattr(like, name)}. Make the world with the same source, options and version of jaxworld."
                )
        from_like = _RECIPE if node["type"] == "World" and like is not _UNGUIDED else ()
        values = {name: getattr(like, name) for name in from_like}
        for name in [name for name in saved if name not in from_like]:
            guide = like if like is _UNGUIDED else getattr(like, name)
            values[name] = self.visit(saved[name], guide, place.inside(name, static=name in node["static"]))
        return cls(**values)

    def _foreign(self, node: Node, like: Any, place: Place) -> Any:
        _require_like(node, like, place)
        if type(like).__name__ != node["type"] or not is_pytree(like):
            _refuse(place, f"a {node['type']}", _show(like))
        names, guides, structure = children_of(like)
        _check_names(node["names"], names, place)
        for name in static_names(like):
            if name in node["static"]:
                self.visit(node["static"][name], getattr(like, name), place.inside(name, static=True))
        # Sorting pairs the children by name, and keeps the order of any that share one.
        saved = sorted(zip(node["names"], node["items"], strict=True), key=lambda pair: pair[0])
        for index, (name, child) in zip(sorted(range(len(names)), key=names.__getitem__), saved, strict=True):
            guides[index] = self.visit(child, guides[index], place.inside(name))
        return structure.unflatten(guides)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("jaxworld.")


def _scalar(node: Node) -> Any:
    if not isinstance(node, dict):
        return node
    if node["kind"] == "range":
        return range(*node["items"])
    if node["kind"] == "bytes":
        return bytes.fromhex(node["hex"])
    real, imaginary = struct.unpack("<2d", bytes.fromhex(node["hex"]))
    return real if node["kind"] == "float" else complex(real, imaginary)


def _checked_scalar(value: Any, like: Any, place: Place) -> Any:
    if like is _UNGUIDED:
        return value
    if place.static:
        fits = isinstance(like, np.generic | type(value)) or (type(like) in NUMBERS and type(value) in NUMBERS)
        fits = fits and (value == like or (value != value and like != like))
    elif isinstance(like, _SHAPED):  # jit and eval_shape turn numbers into arrays
        fits = type(value) in NUMBERS and like.shape == () and jnp.issubdtype(like.dtype, NUMBERS[type(value)])
    else:
        fits = type(like) is type(value)
    if not fits:
        _refuse(place, _show(value), _show(like))
    return value


def _check_array(node: Node, like: Any, place: Place) -> None:
    if type(like) in NUMBERS:  # such as a count that starts as 0 and comes out of jit as an array
        fits = not node["shape"] and "key" not in node and jnp.issubdtype(node["dtype"], NUMBERS[type(like)])
    else:
        fits = isinstance(like, _SHAPED) and (list(like.shape), dtype_name(like)) == (node["shape"], node["dtype"])
    if not fits and like is not _UNGUIDED:
        _refuse(place, f"{node['dtype']}{node['shape']}", _show(like))


def _check_names(saved: Iterable[Any], wanted: Iterable[Any], place: Place) -> None:
    if extra := sorted(set(saved) - set(wanted), key=str):
        raise JaxworldValueError(f"{place.inside(extra[0])} is in the checkpoint but not in `like`")
    if absent := sorted(set(wanted) - set(saved), key=str):
        raise JaxworldValueError(f"{place.inside(absent[0])} is in `like` but not in the checkpoint")


def _require_like(node: Node, like: Any, place: Place) -> None:
    if like is _UNGUIDED:
        raise JaxworldValueError(
            f"{place} is a {node['type']}, which jaxworld cannot build by itself. Pass a tree of the same structure, "
            "as in jw.load(path, like=tree); its arrays may be shapes from jax.eval_shape."
        )


def _show(value: Any) -> str:
    if isinstance(value, _SHAPED):
        return f"{dtype_name(value)}{list(value.shape)}"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value!r:.60}" if isinstance(value, str | int | float | None) else f"of type {type(value).__name__}"


def _refuse(place: Place, saved: str, wanted: str) -> NoReturn:
    raise JaxworldValueError(f"{place} is {saved} in the checkpoint but {wanted} in `like`")
