"""Our own classes, under the stable names of classes.toml. So a checkpoint outlives a move or a new name."""

import dataclasses
import enum
import functools
import importlib
import tomllib
from pathlib import Path
from typing import Any

import jax


@functools.cache
def registry() -> dict[str, tuple[str, str]]:
    """The module and the name in the code of each stored name."""
    table = tomllib.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))
    places = {name: place.partition(":") for name, place in table.items()}
    return {name: (f"jaxworld.{module}", own or name) for name, (module, _, own) in places.items()}


@functools.cache
def _stored_names() -> dict[tuple[str, str], str]:
    return {place: name for name, place in registry().items()}


def stored_name(cls: type) -> str | None:
    """None for a class that is not registered, which only `like` can supply."""
    return _stored_names().get((cls.__module__, cls.__qualname__))


def find_class(name: str) -> Any:
    """The class that is stored under a name, or None. Only the registry says what is imported, never a file."""
    if name not in registry():
        return None
    module, own_name = registry()[name]
    return getattr(importlib.import_module(module), own_name)


def family_of(cls: type) -> str:
    """Which sort of class a registered one is."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple):
        return "namedtuple"
    return "node" if jax.tree_util.is_tree_node(cls) else "dataclass"


def field_names(cls: Any) -> dict[str, bool]:
    """The constructor's arguments, and whether each has a default."""
    if issubclass(cls, tuple):
        return {name: name in cls._field_defaults for name in cls._fields}
    missing = dataclasses.MISSING
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return {field.name: field.default is not missing or field.default_factory is not missing for field in fields}
