"""The base class of a config's tables, and operations on tables as plain dicts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

# The path to a value in nested tables and lists, such as ("kinds", "imp", "radius") or ("rules", 2, "then", 0)
KeyPath = tuple[str | int, ...]


class Table(BaseModel):
    """An immutable table of a config file. An unknown key is an error.

    Attributes:
        synonyms: Maps another library's word to our key, for the error about an unknown key. A key of another table
            is dotted, as in "agent.repeat". Where we have no such key, the value is a sentence of advice instead.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    synonyms: ClassVar[dict[str, str]] = {}


@dataclass(frozen=True)
class Normaliser:
    """`Annotated` metadata that rewrites a value from a file before it is validated.

    For example, `Annotated[str, Normaliser(to_lower_case)]` declares a name that matches in any letter case.

    Attributes:
        function: Takes the value and its key, and returns the value to use. The value may be of any type. A
            `JaxworldValueError` that it raises is given the file and line of the key.
    """

    function: Callable[[Any, KeyPath], Any]


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `base` updated with `overrides`. Nested tables merge key by key, and any other value is replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged


def key_prefixes(key: KeyPath) -> Iterator[KeyPath]:
    """Yields a key, and then the keys of the tables and lists that enclose it, from the inside out."""
    for length in range(len(key), 0, -1):
        yield tuple(key[:length])


def find_place(places: Mapping[KeyPath, str], key: KeyPath, default: str) -> str:
    """Returns the place of a key, such as "run.toml, line 12", or else that of the nearest table that encloses it."""
    for prefix in key_prefixes(key):
        if prefix in places:
            return places[prefix]
    return default
