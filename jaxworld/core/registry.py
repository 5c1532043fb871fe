"""Maps jaxworld's classes to the stable names in classes.toml, so that a checkpoint survives a move or a rename."""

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
    """Returns the module and the class name for each stored name."""
    table = tomllib.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))
    locations = {}
    for name, location in table.items():
        module, _, class_name = location.partition(":")
        locations[name] = (f"jaxworld.{module}", class_name or name)
    return locations


@functools.cache
def _stored_names() -> dict[tuple[str, str], str]:
    return {location: name for name, location in registry().items()}


def stored_name(cls: type) -> str | None:
    """Returns the name under which a class is stored, or None if it is not registered and needs `like` to load."""
    return _stored_names().get((cls.__module__, cls.__qualname__))


def find_class(name: str) -> Any:
    """Returns the class that is stored under a name, or None.

    Only the registry decides which module is imported. The content of a file never does.
    """
    if name not in registry():
        return None
    module, class_name = registry()[name]
    return getattr(importlib.import_module(module), class_name)


def class_category(cls: type) -> str:
    """Returns the category of a registered class: "enum", "namedtuple", "node" (a pytree) or "dataclass"."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple):
        return "namedtuple"
    return "node" if jax.tree_util.is_tree_node(cls) else "dataclass"


def constructor_fields(cls: Any) -> dict[str, bool]:
    """Returns the arguments of a class's constructor, each with whether it has a default."""
    if issubclass(cls, tuple):
        return {name: name in cls._field_defaults for name in cls._fields}
    missing = dataclasses.MISSING
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return {field.name: field.default is not missing or field.default_factory is not missing for field in fields}
