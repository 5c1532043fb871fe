"""Our own classes by bare name, so that a checkpoint outlives a move between modules."""

import dataclasses
import enum
import sys
from typing import Any

import jax

from jaxworld.core.errors import JaxworldError

_PACKAGE = "jaxworld."


def family_of(cls: type) -> str | None:
    """Which sort of class of ours this is; None for one that a manifest cannot build."""
    if not str(cls.__module__).startswith(_PACKAGE) or cls.__qualname__ != cls.__name__:
        return None
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return "node" if jax.tree_util.is_tree_node(cls) else "dataclass"
    return None


def field_names(cls: Any) -> dict[str, bool]:
    """The constructor's arguments, and whether each has a default."""
    if issubclass(cls, tuple):
        return {name: name in cls._field_defaults for name in cls._fields}
    missing = dataclasses.MISSING
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return {field.name: field.default is not missing or field.default_factory is not missing for field in fields}


class Classes:
    """The classes in those of our modules that are imported now. Nothing that a file names is ever imported."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], set[type]] = {}
        for name, module in list(sys.modules.items()):
            for value in list(vars(module).values()) if name.startswith(_PACKAGE) and module else ():
                if isinstance(value, type) and (family := family_of(value)):
                    self._known.setdefault((family, value.__name__), set()).add(value)

    def find(self, family: str, name: str) -> Any:
        """The class of that name, or None."""
        found = self._known.get((family, name), set())
        if len(modules := sorted({cls.__module__ for cls in found})) > 1:
            raise JaxworldError(
                f"two classes of jaxworld are called {name}, in {modules[0]} and {modules[1]}. "
                "A checkpoint stores bare class names, so one of them must be renamed."
            )
        return getattr(sys.modules[modules[0]], name, None) if modules else None
