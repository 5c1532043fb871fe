"""Validates plain tables against a table class, and reports the first mistake with its file and line.

There are two passes. The first normalises what a file may write in several ways, such as 3.0 for 3 or "Half" for
"half". The second is pydantic's strict mode, which unlike its default mode does not take true for 1 or "3" for 3.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from jaxworld.config.messages import (
    MAX_MAGNITUDE,
    describe_missing_key,
    describe_unknown_key,
    describe_wrong_value,
    format_value,
)
from jaxworld.config.schema import ANY, ValueType, table_type
from jaxworld.config.tables import KeyPath, key_prefixes
from jaxworld.errors import JaxworldValueError, match_name

PlaceFinder = Callable[[KeyPath], str]  # gives the place of a key, such as "run.toml, line 12"
Model = TypeVar("Model", bound=BaseModel)

_VALIDATOR_ERRORS = ("value_error", "assertion_error")  # pydantic's names for what a class's own validators raise


class _Failure(NamedTuple):
    """One of pydantic's errors, traced to the value in the tables that it is about."""

    kind: str  # pydantic's name for it, such as "missing"
    key: KeyPath
    value_type: ValueType
    value: Any


def build_model(model: type[Model], tables: dict[str, Any], where: PlaceFinder, max_version: int) -> Model:
    """Validates tables, and returns them as an instance of a table class.

    Args:
        model: The table class.
        tables: Plain values, as from a TOML file.
        where: Gives the place of a key, with which an error's message begins.
        max_version: The newest format that can be read. It limits the key `version`.

    Raises:
        JaxworldValueError: For the first mistake in the tables.
    """
    tables = _normalise_tables(model, tables, where, max_version)
    try:
        return model.model_validate(tables, strict=True)
    except ValidationError as error:
        _raise_field_error(error, model, tables, where)
        raise JaxworldValueError(f"{where(error.errors()[0]['loc'])}: {validator_message(error)}") from None


def validate_fields(
    model: type[BaseModel], tables: dict[str, Any], where: PlaceFinder, max_version: int
) -> dict[str, Any]:
    """Validates tables that are yet to be merged with others, and returns them normalised, as plain values.

    The arguments are those of `build_model`. The class's own validators are ignored, because they relate keys to
    each other, and the other tables may still change those keys.
    """
    tables = _normalise_tables(model, tables, where, max_version)
    try:
        model.model_validate(tables, strict=True)
    except ValidationError as error:
        _raise_field_error(error, model, tables, where)
    return tables


def validator_message(error: ValidationError) -> str:
    """Returns the message that a table class's own validator raised, without pydantic's prefix."""
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def _normalise_tables(
    model: type[BaseModel], tables: dict[str, Any], where: PlaceFinder, max_version: int
) -> dict[str, Any]:
    # The version is checked first, because a newer format may have keys that are unknown here.
    version = tables.get("version")
    if isinstance(version, int) and version > max_version:
        raise JaxworldValueError(
            f"{where(('version',))}: this file has format version {format_value(version)}, and this jaxworld reads up "
            f"to version {max_version}. Upgrade jaxworld."
        )
    return _normalise(tables, table_type(model), (), where)


def _normalise(value: Any, value_type: ValueType, key: KeyPath, where: PlaceFinder) -> Any:
    """Returns a value in the form that strict mode expects. A value of the wrong type is left for pydantic."""
    if value_type is ANY:
        return value
    for normaliser in value_type.normalisers:
        try:
            value = normaliser.function(value, key)
        except JaxworldValueError as error:
            raise error.with_prefix(where(key)) from None

    if isinstance(value, dict):
        table = {}
        for name, item in value.items():
            item_key = (*key, name)
            normalised_name = _normalise(name, value_type.dict_key or ANY, item_key, where)
            table[normalised_name] = _normalise(item, value_type.child(str(name)), item_key, where)
        return table
    if isinstance(value, list | tuple):
        items = [_normalise(item, value_type.child(index), (*key, index), where) for index, item in enumerate(value)]
        return tuple(items) if tuple in value_type.members else items
    if isinstance(value, str) and value_type.choices and str not in value_type.members:
        field_name = next(part for part in reversed(key) if isinstance(part, str))
        return match_name(value, value_type.choices, field_name, where(key))
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not abs(value) < MAX_MAGNITUDE:  # true for NaN too
            raise JaxworldValueError(f"{where(key)}: {describe_wrong_value(value, value_type.annotation, key)}")
        if int in value_type.members and value == int(value):
            return int(value)
    return value


def _raise_field_error(
    error: ValidationError, model: type[BaseModel], tables: dict[str, Any], where: PlaceFinder
) -> None:
    """Raises our error for the most telling of pydantic's. It returns if all are from the classes' own validators."""
    failures = [
        _trace(details, model, tables) for details in error.errors() if details["type"] not in _VALIDATOR_ERRORS
    ]
    if not failures:
        return

    # A misspelt key also shows as a missing one, so unknown keys come first.
    for failure in failures:
        if failure.kind == "extra_forbidden":
            raise JaxworldValueError(f"{where(failure.key)}: {describe_unknown_key(model, failure.key)}") from None

    # A union fails once for each of its members. The member that was meant is the one that got furthest in.
    enclosing_keys = {prefix for failure in failures for prefix in key_prefixes(failure.key[:-1])}
    kind, key, value_type, value = next(failure for failure in failures if failure.key not in enclosing_keys)
    if kind == "missing" and isinstance(value, dict):
        raise JaxworldValueError(f"{where(key[:-1])}: {describe_missing_key(key)}") from None
    raise JaxworldValueError(f"{where(key)}: {describe_wrong_value(value, value_type.annotation, key)}") from None


def _trace(details: ErrorDetails, model: type[BaseModel], tables: dict[str, Any]) -> _Failure:
    """Follows an error's location through the tables and their types."""
    key: KeyPath = ()
    value_type = table_type(model)
    value: Any = tables
    parts = iter(details["loc"])
    for part in parts:
        if isinstance(value, dict) and part not in value:  # a required key: the failure keeps the table as its value
            return _Failure(details["type"], (*key, part), value_type, value)
        if isinstance(value, tuple) and isinstance(part, int) and part >= len(value):  # the tuple is too short
            break
        if not isinstance(value, dict | list | tuple):
            break
        key = (*key, part)
        value_type = value_type.child(part)
        value = value[part]  # type: ignore[index]
        if len(value_type.members) > 1:
            next(parts, None)  # the name of the union's member, which is no part of the key
    return _Failure(details["type"], key, value_type, value)
