"""The values that each swept setting can take."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from pydantic import model_validator

from jaxworld.config.validation import Where, build_model
from jaxworld.errors import JaxworldValueError
from jaxworld.train.sweeps.config import CONFIG_VERSION, MAX_TRIALS
from jaxworld.worlds.spec import Key, Table

MAX_SETTINGS = 64


class Range(Table):
    """Both ends are included."""

    low: float
    high: float
    log: bool = False
    whole: bool = False  # in a config, by default if both ends are written as whole numbers

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` ({self.low:g}) must be below `high` ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError(f"with log = true, `low` must be above 0, not {self.low:g}")
        if self.whole and not all(end.is_integer() and abs(end) < 2**53 for end in (self.low, self.high)):
            raise ValueError("a range of whole numbers needs whole ends, below 2**53")
        return self


Dimension = Range | list[Any]


def flatten(table: dict[str, Any], key: Key, is_leaf: Callable[[dict], bool]) -> Iterator[tuple[str, Key, Any]]:
    """Each value with its dotted name and its key, so that `a.b = 1` and `"a.b" = 1` mean the same."""
    for name, value in table.items():
        inner = (*key, name)
        if isinstance(value, dict) and not is_leaf(value):
            yield from flatten(value, inner, is_leaf)
        else:
            yield ".".join(map(str, inner[1:])), inner, value


def read_space(table: dict[str, Any], where: Where, is_float: Callable[[str], bool]) -> Iterator[tuple[str, Key, Any]]:
    """Each setting's name, key and dimension. `is_float` says which are continuous however their ends are written."""

    def is_range(inner: dict[str, Any]) -> bool:
        return not any(isinstance(value, dict | list) for value in inner.values())

    entries = list(flatten(table, ("space",), is_range))
    if not 1 <= len(entries) <= MAX_SETTINGS:
        raise JaxworldValueError(f"{where(('space',))}: [space] needs 1 to {MAX_SETTINGS} settings, not {len(entries)}")
    for name, key, value in entries:
        if isinstance(value, dict) and (len(key) > 2 or not value or value.keys() & {"low", "high", "min", "max"}):
            yield name, key, _range(value, key, where, is_float(name))
        elif isinstance(value, dict):
            inner = next(iter(value))
            _refuse_single(f"{name}.{inner}", where((*key, inner)))
        else:
            yield name, key, _choices(value, name, where(key))


def _range(table: dict[str, Any], key: Key, where: Where, is_float: bool) -> Range:
    written = {name.lower(): value for name, value in table.items()}
    whole = not is_float and all(isinstance(written.get(end), int) for end in ("low", "high"))
    return build_model(Range, {"whole": whole} | written, lambda inner: where((*key, *inner)), CONFIG_VERSION)


def _choices(values: Any, name: str, place: str) -> list[Any]:
    if not isinstance(values, list):
        _refuse_single(name, place)
    if not 1 <= len(values) <= MAX_TRIALS:
        raise JaxworldValueError(f"{place}: {name} needs 1 to {MAX_TRIALS:,} values, not {len(values):,}")
    seen = set()
    for value in values:
        if (text := json.dumps(value) if isinstance(value, dict | list) else (value,)) in seen:
            raise JaxworldValueError(
                f"{place}: {name} lists {shown(value):.60} twice. To repeat a trial, raise `seeds`."
            )
        seen.add(text)
    return values


def _refuse_single(name: str, place: str) -> NoReturn:
    raise JaxworldValueError(
        f"{place}: {name} must be a list of values, or a range such as {{ low = 0.1, high = 0.9 }}. "
        "A single value belongs in [fixed]."
    )


def grid_size(space: dict[str, Dimension]) -> int:
    return math.prod(len(_grid_values(dimension)) for dimension in space.values())


def grid_point(space: dict[str, Dimension], number: int) -> dict[str, Any]:
    """The last setting changes fastest."""
    point = {}
    for name in reversed(space):
        values = _grid_values(space[name])
        number, index = divmod(number, len(values))
        point[name] = values[index]
    return {name: point[name] for name in space}


def _grid_values(dimension: Dimension) -> range | list[Any]:
    return range(int(dimension.low), int(dimension.high) + 1) if isinstance(dimension, Range) else dimension


def extremes(dimension: Dimension) -> list[Any]:
    """Values that vouch for a dimension, if all of them are valid."""
    if isinstance(dimension, Range):
        return [int(end) if dimension.whole else end for end in (dimension.low, dimension.high)]
    return dimension


def shown(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}" if isinstance(value, float) else json.dumps(value)
