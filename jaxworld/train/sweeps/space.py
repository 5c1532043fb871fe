"""The search space: the values that each swept setting can take, as a list or a range."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from jaxworld.config.tables import KeyPath, Table
from jaxworld.config.validation import PlaceFinder, build_model
from jaxworld.errors import JaxworldValueError
from jaxworld.train.sweeps.config import CONFIG_VERSION, MAX_TRIALS

MAX_SETTINGS = 64


class Range(Table):
    """An interval of numbers.

    Attributes:
        low: The lower end, inclusive.
        high: The upper end, inclusive.
        log: Whether values are sampled on a logarithmic scale.
        whole: Whether only integers are sampled. In a config, the default is true if both ends are written as integers.
    """

    synonyms: ClassVar[dict[str, str]] = {"min": "low", "lower": "low", "max": "high", "upper": "high"}

    low: float
    high: float
    log: bool = False
    whole: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` ({self.low:g}) must be below `high` ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError(f"with log = true, `low` must be above 0, not {self.low:g}")
        if self.whole and not all(end.is_integer() and abs(end) < 2**53 for end in (self.low, self.high)):
            raise ValueError("a range of whole numbers needs whole ends, below 2**53")
        return self


Dimension = Range | list[Any]
SearchSpace = dict[str, Dimension]


class Entry(NamedTuple):
    """One setting of [space] or [fixed]."""

    name: str  # dotted, such as "ppo.clip"
    key: KeyPath  # where it is in the config, such as ("space", "ppo", "clip")
    value: Any


def flatten_table(
    table: dict[str, Any], key: KeyPath, is_leaf: Callable[[dict[str, Any]], bool] = lambda _: False
) -> Iterator[Entry]:
    """Yields the entries of nested tables under dotted names, so that `a.b = 1` and `"a.b" = 1` mean the same.

    Args:
        table: The table.
        key: Its key in the config. The first part, such as "space", is left out of the names.
        is_leaf: Says which inner tables are values, and so are not flattened.
    """
    for name, value in table.items():
        child_key = (*key, name)
        if isinstance(value, dict) and not is_leaf(value):
            yield from flatten_table(value, child_key, is_leaf)
        else:
            yield Entry(".".join(map(str, child_key[1:])), child_key, value)


def read_space(table: dict[str, Any], where: PlaceFinder, is_float: Callable[[str], bool]) -> Iterator[Entry]:
    """Checks the [space] table, and yields an entry for each setting, with its `Dimension` as the value.

    Args:
        table: The [space] table.
        where: Gives the file and line of a key.
        is_float: Says, by name, which settings are continuous even if their ends are written as integers.
    """

    def has_only_scalars(inner_table: dict[str, Any]) -> bool:
        return not any(isinstance(value, dict | list) for value in inner_table.values())

    entries = list(flatten_table(table, ("space",), is_leaf=has_only_scalars))
    if len(entries) > MAX_SETTINGS:
        raise JaxworldValueError(
            f"{where(('space',))}: [space] has {len(entries)} settings; the limit is {MAX_SETTINGS}"
        )
    for name, key, value in entries:
        if not isinstance(value, dict):
            yield Entry(name, key, _read_choices(value, name, where(key)))
        elif _is_meant_as_range(value, key):
            yield Entry(name, key, _read_range(value, key, where, is_float(name)))
        else:
            first_name = next(iter(value))
            raise _single_value_error(f"{name}.{first_name}", where((*key, first_name)))


def _is_meant_as_range(table: dict[str, Any], key: KeyPath) -> bool:
    """Tells a range, even a misspelt one, from a mistake such as `ppo.clip = 0.1`, which is also a table of scalars."""
    is_nested = len(key) > 2
    return is_nested or not table or any(name in table for name in ("low", "high", "min", "max"))


def _read_range(table: dict[str, Any], key: KeyPath, where: PlaceFinder, is_float: bool) -> Range:
    fields = {name.lower(): value for name, value in table.items()}
    has_integer_ends = all(isinstance(fields.get(end), int) for end in ("low", "high"))
    defaults = {"whole": has_integer_ends and not is_float}
    return build_model(Range, defaults | fields, lambda inner_key: where((*key, *inner_key)), CONFIG_VERSION)


def _read_choices(values: Any, name: str, place: str) -> list[Any]:
    if not isinstance(values, list):
        raise _single_value_error(name, place)
    if not 1 <= len(values) <= MAX_TRIALS:
        raise JaxworldValueError(f"{place}: {name} needs 1 to {MAX_TRIALS:,} values, not {len(values):,}")
    seen = set()
    for value in values:
        # A scalar goes in a tuple, so that no string is taken for the JSON of a list.
        hashable = json.dumps(value) if isinstance(value, dict | list) else (value,)
        if hashable in seen:
            raise JaxworldValueError(
                f"{place}: {name} lists {format_value(value):.60} twice. To repeat a trial, raise `seeds`."
            )
        seen.add(hashable)
    return values


def _single_value_error(name: str, place: str) -> JaxworldValueError:
    return JaxworldValueError(
        f"{place}: {name} must be a list of values, or a range such as {{ low = 0.1, high = 0.9 }}. "
        "A single value belongs in [fixed]."
    )


def grid_size(space: SearchSpace) -> int:
    """Returns the number of points in a grid. Every range must be of integers."""
    return math.prod(len(_grid_values(dimension)) for dimension in space.values())


def grid_point(space: SearchSpace, number: int) -> dict[str, Any]:
    """Returns the settings at a grid's point of that number. The last setting varies fastest."""
    point = {}
    for name in reversed(space):
        values = _grid_values(space[name])
        number, index = divmod(number, len(values))
        point[name] = values[index]
    return {name: point[name] for name in space}


def _grid_values(dimension: Dimension) -> range | list[Any]:
    return range(int(dimension.low), int(dimension.high) + 1) if isinstance(dimension, Range) else dimension


def values_to_check(dimension: Dimension) -> list[Any]:
    """Returns the values that must be valid for a dimension to be: both ends of a range, or all of a list."""
    if isinstance(dimension, Range):
        return [int(end) if dimension.whole else end for end in (dimension.low, dimension.high)]
    return dimension


def format_value(value: Any) -> str:
    """Formats a setting or a metric for display. A float gets four significant digits."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.4g}"
    return json.dumps(value)
